"""What 200 checks, in two rounds of 100, give on real errors: errors found, the noise rate's interval, and a model.

python benchmarks/audit_review.py [--splits SEED ...] [--repeats N] [--models N] [--tables NAME ...]

The true labels stand in for the person who checks. Two thirds of a table, up to 1,200 rows, are audited, and up to
1,500 others test the models. The audit before the checks runs once a split; each repeat draws its own reviews.
"""

import argparse
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from audit_conditions import REAL_ROWS, Condition, real_condition, real_noise
from audit_tables import print_table
from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import truthgap
from truthgap.audit.answers import LIKELY_WRONG
from truthgap.audit.data import AuditData, read_audit_data
from truthgap.audit.inputs import gather
from truthgap.audit.model import DEFAULT_RECIPE, train_model
from truthgap.audit.run import RECIPE
from truthgap.audit.scores import (
    Assessment,
    after_checks,
    assess_labels,
    noise_rate,
    review_table,
    score_rows,
    with_checked_classes,
)
from truthgap.audit.settings import AuditSettings
from truthgap.audit.training import FoldedRows, train_folds
from truthgap.base.hashing import generator
from truthgap.base.progress import silent
from truthgap.datasets.real_errors import TABLES
from truthgap.label_quality.picking import Aim
from truthgap.models.recipes import load_recipe

ROUNDS, ROUND, TEST_ROWS = 2, 100, 1500
SETTINGS = AuditSettings()


def first_audit(train: Condition) -> tuple[AuditData, Assessment]:
    data = read_audit_data(gather(train.table, train.given, None, SETTINGS), SETTINGS, None)
    rows = FoldedRows.of(data.model_inputs, data.labels.given, len(data.labels.classes))
    return data, assess_labels(data, train_folds(rows, load_recipe(RECIPE), SETTINGS.epochs).probabilities, silent)


def review(data: AuditData, blind: Assessment, true: np.ndarray, aim: Aim, seed: int) -> tuple[AuditData, Assessment]:
    data, assessment = replace(data, labels=replace(data.labels, seed=seed)), blind
    whole = data
    for _ in range(ROUNDS):
        asked = review_table(whole, assessment, score_rows(whole, assessment), ROUND, aim)
        words = data.answers.words.mask(data.answers.words.index.isin(asked["row"]), true.astype(str))
        aimed = [*data.answers.aimed, *asked["row"][asked["picked"] == LIKELY_WRONG]]
        data = replace(data, answers=replace(data.answers, words=words, aimed=aimed))
        whole, assessment = with_checked_classes(data, after_checks(blind, data))
    return whole, assessment


def of_review(data: AuditData, assessment: Assessment, train: Condition) -> dict[str, float]:
    rate, true_rate = noise_rate(score_rows(data, assessment), data, assessment), train.wrong.mean()
    line = {"errors over a random sample's": train.wrong[data.answers.words.notna()].mean() / true_rate}
    line["gives a rate"] = float(rate is not None)
    if rate:
        variance = true_rate * (1 - true_rate) * (1 / (ROUNDS * ROUND) - 1 / len(train.true))
        line["covered"] = float(rate.low <= true_rate <= rate.high)
        line["width over a random sample's"] = (rate.high - rate.low) / (2 * 1.96 * np.sqrt(variance))
    return line


def accuracy(train: Condition, labels: np.ndarray, test: Condition, seed: int = 0) -> float:
    """On the test rows' true labels."""
    model = truthgap.RobustClassifier(DEFAULT_RECIPE, random_state=seed)
    return model.fit(train.table, labels).score(test.table, test.true)


def without_a_review(train: Condition, test: Condition) -> dict[str, float]:
    sample = train.take(generator("audit benchmark", 0).permutation(len(train.true))[: ROUNDS * ROUND])
    return {
        "given labels": accuracy(train, train.given, test),
        "200 random rows alone": accuracy(sample, sample.true, test),
        "true labels": accuracy(train, train.true, test),
    }


def of_model(data: AuditData, assessment: Assessment, train: Condition, test: Condition) -> dict[str, float]:
    final, _ = train_model(data, assessment, DEFAULT_RECIPE, SETTINGS.epochs, silent, is_named=True)
    checked = train.take(np.flatnonzero(data.answers.words.notna()))
    return {
        "audit": final.classifier.score(test.table, test.true),
        "its own estimate": final.accuracy.value if final.accuracy else np.nan,
        "its checked rows alone": accuracy(checked, checked.true, test, data.labels.seed),
    }


def votes() -> pd.DataFrame:
    table = pd.read_csv(real_noise("music.csv")).copy().drop(columns="label").set_index("item")
    true, cast = table.pop("true_label").to_numpy(), pd.read_csv(real_noise("music_votes.csv"))
    ours = truthgap.audit(table.reset_index(), votes=cast, item="item").suspects.sort_values("row")
    classes, numbers = np.unique(cast["label"], return_inverse=True)
    wide = cast.assign(label=numbers).pivot_table("label", "item", "annotator").loc[table.index]
    majority = get_majority_vote_label(wide)
    probs = cross_val_predict(LogisticRegression(max_iter=1000), scale(table), majority, method="predict_proba")
    crowdlab = get_label_quality_multiannotator(wide, probs, verbose=False)["label_quality"]["consensus_label"]
    found = {"majority": classes[majority], "CROWDLAB": classes[crowdlab], "audit": ours["suggested_label"]}
    return pd.DataFrame({"right": {name: np.mean(labels == true) for name, labels in found.items()}})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=[*TABLES, "votes"], default=[*TABLES, "votes"])
    parser.add_argument("--splits", type=int, nargs="+", default=[0], help="seeds that deal out a table's rows")
    parser.add_argument("--repeats", type=int, default=10, help="of a review that draws rows at random")
    parser.add_argument("--models", type=int, default=1, help="the repeats after which a model is trained")
    options, reviews, models = parser.parse_args(), [], []
    if "votes" in options.tables:
        print_table("Consensus of the music votes", votes())
    for split, name in product(options.splits, [name for name in options.tables if name != "votes"]):
        whole, key = real_condition(name, split), {"table": name, "split": split}
        n_train = min(REAL_ROWS, len(whole.true) * 2 // 3)
        train, test = whole.take(slice(n_train)), whole.take(slice(n_train, n_train + TEST_ROWS))
        data, blind = first_audit(train)
        references = without_a_review(train, test) if options.models else {}
        for aim, repeats in (("errors", 1), ("both", options.repeats), ("rate", options.repeats)):
            for seed in range(repeats):
                checked = review(data, blind, train.true, aim, seed)
                reviews.append({**key, "for": aim, **of_review(*checked, train)})
                if aim == "both" and seed < options.models:
                    models.append({**key, **references, **of_model(*checked, train, test)})
        print(*(line for line in reviews + models if key.items() <= line.items()), sep="\n", file=sys.stderr)
    if reviews:
        lines = pd.DataFrame(reviews).drop(columns="split")
        print_table("Reviews", lines.groupby(["for", "table"]).mean())
        print_table("Means over the tables", lines.drop(columns="table").groupby("for").mean())
    if models:
        lines = pd.DataFrame(models).set_index(["table", "split"])
        print_table("Accuracy on true labels", lines.groupby("table", sort=False).mean())
        means = pd.concat([lines.groupby("split").mean(), lines.mean().to_frame("all").T])
        gains = means.sub(means["given labels"], axis=0)
        print_table("Share of what true labels gain, by split", gains.div(gains["true labels"], axis=0))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
