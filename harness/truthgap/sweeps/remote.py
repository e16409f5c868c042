"""The function that is sent to workers, in a module of its own so that they do not import MLflow."""

from typing import Any

from truthgap.results.record import Record


def work(*arguments: Any) -> list[Record | str]:
    # Imported here, so that a coordinator that only plans and writes does not import Lightning.
    from truthgap.sweeps.train import train_or_explain

    return train_or_explain(*arguments)
