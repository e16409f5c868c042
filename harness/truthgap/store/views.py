"""What MLflow's table of runs shows when one of our links opens it: a saved view, kept as an experiment's tag."""

import json

VIEW = "truthgap"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
HOME_VARIABLE = "TRUTHGAP_UI_HOME"  # tells the server where its bare address leads
TOKEN_VARIABLE = "TRUTHGAP_UI_TOKEN"
STUDIES = "truthgap-studies"

_NAME = "attributes.`Run Name`"
_OF_SWEEPS = {
    _NAME: 400,
    **{f"metrics.`{name}`": 110 for name in ("test_acc", "test_acc_best", "aug_norm", "t_star", "t_star_censored")},
    "attributes.`Dataset`": 220,
    **{f"params.`{name}`": 110 for name in ("knows_noise", "noise_type", "noise_rate", "seed")},
}
_OF_STUDIES = {_NAME: 400, "params.`basis`": 110, "attributes.`Description`": 600}


def view_of(experiment: str) -> str:
    widths = _OF_STUDIES if experiment == STUDIES else _OF_SWEEPS
    return json.dumps(
        {
            "selectedColumns": [column for column in widths if column != _NAME],
            "columnOrder": list(widths),
            "columnWidths": widths,
            "orderByKey": "tags.`truthgap.kind`",  # "summary" before "run"
            "orderByAsc": False,
        }
    )
