"""Measure how far a learner follows noisy feedback instead of the truth."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

__version__ = version("truthgap")

# Public name -> its module. Loaded on first use, because torch and MLflow take seconds to import.
_HOMES = {
    "UserError": "errors",
    "aug_norm": "metrics",
    "t_star": "metrics",
    "gap": "metrics",
    "GapCallback": "models.gap_callback",
    "RecipeModule": "models.recipe_module",
    "estimate_noise": "models.noise_knowledge",
    "sweep": "sweeps.sweeping",
    "tune": "sweeps.search.tuning",
    "load_model": "sweeps.saved_models",
    "load_runs": "store.exporting",
    "export": "store.exporting",
    "RobustClassifier": "audit.classifier",
    "AuditResult": "audit.result",
    "MagnitudeTask": "analyses.changepoint",
    "ProbabilityTask": "analyses.changepoint",
    "delta_rule": "analyses.changepoint",
    "apparent_learning_rate": "analyses.changepoint",
    "task_server": "task",
    "fetch": "datasets.downloads",
    "analyze": "analyses.running",
    "export_result": "analyses.exporting",
    "write_report": "report.writing",
    "StudyResult": "analyses.result",
}

__all__ = sorted([*_HOMES, "audit"])


def __getattr__(name: str) -> Any:
    if name == "audit":  # a package that can be called
        return import_module("truthgap.audit")
    if name not in _HOMES:
        raise AttributeError(f"module 'truthgap' has no attribute {name!r}")
    return getattr(import_module(f"truthgap.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
