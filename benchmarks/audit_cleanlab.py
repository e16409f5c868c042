"""Hold the audit against cleanlab at finding wrong labels. Needs the extras `bench` and `embeddings`.

python benchmarks/audit_cleanlab.py RESULTS.jsonl [--parts PART ...] [--seed N]

Each finished condition is appended to RESULTS.jsonl, and is not run again. audit_tables.py summarises that file.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from audit_conditions import PARTS, Condition, conditions
from cleanlab.count import estimate_joint
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from numpy.typing import NDArray
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from threadpoolctl import threadpool_limits

import truthgap


class Answer(NamedTuple):
    score: NDArray[np.float64]
    flagged: NDArray[np.bool_]
    rate: float  # the audit's disputed rate, or cleanlab's estimate of the noise rate


def with_audit(condition: Condition, seed: int) -> Answer:
    """The public function with its defaults. A row that it does not judge ranks last."""
    result = truthgap.audit(condition.table, condition.given, seed=seed, review=0)
    rows = result.suspects.sort_values("row")
    score, flagged = rows["score"].fillna(0).to_numpy(), rows["flagged"].to_numpy()
    return Answer(score, flagged, result.disputed_rate)


def with_cleanlab(model: str, condition: Condition, seed: int) -> Answer:
    """cleanlab's defaults, on five-fold probabilities."""
    table, given = condition.table, np.unique(condition.given, return_inverse=True)[1]
    if "text" in table:
        views = [{}, {"analyzer": "char_wb", "ngram_range": (2, 4)}][: 1 + ("letters" in model)]
        counts = [TfidfVectorizer(sublinear_tf=True, **view).fit_transform(table["text"]) for view in views]
        features = sparse.hstack(counts, format="csr")
    else:
        features = truthgap.TableEncoder().fit_transform(table)
    classifier = RandomForestClassifier(random_state=seed) if model == "forest" else LogisticRegression(max_iter=1000)
    if model == "penalised logistic":
        classifier.set_params(C=0.01)
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    probabilities = cross_val_predict(classifier, features, given, cv=folds, method="predict_proba")
    return Answer(
        1 - get_label_quality_scores(given, probabilities),
        find_label_issues(given, probabilities, n_jobs=1),
        1 - np.trace(estimate_joint(given, probabilities)),
    )


def methods_for(condition: Condition) -> dict[str, Callable[[Condition, int], Answer]]:
    models = ["words", "words and letters"] if "text" in condition.table else ["logistic", "forest"]
    if condition.noise == "real" and "text" not in condition.table:  # wide tables, on which the default overfits
        models.append("penalised logistic")
    return {"audit": with_audit, **{f"cleanlab {model}": partial(with_cleanlab, model) for model in models}}


def measure(method: Callable[[Condition, int], Answer], condition: Condition, seed: int) -> dict[str, Any]:
    start = time.process_time()
    answer = method(condition, seed)
    seconds, wrong = time.process_time() - start, condition.wrong
    return {
        "n_rows": len(wrong),
        "n_wrong": int(wrong.sum()),
        "n_flagged": int(answer.flagged.sum()),
        "n_found": int((answer.flagged & wrong).sum()),
        "average_precision": average_precision_score(wrong, answer.score) if wrong.any() else None,
        "estimated_rate": float(answer.rate),
        "cpu_seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=0, help="of the folds, the models and any simulated noise")
    options = parser.parse_args()
    options.results.touch()
    done = [json.loads(line)["key"] for line in options.results.read_text().splitlines()]
    for part in options.parts:
        for condition in conditions(part, options.seed):
            for name, method in methods_for(condition).items():
                key = {"part": part, "dataset": condition.name, "noise": condition.noise}
                key |= {"method": name, "seed": options.seed}
                if key not in done:
                    line = json.dumps({"key": key, **measure(method, condition, options.seed)})
                    with options.results.open("a") as file:
                        print(line, file=file)


if __name__ == "__main__":
    # Classes of fewer rows than folds draw a warning at every fit.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
        main()
