"""The gap in networks: the paper's experiments, and any sweep in the store."""

from truthgap.analyses.networks.study import VERSION, Settings, analyze, fingerprint

__all__ = ["VERSION", "Settings", "analyze", "fingerprint"]
