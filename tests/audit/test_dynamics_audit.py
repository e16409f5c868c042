import json
import re

import numpy as np
import pandas as pd
import pytest
from refusals import noted, refused

import truthgap
from truthgap.label_quality.run_scores import score_run
from truthgap.label_quality.scores import LabelScores

pytestmark = pytest.mark.usefixtures("no_figures")
KINDS = np.array(["oak", "ash", "pine"])  # not in the order of the alphabet
TRUE = np.random.default_rng(0).integers(3, size=90)
WRONG = np.arange(4, 90, 9)
GIVEN = np.where(np.isin(np.arange(90), WRONG), (TRUE + 1) % 3, TRUE)


def run_of(ids, rows=slice(None), **options):
    """A simulated network that knows the true classes."""
    dynamics = truthgap.TrainingDynamics(**options)
    logits = 4 * np.eye(3)[TRUE] + np.random.default_rng(1).normal(size=(90, 3)) / 3
    dynamics.update(np.asarray(ids)[rows], logits[rows], GIVEN[rows])
    dynamics.end_epoch()
    return dynamics


def flagged(result):
    return sorted(result.suspects.query("flagged")["row"])


def on_the_page(folder):
    return json.loads(re.search(r'id="data">(.*?)</script>', (folder / "review.html").read_text("utf-8"), re.S)[1])


def test_images_go_from_a_run_to_the_review_and_the_corrected_copy(tmp_path, truthgap_cli):
    files = [f"{KINDS[label]}-{row}.png" for row, label in enumerate(GIVEN)]  # which give the label away
    for file in files:
        (tmp_path / file).touch()
    table, out = tmp_path / "photos.csv", tmp_path / "out"
    pd.DataFrame({"file": files, "kind": KINDS[GIVEN]}).to_csv(table, index=False)
    run_of(files).table.to_csv(tmp_path / "dynamics.csv", index=False)
    command = ("audit", table, "--label", "kind", "--dynamics", tmp_path / "dynamics.csv", "--out", out, "--json")
    status, printed, errors = truthgap_cli(*command)
    assert (status, json.loads(printed or "{}").get("noise_rate_basis")) == (0, "dynamics"), errors
    suspects = pd.read_csv(out / "suspects.csv").query("flagged").sort_values("row")
    assert (suspects["row"].tolist(), suspects["suggested_label"].tolist()) == (list(WRONG), list(KINDS[TRUE[WRONG]]))
    shown = on_the_page(out)["rows"]
    assert [row["images"] for row in shown] == [
        [(tmp_path / files[int(row["saved"]["row"])]).as_uri()] for row in shown
    ]

    review = pd.read_csv(out / "review.csv")
    review.assign(verified=KINDS[TRUE[review["row"]]]).to_csv(tmp_path / "answers.csv", index=False)
    assert truthgap_cli(*command, "--verified", tmp_path / "answers.csv")[0] == 0
    assert pd.read_csv(out / "corrected.csv").to_dict("list") == {"file": files, "kind": list(KINDS[TRUE])}
    table.write_bytes((out / "corrected.csv").read_bytes())  # the checks explain why its labels are not the run's
    assert truthgap_cli(*command)[0] == 0


@pytest.mark.parametrize("classes", [KINDS, np.sort(KINDS), None])
def test_class_names_in_the_wrong_order_are_put_right_and_told(classes):
    result = truthgap.audit(
        pd.DataFrame({"kind": KINDS[GIVEN]}), "kind", dynamics=run_of(range(90), classes=classes).table
    )
    assert result.suspects.query("flagged").sort_values("row")["suggested_label"].tolist() == list(KINDS[TRUE[WRONG]])
    is_told = "misnamed_classes" in [note.code for note in (*result.notes, *result.warnings)]
    assert is_told == (classes is not None and classes is not KINDS)


def test_a_corrected_copy_keeps_the_evidence_of_its_checks(tmp_path):
    ids = [f"r{row}" for row in range(90)]
    frame = pd.DataFrame({"id": ids, "kind": KINDS[GIVEN], "checked": [*KINDS[TRUE[:45]], *[None] * 45]})
    options = {"label": "kind", "dynamics": run_of(ids).table, "out": tmp_path}
    second = truthgap.audit(truthgap.audit(frame, verified="checked", **options).corrected, **options)
    left = np.mean(WRONG >= 45) * len(WRONG) / 90
    assert not [note for note in second.notes if note.code == "unseen_rows"]
    assert second.estimated_noise_rate == pytest.approx(left, abs=0.02)


def test_the_runs_own_table_is_enough(tmp_path, truthgap_cli):
    ids = [f"-{row:03}x.jpg" for row in range(90)]  # a spreadsheet would run these
    for file in ids:
        (tmp_path / file).touch()  # beside the run's folder, where the training found them
    run_of(ids, classes=KINDS).save(tmp_path / "run")
    assert "'-004x.jpg" in (tmp_path / "run/dynamics.csv").read_text()
    status, _, errors = truthgap_cli("audit", "--dynamics", tmp_path / "run", "--out", tmp_path / "out")
    assert status == 0, errors
    assert pd.read_csv(tmp_path / "out/suspects.csv")["flagged"].tolist() == [True] * 10 + [False] * 80
    shown = [image for row in on_the_page(tmp_path / "out")["rows"] for image in row["images"]]
    assert len(shown) == 45
    assert set(shown) <= {(tmp_path / file).as_uri() for file in ids}
    table = pd.DataFrame({"clip": ids, "kind": KINDS[GIVEN]})
    assert flagged(truthgap.audit(table, "kind", dynamics=tmp_path / "run")) == list(WRONG)


