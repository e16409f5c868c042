"""The two-timescale learner."""

from truthgap.analyses.theory.study import VERSION, Settings, analyze, fingerprint

__all__ = ["VERSION", "Settings", "analyze", "fingerprint"]
