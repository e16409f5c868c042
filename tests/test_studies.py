"""The contract that every study keeps."""

import json

import pytest

from truthgap.analyses.run import archived
from truthgap.base.config import builtin_names


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("study", builtin_names("analyses"))
def test_a_study_runs_on_its_simulated_example_and_is_stored(study, store, truthgap_cli):
    status, out, _ = truthgap_cli("analyze", study, "--simulated", "--json")
    values = json.loads(out)
    assert status == 0
    assert [key for key, value in values.items() if isinstance(value, dict | list)] == []
    (result,) = (each.result(store) for each in archived(store))
    assert result.values == values
    assert result.findings
    assert result.figures
    assert result.basis == ("paper" if study == "theory" else "simulated")  # the theory's claims are of simulations