def test_the_top_of_a_runs_table_keeps_its_suspects_and_their_suggestions():
    run = pd.DataFrame({"row": range(12), "given_label": KINDS[[0, 1] * 6], "suggested_label": KINDS[[1, 2] * 6]})
    run["aum"] = np.linspace(-3, -1, 12)
    suspects = truthgap.audit(dynamics=run, review=0).suspects.query("flagged")
    assert suspects["suggested_label"].tolist() == run["suggested_label"].tolist()
    table = pd.DataFrame({"kind": run["given_label"], "checked": ["ash", "ash", *[None] * 10]})
    assert flagged(truthgap.audit(table, "kind", dynamics=run, verified="checked", review=0)) == [0, *range(2, 12)]


@pytest.mark.parametrize("way", ["position", "ids from 1", "shuffled ids", "index"])
def test_the_labels_tell_how_rows_are_matched_and_unseen_ones_have_no_score(way):
    table = pd.DataFrame({"id": np.arange(1, 91), "kind": GIVEN + 1})
    if way == "shuffled ids":
        table["id"] = np.random.default_rng(2).permutation(90)
    if way == "index":
        table.index = table.index[::-1]
    ids = {"position": np.arange(90), "index": table.index}.get(way, table["id"])
    result = truthgap.audit(table, "kind", dynamics=run_of(ids, slice(3, 80)))
    assert flagged(result) == [row for row in WRONG if row < 80]
    assert sorted(result.suspects["row"][result.suspects["score"].isna()]) == [0, 1, 2, *range(80, 90)]
    assert noted(result.notes, "unseen_rows") == [{"n_rows": 13}]


def test_rows_that_do_not_match_are_refused():
    table, run = pd.DataFrame({"kind": KINDS[GIVEN]}), run_of(range(90)).table
    with refused("unmatched_rows"):
        truthgap.audit(table[::-1].reset_index(drop=True), "kind", dynamics=run)
    with refused("unmatched_rows"):
        truthgap.audit(table[:80].reset_index(drop=True).set_axis(range(100, 180)), "kind", dynamics=run)
    with refused("unmatched_rows"):
        truthgap.audit(table, "kind", dynamics=pd.concat([run, run]))
    with refused("missing_column", column="aum"):
        truthgap.audit(table, "kind", dynamics=run.drop(columns="aum"))
    twins = np.arange(90)
    twins[np.flatnonzero(GIVEN == 0)[:2]] = np.flatnonzero(GIVEN == 0)[1::-1]
    with refused("ambiguous_rows"):
        truthgap.audit(table.assign(id=twins), "kind", dynamics=run)
    assert flagged(truthgap.audit(table.assign(id=twins), "kind", dynamics=run, ignore="id")) == list(WRONG)
    with refused("missing_setting"):
        truthgap.audit()


def test_a_shift_is_refused_in_a_table_sorted_by_class_though_few_labels_show_it():
    labels, rows = np.repeat([0, 1], 150), np.arange(300)
    aum = np.where(rows % 30 == 7, -2.0, 2.0)
    run = pd.DataFrame({"row": rows, "given_label": labels, "suggested_label": labels ^ (aum < 0), "aum": aum})
    table = pd.DataFrame({"kind": labels})
    for shifted in (run.assign(row=rows + 1), run.drop(3).assign(row=rows[:-1])):
        with refused("unmatched_rows"):
            truthgap.audit(table, "kind", dynamics=shifted)
    table.loc[50, "kind"] = 1  # an edit, which is no shift
    result = truthgap.audit(table, "kind", dynamics=run)
    assert flagged(result) == list(range(7, 300, 30))
    assert noted(result.notes, "order_unconfirmed")


def test_texts_are_shown_and_judge_the_rows_that_the_run_never_saw(tmp_path):
    rng = np.random.default_rng(3)
    words = [["acorn", "lobed", "rough"], ["keys", "pinnate", "grey"], ["cone", "needles", "resin"]]
    texts = [f"a tree with {' and '.join(rng.choice(words[kind], 4))} on plot {rng.integers(99)}" for kind in TRUE]
    table = pd.DataFrame({"text": texts, "kind": KINDS[GIVEN]})
    run = run_of(range(90), slice(60))
    result = truthgap.audit(table, "kind", dynamics=run, types={"text": "text"}, epochs=3, folds=2, out=tmp_path)
    assert (flagged(result), result.n_judged) == (list(WRONG), 90)
    assert result.noise_rate_basis == "features and dynamics"
    assert all(row["cells"] == [texts[int(row["saved"]["row"])]] for row in on_the_page(tmp_path)["rows"])


@pytest.mark.parametrize("has_signal", [True, False])
@pytest.mark.parametrize(("agreement", "first"), [(0.9, 1), (0.5, 0)])
def test_a_run_outweighs_the_columns_only_if_it_knows_more(agreement, first, has_signal):
    """The run keeps 9 labels in 10. It doubts row 0 most, and the columns row 1."""
    given, aum, score = np.arange(10) % 2, np.array([-3, 1.5, *[2] * 8]), np.array([0.1, 0.8, *[0.02] * 8])
    true = np.abs(np.eye(2)[given] - score[:, None])
    held_out = LabelScores(score, score > 0.5, given, true, true, 0.1, agreement, has_signal, np.array([], int))
    assert score_run(aum, given ^ (aum < 0), given, 2, held_out).score.argmax() == first
