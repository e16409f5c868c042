"""The EEG study: from recordings to the gap between a decoder of feedback and one of expectation."""

from truthgap.analyses.eeg.analysis import analyze, inputs_at_hand
from truthgap.analyses.eeg.settings import Settings

VERSION = 1

__all__ = ["VERSION", "Settings", "analyze", "inputs_at_hand"]
