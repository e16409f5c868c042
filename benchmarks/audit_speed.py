"""Time `truthgap audit` on a simulated CSV file of 5 classes with 20% wrong labels.

python benchmarks/audit_speed.py ROWS [--columns N] [--nominal N] [--decimals N] [--against CHECKOUT] [--checked]
    [-- FLAGS ...]

With a checkout of another version, that runs on the same file, and the ratio of CPU times is printed.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.metrics import average_precision_score

from truthgap.base.hashing import generator
from truthgap.datasets.noise import draw_labels, transition_matrix


def cpu_seconds(checkout: Path, table: Path, out: Path, wrong: pd.Series, flags: list[str]) -> float:
    command = [sys.executable, "-m", "truthgap", "audit", table, "--label", "label", "--out", out]
    environment = os.environ | {"PYTHONPATH": str(checkout.absolute() / "harness")}
    start = time.monotonic()
    audit = subprocess.Popen(
        [*command, *flags], env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    for line in audit.stderr:
        print(f"{time.monotonic() - start:4.0f} s  {line}", end="", file=sys.stderr)
    _, status, used = os.wait4(audit.pid, 0)
    if status:
        raise SystemExit(f"The audit of {checkout} failed.")
    found = pd.read_csv(out / "suspects.csv", usecols=["row", "score"])
    cpu, peak = used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    precision = average_precision_score(wrong[found["row"]], found["score"])
    print(f"{checkout}: {len(wrong):,} rows, {cpu:.1f} CPU s, peak {peak:.2f} GB, average precision {precision:.3f}")
    return cpu


def answer_review(out: Path, true: np.ndarray) -> None:
    review = pd.read_csv(out / "review.csv")
    review.assign(verified=true[review["row"]]).to_csv(out / "review.csv", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("flags", nargs="*", help="of the audit")
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--nominal", type=int, default=0, help="of the columns, which are cut into 10 levels")
    parser.add_argument("--decimals", type=int, default=4)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--checked", action="store_true", help="then answer the review, and audit again")
    options = parser.parse_intermixed_args()
    features, true = make_classification(
        options.rows, options.columns, n_informative=options.columns * 2 // 5, n_classes=5, flip_y=0, random_state=0
    )
    frame = pd.DataFrame(features.round(options.decimals)).add_prefix("x")
    for name in frame.columns[: options.nominal]:
        frame[name] = pd.qcut(frame[name], 10, labels=list("ABCDEFGHIJ"))
    given = draw_labels(transition_matrix("symmetric", 0.2, 5)[true], true, generator("audit speed"))
    with TemporaryDirectory() as folder:
        table, wrong = Path(folder, "simulated.csv"), pd.Series(given != true)
        frame.assign(label=given).to_csv(table, index=False)
        here, out = Path(__file__).parents[1], Path(folder, "audit")
        ours = cpu_seconds(here, table, out, wrong, options.flags)
        if options.against:
            theirs = cpu_seconds(options.against, table, Path(folder, "theirs"), wrong, options.flags)
            print(f"Ratio of CPU times: {ours / theirs:.2f}")
        if options.checked:
            answer_review(out, true)
            cpu_seconds(here, table, out, wrong, [*options.flags, "--review", "100"])


if __name__ == "__main__":
    main()
