"""Summarise the results of audit_cleanlab.py as Markdown tables.

python benchmarks/audit_tables.py RESULTS.jsonl
"""

import json
import sys
from pathlib import Path

import pandas as pd

from truthgap.results.formatting import show
from truthgap.stats import mean_interval


def read(path: Path) -> pd.DataFrame:
    lines = map(json.loads, path.read_text().splitlines())
    results = pd.DataFrame([line.pop("key") | line for line in lines])
    return results.assign(
        rate=results["n_wrong"] / results["n_rows"],
        precision=results["n_found"] / results["n_flagged"],  # undefined, and left out, where nothing is flagged
        recall=results["n_found"] / results["n_wrong"],
        f1=2 * results["n_found"] / (results["n_flagged"] + results["n_wrong"]),
        rate_error=(results["estimated_rate"] - results["n_wrong"] / results["n_rows"]).abs(),
        flagged_share=results["n_flagged"] / results["n_rows"],
    )


def print_table(title: str, table: pd.DataFrame) -> None:
    table = table.reset_index()
    rows = [list(table.columns), ["---"] * table.shape[1], *table.itertuples(index=False)]
    print(f"\n{title}\n", *(f"| {' | '.join(map(show, row))} |" for row in rows), sep="\n")


def summarise(part: str, results: pd.DataFrame) -> None:
    noisy, clean = results[results["n_wrong"] > 0], results[results["n_wrong"] == 0]
    measures = ["average_precision", "precision", "recall", "f1", "rate_error", "cpu_seconds"]
    print(f"\n## {part}: {results['dataset'].nunique()} datasets")
    if noisy["noise"].nunique() == 1:
        shown = ["rate", "estimated_rate", *measures]
        print_table("Each dataset", noisy.groupby(["dataset", "method"])[shown].mean())
        return
    print_table("Means", noisy.groupby("method")[measures].mean())
    on_clean = {"n_flagged": "sum", "n_rows": "sum", "flagged_share": "mean", "estimated_rate": "mean"}
    if not clean.empty:
        print_table("Uncorrupted labels", clean.groupby("method").agg(on_clean))
    for measure in ("average_precision", "rate_error"):
        print_table(measure, noisy.pivot_table(measure, "noise", "method"))

    by_dataset = noisy.pivot_table("average_precision", "dataset", "method")
    print_table("Average precision by dataset", by_dataset)
    rivals = by_dataset.drop(columns="audit")
    rivals["the best for each dataset (oracle)"] = rivals.max(axis=1)
    print()
    for name, rival in rivals.items():
        lead = by_dataset["audit"] - rival
        interval = mean_interval(lead)
        print(f"Lead over {name}: {interval.value:.3f} ({interval.low:.3f} to {interval.high:.3f}),", end=" ")
        print(f"ahead on {(lead > 0).sum()} of {len(lead)}")


if __name__ == "__main__":
    for part, results in read(Path(sys.argv[1])).groupby("part"):
        summarise(str(part), results)
