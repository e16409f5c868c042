"""Several annotators."""

import numpy as np
import pandas as pd
import pytest
from refusals import noted, refused

import truthgap
from truthgap.base.errors import UserError

pytestmark = pytest.mark.usefixtures("quick_audits", "no_reports")
QUICK = {"epochs": 2, "folds": 2}
ACCURACIES = {"careful": 0.95, "hasty": 0.6, "guessing": 0.35}


@pytest.fixture(scope="module")
def crowd(simulate):
    """Simulated: three annotators of planted accuracy, and one who takes every cedar for an ash."""
    frame, true = simulate(150)
    rng, kinds = np.random.default_rng(0), np.unique(true)
    frame = frame.drop(columns="kind").assign(tree=[f"t{n}" for n in range(150)])
    for name, accuracy in ACCURACIES.items():
        slips = kinds[(kinds.searchsorted(true) + rng.integers(1, 3, 150)) % 3]
        frame[name] = np.where(rng.random(150) < accuracy, true, slips)
    frame["muddled"] = np.where(true == "cedar", "ash", true)
    names = [*ACCURACIES, "muddled"]
    votes = frame.melt("tree", names, "annotator", "label")
    return frame, votes, names, true, truthgap.audit(frame, annotators=names, item="tree", **QUICK)


def test_the_consensus_and_each_annotators_quality_are_the_planted_ones(crowd):
    frame, _, names, true, result = crowd
    suspects = result.suspects.sort_index()
    assert (suspects["suggested_label"] == true).mean() > 0.98 > 0.93 > (suspects["given_label"] == true).mean()
    assert result.corrected["consensus"].tolist() == suspects["suggested_label"].tolist()
    quality = result.annotators.set_index("annotator")["quality"]
    assert quality.to_dict() == pytest.approx({name: np.mean(frame[name] == true) for name in names}, abs=0.03)
    worst = result.annotator_confusions.iloc[0]
    assert worst[["annotator", "consensus", "voted"]].tolist() == ["muddled", "cedar", "ash"]


def test_a_file_of_votes_gives_what_columns_of_votes_do(crowd, tmp_path):
    frame, votes, names, _, result = crowd
    typed = votes.assign(tree=votes["tree"].str.upper()).rename(columns={"annotator": "Worker"})
    typed.to_csv(tmp_path / "votes.csv", sep=";", index=False)
    from_file = truthgap.audit(frame.drop(columns=names), votes=tmp_path / "votes.csv", item="tree", **QUICK)
    assert from_file.suspects["score"].tolist() == pytest.approx(result.suspects["score"].tolist())


def test_an_export_with_a_row_an_annotation_gives_what_columns_of_votes_do(crowd, tmp_path):
    frame, votes, names, _, result = crowd
    export = votes.merge(frame.drop(columns=names), on="tree").rename(columns={"label": "kind"})
    export.assign(seconds=np.arange(600) / 7).to_csv(path := tmp_path / "export.csv", index=False)
    found = truthgap.audit(path, votes=path, item="tree", out=tmp_path / "out", **QUICK)
    assert found.suspects["score"].tolist() == pytest.approx(result.suspects["score"].tolist())
    corrected = pd.read_csv(tmp_path / "out" / "corrected.csv")
    assert corrected["kind"].tolist() == export["kind"].tolist()
    assert corrected["consensus"].tolist() == result.corrected["consensus"].tolist() * 4


def test_a_slip_in_one_row_of_an_export_does_not_cost_its_column(crowd):
    frame, votes, names, _, result = crowd
    export = votes.merge(frame.drop(columns=names), on="tree").rename(columns={"label": "kind"})
    export.loc[0, export.select_dtypes("number").columns[0]] = 999
    found = truthgap.audit(export, "kind", item="tree", **QUICK)
    assert found.suspects["score"].tolist() == pytest.approx(result.suspects["score"].tolist())


def test_minus_one_among_votes_is_an_abstention_only_if_the_user_says_so():
    table = pd.DataFrame({"a": [0, 1, -1, 1] * 10, "b": [0, -1, 0, 1] * 10})
    with refused("ambiguous_vote", vote="-1"):
        truthgap.audit(table, annotators="a,b")
    assert truthgap.audit(table, annotators="a,b", missing=-1).corrected["consensus"].tolist() == ["0", "1"] * 20
    assert len(truthgap.audit(table, annotators="a,b", missing="").class_names) == 3


def test_without_features_an_item_with_one_poor_vote_is_worth_another(crowd):
    frame, votes, *_ = crowd
    votes = votes[(votes["tree"] != "t7") | (votes["annotator"] == "guessing")]
    first = truthgap.audit(frame[["tree"]], votes=votes, item="tree").more_votes.iloc[0]
    assert (first["tree"], first["n_votes"]) == ("t7", 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda votes: {"votes": votes}, "ties each vote"),
        (lambda votes: {"votes": votes.assign(tree=votes["tree"] + "x"), "item": "tree"}, "Write the items the same"),
        (lambda votes: {"votes": votes.drop(columns="annotator"), "item": "tree"}, 'no column "annotator"'),
        (lambda votes: {"annotators": "careful"}, "at least two"),
    ],
)
def test_a_mistake_in_the_votes_is_named(crowd, options, message):
    with pytest.raises(UserError, match=message):
        truthgap.audit(crowd[0], **options(crowd[1]))


def test_the_music_votes_beat_their_majority(shared_data):
    folder = shared_data / "real-noise"
    options = {"votes": folder / "music_votes.csv", "item": "item", "ignore": ["label", "true_label"]}
    suspects = truthgap.audit(folder / "music.csv", epochs=10, folds=3, **options).suspects
    majority, consensus = ((suspects[name] == suspects["true_label"]).mean() for name in suspects.columns[1:3])
    assert consensus >= 0.8 > majority


def test_an_export_of_annotations_says_who_changed_and_when(simulate):
    frame, _ = simulate(120)
    export = frame.assign(tree=range(120), day=pd.date_range("2025-01-01", periods=120))
    export = export.merge(pd.Series(["al", "bo", "cy"], name="rater"), how="cross")
    export["day"] += pd.to_timedelta(export.index % 3, "h")
    is_swapped = (export["rater"] == "cy") & (export["day"] >= "2025-03-02")
    export.loc[is_swapped, "kind"] = export["kind"].replace({"ash": "birch", "birch": "ash"})
    result = truthgap.audit(export, "kind", item="tree", **QUICK)
    assert result.by_period["n_disagreeing"].sum() == 40
    assert noted(result.warnings, "annotator_differs") == [{"column": "rater", "annotator": "cy"}]
    assert any(f"about 2025-03-0{day}" in result.warnings[0] for day in (1, 2, 3))


def test_minus_one_among_the_labels_of_named_annotators_gets_the_question_too():
    table = pd.DataFrame({"size": range(40), "rater": ["al", "bo"] * 20, "kind": [0, 1, -1, 1] * 10})
    with refused("ambiguous_vote", vote="-1"):
        truthgap.audit(table, "kind")
