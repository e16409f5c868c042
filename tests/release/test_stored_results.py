"""Results that the release 06788f0 stored open, and give way to the same analysis of today."""

import json
import zipfile
from pathlib import Path

import pytest

from truthgap import analyze
from truthgap.analyses.run import Origin, archive, archived
from truthgap.results.result import StudyResult
from truthgap.store.connection import Store
from truthgap.store.reading import read_file

pytestmark = pytest.mark.usefixtures("no_figures")


def test_a_format_1_result_opens_whole_until_the_same_analysis_supersedes_it(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("06788f0") / "store.zip") as files:
        files.extractall(tmp_path)
    store = Store(tmp_path)
    (old,) = archived(store)
    content, result = json.loads(read_file(store, old.run, "result.json")), old.result(store)
    assert (content["format"], result.methods) == (1, "")
    assert (result.values, result.findings) == (content["values"], content["findings"])
    assert (list(result.tables), list(result.figures)) == (list(content["tables"]), list(content["figures"]))

    by_name = analyze("networks", "toy", store=tmp_path)  # an experiment's name, which is no path
    assert by_name.source == result.source == "toy"
    assert len(archived(store)) == 2
    archive(store, Origin("networks", 2, "with a setting more", "", "runs"), {}, by_name, any_input=True)
    assert [each.origin.version for each in archived(store) if each.origin.is_default] == [2]


def test_changed_settings_are_recognised_although_the_study_has_gained_others(store):
    def kept_by_the_release(window):
        settings = {"window": window, "treatment": "drug", "columns": {"session": None, "pair": "pair"}}
        origin = Origin("drug", 1, f"hash {window}", "columns, treatment, window", "simulated")
        archive(store, origin, settings, StudyResult("simulated", "simulated", {}, []), any_input=False)

    kept_by_the_release(10)
    kept_by_the_release(30)
    today = {"window": 10, "treatment": "drug", "columns": {"session": [], "pair": "pair", "onset": None}, "keep": {}}
    origin = Origin("drug", 2, "today's hash", "columns, treatment, window", "simulated")
    archive(store, origin, today, StudyResult("simulated", "simulated", {}, []), any_input=False)
    assert {(each.origin.version, each.run.params["window"]) for each in archived(store)} == {(2, "10"), (1, "30")}
