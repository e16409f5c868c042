"""A regular package, so that `eeg` here is not taken for benchmarks/eeg.py."""
