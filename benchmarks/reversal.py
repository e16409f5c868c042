"""Speed of the reversal study, and checks of its nulls, fits, reliabilities and power on simulated learners.

python benchmarks/reversal.py speed
python benchmarks/reversal.py nulls [STUDIES]
python benchmarks/reversal.py recovery [STUDIES]
python benchmarks/reversal.py reliability [PEOPLE]
python benchmarks/reversal.py power [STUDIES]
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from threadpoolctl import threadpool_limits

import truthgap
from truthgap.analyses.learning_models import MODELS, fit, simulate
from truthgap.analyses.reversal.analysis import analyze, null_tests
from truthgap.analyses.reversal.data import Person, simulated_source
from truthgap.analyses.reversal.measures import main_smoother, measure, without_nulls
from truthgap.analyses.reversal.models import fit_all, fit_models
from truthgap.analyses.reversal.reliability import ranked_measures, split_halves
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.study import Request
from truthgap.analyses.trials.reliability import split_half_reliability
from truthgap.base.hashing import generator
from truthgap.datasets.access import data_access
from truthgap.results.figures import house_style
from truthgap.stats import SIGNIFICANCE, one_sample, pearson
from truthgap.stats.groups import between_groups, within_people

N_TRIALS = 140
BEST = np.arange(N_TRIALS) // 20 % 2
# Uniform within these, and rates within 0.1 to 0.8.
PLANTED = {"beta": (2, 8), "perseveration": (0.3, 1.5), "hazard": (0.02, 0.2), "reliability": (0.65, 0.9)}


def speed() -> None:
    people, settings = simulated_source(300, N_TRIALS).people, Settings()
    fit_all(people[:2], settings)  # compiles
    start = time.process_time()
    fit_all(people, settings)
    print(f"All models, separately and hierarchically, 300 people: {time.process_time() - start:.1f} CPU s")
    with tempfile.TemporaryDirectory() as folder, house_style():
        path = Path(folder) / "trials.csv"
        columns = ({"subject": p.name, "choice": p.choice, "best": p.best, "reward": p.reward} for p in people)
        pd.concat(map(pd.DataFrame, columns)).to_csv(path, index=False)
        start = time.process_time()
        analyze(Request(path, data_access()), settings)
        print(f"The whole study, from the file to the figures: {time.process_time() - start:.1f} CPU s")


def blind_to_feedback(accuracy: np.ndarray) -> Callable[[int], list[Person]]:
    """Learners who are right with a set chance on each trial, whatever they were paid before."""

    def sample(seed: int) -> list[Person]:
        rng = generator("blind", seed)
        correct = rng.random((30, N_TRIALS)) < accuracy
        reward = (rng.random(correct.shape) < np.where(correct, 0.8, 0.2)).astype(float)
        choice = np.where(correct, BEST, 1 - BEST)
        return [Person(str(n), 0 * BEST, choice[n], BEST, reward[n]) for n in range(len(choice))]

    return sample


def nulls(n_studies: int) -> None:
    settings = Settings(permutations=99, sensitivity_windows=())
    learners = {
        "steady accuracy": blind_to_feedback(np.full(N_TRIALS, 0.75)),
        "a dip after each reversal": blind_to_feedback(0.9 - 0.7 * np.exp(-(np.arange(N_TRIALS) % 20) / 3)),
        "Rescorla-Wagner": lambda seed: simulated_source(30, N_TRIALS, seed=seed).people,
    }
    print(f"Share of {n_studies} studies of 30 learners with p <= {SIGNIFICANCE}: t-test, chance, accuracy alone")
    for name, sample in learners.items():
        areas = (measure(sample(seed), settings).aug_pos[main_smoother(settings)] for seed in range(n_studies))
        p = [(one_sample(area.observed).p, *(test.p for test in null_tests(area))) for area in areas]
        print(f"{name:26}", *(f"{share:7.1%}" for share in np.mean(np.array(p) <= SIGNIFICANCE, axis=0)), flush=True)


def recovery(n_studies: int) -> None:
    payoff = np.tile(np.where(BEST[:, None] == np.arange(2), 0.8, 0.2), (30, 1, 1))
    print(f"{n_studies} studies of 30 learners a model; each pair of figures is of separate, then hierarchical fits")
    for model, names in MODELS.items():
        rng, winners, found = generator("planted", model), [], []
        for _ in range(n_studies):
            planted = {name: rng.uniform(*PLANTED.get(name, (0.1, 0.8)), 30) for name in names}
            if model == "counterfactual":
                planted["counterfactual"] *= planted["alpha"]
            fits = fit_models(simulate(planted, payoff, rng), Settings().starts)
            winners.append((fits.best_by_bic, fits.best))
            kinds = planted, fits.separate[model].parameters, fits.hierarchical[model].parameters
            found.append([[kind[name] for name in names] for kind in kinds])
        print(model, "is taken for:", *(dict(Counter(own)) for own in zip(*winners, strict=True)))
        for name, (truth, *estimates) in zip(names, np.concatenate(found, axis=2).swapaxes(0, 1), strict=True):
            r = " ".join(f"{np.corrcoef(truth, own)[0, 1]:.2f}" for own in estimates)
            rmse = " ".join(f"{np.sqrt(np.mean((own - truth) ** 2)):.2f}" for own in estimates)
            print(f"  {name:16} r {r}   RMSE {rmse}", flush=True)


def played(parameters: dict[str, np.ndarray], rng: np.random.Generator) -> tuple[list[Person], np.ndarray]:
    """Plain learners as people, and their fitted learning rates."""
    payoff = np.tile(np.where(BEST[:, None] == np.arange(2), 0.8, 0.2), (len(parameters["beta"]), 1, 1))
    choices = simulate(parameters, payoff, rng)
    people = [
        Person("", 0 * BEST, choice, BEST, reward)
        for choice, reward in zip(choices.choice, choices.reward, strict=True)
    ]
    return people, fit(choices).parameters["alpha"]


def reliability(n: int) -> None:
    """The split-half estimate beside what it estimates: the correlation between two runs of the same learners."""
    rng, settings = generator("reliability"), Settings()
    alike = {"alpha": np.full(n, 0.5), "beta": np.full(n, 5.0)}
    for name, planted in {
        "alike": alike,
        "varied": {"alpha": rng.uniform(0.05, 0.9, n), "beta": rng.uniform(1, 10, n)},
    }.items():
        runs = [played(planted, rng)[0] for _ in range(2)]
        first, second = (ranked_measures(people, settings) for people in runs)
        print(f"{n} {name} learners: split-half, then the correlation of two runs")
        for key, halves in split_halves(runs[0], settings).items():
            print(
                f"  {key:20} {split_half_reliability(halves)[1].value:5.2f} {pearson(first[key], second[key]).r:5.2f}"
            )


def power(n_studies: int) -> None:
    """The stated power beside the share that passes of fresh studies, each fitted and tested by permutation."""

    def drawn(mean: float, sd: float, high: float, z: np.ndarray) -> np.ndarray:
        size = mean * (high - mean) / sd**2 - 1
        return high * stats.beta.ppf(stats.norm.cdf(z), size * mean / high, size * (1 - mean / high))

    given, rng = {"alpha": (0.5, 0.15), "beta": (5, 2)}, generator("fresh studies")
    for within in (False, True):
        stated = truthgap.power(parameter=given, difference={"alpha": -0.15}, trials=N_TRIALS, within=within).values
        n = stated[f"trials_{N_TRIALS}.alpha_people"]
        at_n = truthgap.power(
            parameter=given, difference={"alpha": -0.15}, trials=N_TRIALS, within=within, people=n
        ).values
        passed = []
        for _ in range(n_studies):
            z, other = rng.normal(size=(2, 2, n))
            z = np.hstack([z, 0.7 * z + np.sqrt(1 - 0.7**2) * other if within else other])
            alpha = np.append(drawn(0.5, 0.15, 1, z[0, :n]), drawn(0.35, 0.15, 1, z[0, n:]))
            people, fitted = played({"alpha": alpha, "beta": drawn(5, 2, 20, z[1])}, rng)
            table = without_nulls(people, Settings()).assign(alpha=fitted)[["alpha", "accuracy", "lose_shift"]]
            tests = (
                within_people(own[n:] - own[:n]) if within else between_groups(own, np.arange(2 * n) >= n)
                for own in table.to_numpy().T
            )
            passed.append([test.p < SIGNIFICANCE for test in tests])
        print(f"{'Within' if within else 'Between'}, {n} people: stated, then of {n_studies} fresh studies")
        for key, share in zip(table, np.mean(passed, axis=0), strict=True):
            print(f"  {key:12} {at_n[f'trials_{N_TRIALS}.{key}_power_{n}']:.2f} {share:.2f}", flush=True)


if __name__ == "__main__":
    threadpool_limits(1, "blas")
    match sys.argv[1:]:
        case ["speed"]:
            speed()
        case ["nulls", *count]:
            nulls(int(count[0]) if count else 300)
        case ["recovery", *count]:
            recovery(int(count[0]) if count else 10)
        case ["reliability", *count]:
            reliability(int(count[0]) if count else 1000)
        case ["power", *count]:
            power(int(count[0]) if count else 400)
        case _:
            sys.exit(__doc__)
