import json

import pytest
import yaml
from downloads.servers import serving

from truthgap import analyze
from truthgap.analyses.changepoint.data import inputs_at_hand, read_sessions
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.study import read_study
from truthgap.base.config import find, read_yaml
from truthgap.datasets.access import data_access
from truthgap.datasets.download import fetch

QUICK = {"permutations": 100, "bootstraps": 100, "null_draws": 20}


@pytest.fixture(scope="module")
def simulated():
    return analyze("changepoint", simulated=True, settings=QUICK)


def test_the_simulated_example_is_labelled_and_shows_what_was_planted(simulated):
    values = simulated.values
    assert simulated.basis == "simulated"
    assert "simulated" in simulated.findings[0]
    assert values["magnitude.weight_difference"] > 0 > values["probability.weight_difference"]
    assert values["magnitude.cluster_p"] < 0.05
    assert values["between.update_frequency_r"] > 0.9
    assert len(simulated.findings) == 5


def test_every_claim_names_a_computed_value(simulated):
    keys = {key for claim in read_study("changepoint").claims for key in (claim.result, claim.null_p) if key}
    assert {key for key in keys if simulated.values.get(key) is None} == set()


@pytest.mark.usefixtures("store", "no_figures")
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_one_person_in_one_task_with_own_columns(truthgap_cli, frame, tmp_path, simulated):
    own = frame[:60].assign(**{column: 300 * frame[column] for column in ("outcome", "estimate", "hidden")})
    own.rename(columns={"estimate": "Bucket", "session": "Block"}).to_excel(tmp_path / "mine.xlsx", index=False)
    flags = ("--estimate", "bucket", "--session", "block", "--scale", 0, 300, "--json")
    status, out, _ = truthgap_cli("analyze", "changepoint", tmp_path / "mine.xlsx", *flags)
    values = json.loads(out)
    assert status == 0
    assert values["magnitude.learning_rate"] == pytest.approx(0.2)
    assert values["magnitude.bias_share"] is values["probability.r"] is values["between.cpp_weight_r"] is None
    assert values.keys() == simulated.values.keys()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.usefixtures("store", "no_figures")
def test_a_person_who_never_moves_in_a_session_without_changes(frame, tmp_path):
    frame[120:125].assign(estimate=0.5).to_csv(tmp_path / "still.csv", index=False)
    result = analyze("changepoint", tmp_path / "still.csv", settings=QUICK)
    assert result.basis == "own"
    assert result.values["probability.learning_rate"] == result.values["probability.update_frequency"] == 0
    assert result.values["probability.rise"] is result.values["probability.gap.aug_pos"] is None
    assert any("no change point" in note for note in result.notes)


def test_a_wrong_setting_is_one_message(truthgap_cli):
    status, _, err = truthgap_cli("analyze", "changepoint", "--simulated", "--grid", 3)
    assert status == 2
    assert "Raise grid" in err


def test_the_download_lands_where_the_study_looks(monkeypatch, tmp_path, frame):
    monkeypatch.setenv("TRUTHGAP_CACHE", str(tmp_path / "cache"))
    manifest = read_yaml(find("datasets/downloads", "ada-learn", "download"))
    assert inputs_at_hand(data_access()) == []
    with serving(monkeypatch) as host:
        manifest["urls"] = [
            source | {"url": host.put(source["file"], frame.to_csv().encode())} for source in manifest["urls"]
        ]
        (tmp_path / "local.yaml").write_text(yaml.safe_dump(manifest))
        fetch(tmp_path / "local.yaml")
    (table,) = inputs_at_hand(data_access())
    assert [sessions.subjects for sessions in read_sessions(table, Settings())[0]] == [["ann", "bob"]] * 2
