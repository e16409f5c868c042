"""Time `truthgap audit` on a simulated CSV file of 50 columns and 5 classes with 20% wrong labels.

python benchmarks/audit_speed.py ROWS [--against CHECKOUT]

With a checkout of another version, that runs on the same file, and the ratio of CPU times is printed.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.datasets import make_classification
from sklearn.metrics import average_precision_score

from truthgap.base.hashing import generator
from truthgap.datasets.noise import draw_labels, transition_matrix


def cpu_seconds(checkout: Path, table: Path, wrong: pd.Series) -> float:
    with TemporaryDirectory() as out:
        command = [sys.executable, "-m", "truthgap", "audit", table, "--label", "label", "--out", out]
        command += ["--review", "0"]
        environment = os.environ | {"PYTHONPATH": str(checkout.absolute() / "harness")}
        audit = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        _, status, used = os.wait4(audit.pid, 0)
        if status:
            raise SystemExit(f"The audit of {checkout} failed.")
        found = pd.read_csv(Path(out, "suspects.csv"), usecols=["row", "score"])
    cpu, peak = used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    precision = average_precision_score(wrong[found["row"]], found["score"])
    print(f"{checkout}: {len(wrong):,} rows, {cpu:.1f} CPU s, peak {peak:.2f} GB, average precision {precision:.3f}")
    return cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    features, true = make_classification(options.rows, 50, n_informative=20, n_classes=5, flip_y=0, random_state=0)
    given = draw_labels(transition_matrix("symmetric", 0.2, 5)[true], true, generator("audit speed"))
    with TemporaryDirectory() as folder:
        table, wrong = Path(folder, "simulated.csv"), pd.Series(given != true)
        pd.DataFrame(features.round(4)).add_prefix("x").assign(label=given).to_csv(table, index=False)
        ours = cpu_seconds(Path(__file__).parents[1], table, wrong)
        if options.against:
            print(f"Ratio of CPU times: {ours / cpu_seconds(options.against, table, wrong):.2f}")


if __name__ == "__main__":
    main()
