"""Time and peak memory of the EEG study on one simulated recording: 66 channels, 1024 Hz, 70 minutes.

python benchmarks/eeg.py write FOLDER    # once: 1.1 GB
python benchmarks/eeg.py run FOLDER      # with an empty feature cache, then again with it full
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

N_CHANNELS = 66
RATE = 1024
SECONDS = 70 * 60
N_TRIALS = 560


def write(folder: Path) -> None:
    import mne
    import pandas as pd

    from truthgap.analyses.eeg.settings import read_mapping
    from truthgap.analyses.eeg.simulated import EXAMPLE_EFFECTS, EXAMPLE_MAPPING, lay_signals_over, simulate_events

    cap = [*mne.channels.make_standard_montage("biosemi64").ch_names, "EOG1", "EOG2"]
    assert len(cap) == N_CHANNELS
    with TemporaryDirectory() as scratch:
        events = simulate_events(Path(scratch), n_people=1, n_trials=N_TRIALS)
        (file,) = events.rglob("*_events.tsv")
        rows = pd.read_csv(file, sep="\t")
        rows.assign(onset=rows["onset"] * (SECONDS - 5) / rows["onset"].max()).to_csv(file, sep="\t", index=False)
        lay_signals_over(events, folder, read_mapping(EXAMPLE_MAPPING), EXAMPLE_EFFECTS, channels=cap, rate=RATE)


def run(folder: Path) -> None:
    command = [sys.executable, "-m", "truthgap", "analyze", "eeg", str(folder), "--mapping", "plain", "--json"]
    with TemporaryDirectory() as scratch:
        for name in ("first run", "repeated"):
            # A fresh store each time, so that the repeat shows the feature cache alone.
            environment = os.environ | {"TRUTHGAP_CACHE": scratch, "TRUTHGAP_STORE": str(Path(scratch, name))}
            with Path(scratch, "values.json").open("w+") as output:
                start, peak = time.perf_counter(), 0
                process = psutil.Popen(command, env=environment, stdout=output, stderr=subprocess.DEVNULL)
                while process.poll() is None:
                    with suppress(psutil.NoSuchProcess):
                        peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(True)]))
                    time.sleep(0.05)
                seconds = time.perf_counter() - start
                output.seek(0)
                kept = json.load(output)["reward.n_epochs_kept"]
            print(f"{name}: {seconds:.1f} s, {peak / 1e9:.2f} GB in all processes, {kept} of {N_TRIALS} epochs kept")


if __name__ == "__main__":
    action, folder = sys.argv[1:]
    {"write": write, "run": run}[action](Path(folder))
