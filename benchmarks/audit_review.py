"""How often the interval after 200 checks covers the true noise rate, and the consensus of the music votes.

python benchmarks/audit_review.py [--repeats N] [--parts PART ...]

The true labels stand in for the person who checks. The blind audit of a table runs once; each repeat draws its own
review, in one round of 200 rows and in four of 50.
"""

import argparse

import numpy as np
import pandas as pd
from audit_conditions import PARTS, Condition, conditions, real_noise
from audit_tables import print_table
from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import truthgap
from truthgap.audit.data import read_audit_data
from truthgap.audit.inputs import gather
from truthgap.audit.run import RECIPE
from truthgap.audit.scores import assess_labels
from truthgap.audit.settings import AuditSettings
from truthgap.audit.training import FoldedRows, train_folds
from truthgap.base.hashing import generator
from truthgap.label_quality.review import UNCHECKED, learn, pick_rows
from truthgap.models.recipes import load_recipe

CHECKS = 200


def reviews(condition: Condition, repeats: int) -> list[dict[str, object]]:
    settings = AuditSettings()
    case = read_audit_data(gather(condition.table, condition.given, None, settings), settings, None)
    model_inputs, given, classes = case.model_inputs, case.labels.given, pd.Index(case.labels.classes)
    networks = train_folds(FoldedRows.of(model_inputs, given, len(classes)), load_recipe(RECIPE), settings.epochs)
    blind = assess_labels(case, networks.probabilities, lambda _: None).label_scores
    true = classes.get_indexer(condition.true.astype(str))
    true, judged = np.where(true < 0, len(classes), true), given >= 0
    rate, lines = condition.wrong[judged].mean(), []
    simple = 2 * 1.96 * np.sqrt(rate * (1 - rate) * (1 / CHECKS - 1 / judged.sum()))
    for rounds in (1, 4):
        for repeat in range(repeats if rounds == 1 else repeats // 4):
            rng, verified, score = generator("review", rounds, repeat), np.full(len(given), UNCHECKED), blind.score
            for _ in range(rounds):
                rows = pick_rows(score, judged & (verified == UNCHECKED), CHECKS // rounds, rng).rows
                verified[rows] = true[rows]
                update = learn(blind, model_inputs, given, verified)
                score = update.label_scores.score
            lines.append(
                {
                    "table": condition.name,
                    "noise": condition.noise,
                    "rounds": rounds,
                    "true rate": rate,
                    "estimate": update.rate.value,
                    "covered": update.rate.low <= rate <= update.rate.high,
                    "width": update.rate.high - update.rate.low,
                    "a random sample's": simple,
                    "errors among the checked": condition.wrong[verified != UNCHECKED].mean(),
                }
            )
    return lines


def votes() -> pd.DataFrame:
    table = pd.read_csv(real_noise("music")).copy().drop(columns="label").set_index("item")
    true, cast = table.pop("true_label").to_numpy(), pd.read_csv(real_noise("music_votes"))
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
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, "votes"], default=["votes", "real", "cifar10n"])
    parser.add_argument("--repeats", type=int, default=60, help="of one round; a quarter as many of four")
    options = parser.parse_args()
    for part in options.parts:
        if part == "votes":
            print_table("Consensus of the music votes", votes())
            continue
        lines = pd.DataFrame([line for condition in conditions(part) for line in reviews(condition, options.repeats)])
        by = ["table" if part in ("real", "cifar10n") else "noise", "rounds"]
        print_table(f"{part}: {CHECKS} checks", lines.groupby(by).mean(numeric_only=True))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
