"""What a pilot says of the study to be planned, from its trials or from their analysis."""

import json
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from truthgap.analyses.learning_models import MODELS
from truthgap.analyses.reversal.analysis import pilot_values
from truthgap.analyses.reversal.data import read_sources
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.reversal.user_model import load_models
from truthgap.analyses.trials.files import table_of_frame
from truthgap.base.errors import UserError, current_flags, listing, setting, spelled_as_flags
from truthgap.base.io import expanded
from truthgap.base.progress import Progress
from truthgap.base.settings import flagged_settings
from truthgap.results.result import StudyResult
from truthgap.tables import Table

Pilot: TypeAlias = str | Path | pd.DataFrame | StudyResult
_ANALYSE_FIRST = "Analyse it with `truthgap analyze reversal TRIALS --out FOLDER`, and give that folder as the pilot."


def read_pilot(pilot: Pilot, model: str | None, progress: Progress) -> Mapping[str, Any]:
    """The reversal study's values. Trials are fitted here, by the shipped models and by `model`."""
    # What can be said of a pilot is said to the reversal study, so messages name that command's flags.
    flags = {own.keyword: own.option for own in flagged_settings(Settings)} | {"set": "--set"}
    with spelled_as_flags(flags) if current_flags() else nullcontext():
        if isinstance(pilot, StudyResult):
            name, values = pilot.source, pilot.values
        elif isinstance(pilot, pd.DataFrame):
            name, values = "The pilot", _from_trials(table_of_frame(pilot), model, progress)
        else:
            name, values = str(pilot), _from_path(expanded(pilot), model, progress)
        if not isinstance(values, Mapping) or not {"n_subjects", "n_trials", "n_sessions"} <= set(values):
            raise UserError(f"{name} is no result of the reversal study on one source. {_ANALYSE_FIRST}", "bad_pilot")
        if values.get("has_amounts"):
            raise UserError(
                f"{name} has outcomes that vary in size, and power is simulated only for rewards of 0 and 1. If people "
                f"learn only whether an option pays, analyse it with {setting('amounts', 'false')}.",
                "pilot_with_amounts",
            )
    return values


def _from_path(path: Path, model: str | None, progress: Progress) -> Any:
    if not path.exists():
        raise UserError(f"{path} does not exist.", "missing_file", path=path)
    results = [path] if path.name.endswith("values.json") else [path / "values.json", path / "simulated_values.json"]
    file = next(filter(Path.is_file, results), None)
    if file is None:
        return _from_trials(path, model, progress)
    try:
        return json.loads(file.read_bytes())
    except ValueError:
        return None


def _from_trials(trials: Path | Table, model: str | None, progress: Progress) -> Mapping[str, Any]:
    settings = Settings()
    try:
        sources = read_sources(trials, settings)
    except UserError as error:
        remedy = f"The pilot cannot be read without such an answer. {_ANALYSE_FIRST}"
        raise UserError(f"{error}\n{remedy}", error.code, **error.fields) from None
    if len(sources) > 1:
        raise UserError(f"The pilot holds {listing(own.name for own in sources)}. Give one of them.", "bad_pilot")
    progress(f"{sources[0].name}: fitting the models")
    own_models = load_models([model]) if model and model not in MODELS and ":" in model else []
    return pilot_values(sources[0], own_models, settings)


def get_design(pilot: Mapping[str, Any], *, within: bool = False) -> dict[str, Any]:
    """As much of the task as the pilot's values say, under the names of the settings of `power`.

    `within` people, trials and sessions are those of one condition.
    """
    if not pilot:
        return {}
    n_parts = pilot["n_subjects"] * (pilot.get("conditions_a_person", 1) if within else 1)
    design = {
        "trials": round(pilot["n_trials"] / n_parts),
        "sessions": max(1, round(pilot["n_sessions"] / n_parts)),
        "forced_share": pilot.get("n_forced", 0) / pilot["n_trials"],
        "options": pilot.get("n_options", 2),
    }
    if None not in (rates := (pilot.get("reward_rate_correct"), pilot.get("reward_rate_wrong"))):
        return design | {"reward_rates": rates, "block_length": round(pilot.get("block_length_median") or 0)}
    return design
