"""The gap in human reversal learning."""

from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.reversal.sources import inputs_at_hand
from truthgap.analyses.reversal.study import analyze

VERSION = 1

__all__ = ["VERSION", "Settings", "analyze", "inputs_at_hand"]
