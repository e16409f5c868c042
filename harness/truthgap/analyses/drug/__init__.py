"""The gap under a drug and under placebo, or under any two conditions within people."""

from truthgap.analyses.drug.settings import Settings
from truthgap.analyses.drug.sources import inputs_at_hand
from truthgap.analyses.drug.study import analyze

VERSION = 1

__all__ = ["VERSION", "Settings", "analyze", "inputs_at_hand"]
