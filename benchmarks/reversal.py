"""Speed of the reversal study, how often its nulls reject, and what its fits recover, on simulated learners.

python benchmarks/reversal.py speed
python benchmarks/reversal.py nulls [STUDIES]
python benchmarks/reversal.py recovery [STUDIES]
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from truthgap.analyses.learning_models import MODELS, simulate
from truthgap.analyses.reversal.analysis import analyze, null_tests
from truthgap.analyses.reversal.data import Person, simulated_source
from truthgap.analyses.reversal.measures import main_smoother, measure
from truthgap.analyses.reversal.models import fit_all, fit_models
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.study import Request
from truthgap.base.hashing import generator
from truthgap.datasets.access import data_access
from truthgap.results.figures import house_style
from truthgap.stats import SIGNIFICANCE, one_sample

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
            fits = fit_models(simulate(planted, payoff, rng), Settings().starts)
            winners.append((fits.best_by_bic, fits.best))
            kinds = planted, fits.separate[model].parameters, fits.hierarchical[model].parameters
            found.append([[kind[name] for name in names] for kind in kinds])
        print(model, "is taken for:", *(dict(Counter(own)) for own in zip(*winners, strict=True)))
        for name, (truth, *estimates) in zip(names, np.concatenate(found, axis=2).swapaxes(0, 1), strict=True):
            r = " ".join(f"{np.corrcoef(truth, own)[0, 1]:.2f}" for own in estimates)
            rmse = " ".join(f"{np.sqrt(np.mean((own - truth) ** 2)):.2f}" for own in estimates)
            print(f"  {name:16} r {r}   RMSE {rmse}", flush=True)


if __name__ == "__main__":
    threadpool_limits(1, "blas")
    match sys.argv[1:]:
        case ["speed"]:
            speed()
        case ["nulls", *count]:
            nulls(int(count[0]) if count else 300)
        case ["recovery", *count]:
            recovery(int(count[0]) if count else 10)
        case _:
            sys.exit(__doc__)
