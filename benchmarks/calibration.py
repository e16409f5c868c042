"""How often the tests of the studies of people reject on simulated data that holds no effect.

python benchmarks/calibration.py comparisons [STUDIES]
python benchmarks/calibration.py changepoint [STUDIES]
python benchmarks/calibration.py outcomes [FOLDER of public reversal data]
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from truthgap.analyses.changepoint.data import read_sessions
from truthgap.analyses.changepoint.measures import locked_gaps
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.changepoint.tasks import MagnitudeTask, delta_rule
from truthgap.analyses.learning_models import simulate
from truthgap.analyses.reversal.data import read_sources
from truthgap.analyses.reversal.settings import Settings as ReversalSettings
from truthgap.analyses.trials.outcomes import MIN_EVIDENCE, other_row
from truthgap.base.hashing import generator
from truthgap.stats import SIGNIFICANCE
from truthgap.stats.groups import Effect, along_covariate, between_groups, within_people

Rng = np.random.Generator


def confounded(rng: Rng) -> Effect:
    group = np.arange(20) < 10
    iq = group + rng.normal(size=20)
    return between_groups(iq + rng.normal(size=20), group, iq[:, None])


def uneven(rng: Rng) -> Effect:
    small = np.arange(24) < 6
    return between_groups(rng.normal(size=24) * np.where(small, 3, 1), small)


COMPARISONS: dict[str, Callable[[Rng], Effect]] = {
    "groups of 5 and 5, normal": lambda rng: between_groups(rng.normal(size=10), np.arange(10) < 5),
    "groups of 8 and 16, skewed": lambda rng: between_groups(rng.lognormal(size=24), np.arange(24) < 8),
    "groups of 6 and 18, the smaller 3 times as spread": uneven,
    "groups of 10 and 10, given a confound": confounded,
    "conditions in 10 people, heavy tails": lambda rng: within_people(rng.standard_t(3, 10)),
    "a covariate in 20 people, both skewed": lambda rng: along_covariate(*rng.lognormal(size=(2, 20))),
}


def comparisons(n_studies: int) -> None:
    print(f"Share of {n_studies} studies with p <= {SIGNIFICANCE}, and with an interval that misses zero")
    for name, study in COMPARISONS.items():
        rng = generator("calibration", name)
        effects = [study(rng) for _ in range(n_studies)]
        shares = np.mean([(each.p <= SIGNIFICANCE, not each.low <= 0 <= each.high) for each in effects], axis=0)
        print(f"{name:52}", *(f"{share:7.1%}" for share in shares), flush=True)


def blind_learners(path: Path, seed: int, noise: float | list[float], kind: str) -> tuple[float, float]:
    """The gap's two p-values for delta rules that learn from outcomes of their own, not from those in the file."""
    rng, hidden = generator("blind", kind, str(noise), seed), MagnitudeTask().generate(6, 100, seed=seed).hidden
    own, outcome = hidden + np.resize(noise, (6, 1)) * rng.standard_normal((2, *hidden.shape))
    estimate, circular = delta_rule(own, 0.5).clip(0, 1), kind == "on a circle"
    columns = {"outcome": outcome.clip(0, 1) if kind == "cut at the ends" else outcome.clip(-0.5, 1.5)}
    columns |= {"hidden": hidden, "estimate": estimate}
    frame = pd.DataFrame({name: (values % 1 if circular else values).ravel() for name, values in columns.items()})
    frame.assign(subject=frame.index // 100).to_csv(path, index=False)
    (sessions,), _ = read_sessions(path, Settings(circular=circular, estimate_timing="after", accept_design=True))
    gap = locked_gaps(sessions, {"people": sessions.estimate}, 8, 39)["people"]
    return gap.aug_pos.p, gap.mean.p


def changepoint(n_studies: int) -> None:
    print(f"Share of {n_studies} studies of 6 learners with p <= {SIGNIFICANCE}: AUG_pos, mean gap")
    kinds = [(0.01, "free"), (0.036, "free"), (0.15, "free"), ([0.02, 0.08], "free")]
    with tempfile.TemporaryDirectory() as folder:
        for noise, kind in [*kinds, (0.15, "cut at the ends"), (0.08, "on a circle")]:
            p = [blind_learners(Path(folder) / "trials.csv", seed, noise, kind) for seed in range(n_studies)]
            shares = np.mean(np.array(p) <= SIGNIFICANCE, axis=0)
            print(f"{f'noise {noise}, {kind}':32}", *(f"{share:7.1%}" for share in shares), flush=True)


def reversal_learners(n_trials: int, pays: float, beta: tuple[float, float], n: int = 1000) -> pd.DataFrame:
    rng, best = generator("late outcomes", n_trials, pays, beta), np.arange(n_trials) // 20 % 2
    payoff = np.tile(np.where(best[:, None] == np.arange(2), pays, 1 - pays), (n, 1, 1))
    played = simulate({"alpha": rng.uniform(0.15, 0.85, n), "beta": rng.uniform(*beta, n)}, payoff, rng)
    columns = {"choice": played.choice, "reward": played.reward, "correct": 1.0 * (played.choice == best)}
    trials = pd.DataFrame({name: own.ravel() for name, own in columns.items()})
    return trials.assign(subject=trials.index // n_trials, file=0, forced=False)


def outcomes(public: Path | None) -> None:
    """Each person is judged as if they were alone in their file."""
    samples = {
        "140 trials, 80/20": reversal_learners(140, 0.8, (3, 8)),
        "60 trials, 80/20": reversal_learners(60, 0.8, (3, 8)),
        "140 trials, 70/30": reversal_learners(140, 0.7, (3, 8)),
        "140 trials, random choices": reversal_learners(140, 0.8, (0, 0)),
    }
    samples |= {own.name: own.frame for own in (read_sources(public, ReversalSettings()) if public else ())}
    print("People asked about: as saved, late, late with an empty first outcome, early; then without the truth")
    for name, trials in samples.items():
        person, answered = pd.factorize(trials.subject)[0], trials.reward.notna()
        late = trials.reward.groupby([trials.subject, trials.file]).shift()
        early = trials.reward.groupby([trials.subject, trials.file]).shift(-1).fillna(0)
        counts = []
        for known in (trials, trials.drop(columns=["correct", "best"], errors="ignore")):
            for reward in (trials.reward, late.fillna(0), late, early):
                saved = known.assign(reward=reward.where(answered))
                ways = other_row(saved, answered, reward.isna()), other_row(saved, answered, None, step=-1)
                counts.append((np.maximum(*(evidence(person) for evidence in ways)) > MIN_EVIDENCE).sum())
        print(f"{name:28} of {person.max() + 1:5}:", *(f"{count:5}" for count in counts), flush=True)


if __name__ == "__main__":
    threadpool_limits(1, "blas")
    match sys.argv[1:]:
        case ["comparisons", *count]:
            comparisons(int(count[0]) if count else 1000)
        case ["changepoint", *count]:
            changepoint(int(count[0]) if count else 200)
        case ["outcomes", *folder]:
            outcomes(Path(folder[0]) if folder else None)
        case _:
            sys.exit(__doc__)
