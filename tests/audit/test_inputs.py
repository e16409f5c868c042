"""Tables as users have them. All are simulated."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from refusals import noted, refused
from scipy import sparse

import truthgap.audit
from truthgap.base.errors import UserError

pytestmark = pytest.mark.usefixtures("quick_audits", "no_reports")


def audit(X, y="kind", **options):
    return truthgap.audit(X, y, **{"epochs": 2, "folds": 2, **options})


def only(sentences, words):
    (found,) = [sentence for sentence in sentences if words in sentence]
    return found


@pytest.fixture(scope="module")
def messy(simulate):
    frame, _ = simulate(noise=0.1)
    rng = np.random.default_rng(0)
    frame = frame.assign(
        id=[f"T-{n}" for n in range(150)],
        seen=pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(rng.integers(300, size=150), "D"),
        soil=rng.choice(["clay", "sand", None], 150),
        remark=[" ".join(rng.choice(["tall", "old", "bent", "by", "the", "road"], 6)) for _ in range(150)],
        blank=None,
        score=rng.random(150),
        plot=np.arange(150) // 5,
    )
    frame.loc[10:13, "length"] = np.nan
    frame.loc[0:5, "kind"] = ["Ash", "birch ", "cedarr", None, "NA", "cedar"]
    frame.loc[6] = frame.loc[5].replace({"cedar": "ash"})
    frame.index = pd.Index([f"tree {n}" for n in range(150)], name="flagged")
    before = frame.copy()
    result = audit(frame, groups="plot", ignore="score")
    pd.testing.assert_frame_equal(frame, before)
    return frame, result


def test_it_says_what_it_did_with_each_column(messy):
    columns = messy[1].columns.set_index("column")
    assert columns["use"].to_dict() == {
        **dict.fromkeys(["length", "width"], "number"),
        **dict.fromkeys(["id", "blank", "score"], "left out"),
        **{"kind": "label", "seen": "time", "soil": "nominal", "remark": "text", "plot": "group"},
    }
    assert columns["remark"]["length"].startswith("4 missing")


def test_the_users_columns_and_index_come_back_intact(messy):
    frame, result = messy
    own = result.suspects.sort_values("row").iloc[:, 5:]
    pd.testing.assert_frame_equal(own, frame.rename(columns={"score": "score (input)"}))
    assert only(result.notes, '"score (input)"')


def test_unlabelled_rows_come_last_without_a_score(messy):
    result = messy[1]
    last = result.suspects.tail(2)
    assert last["row"].tolist() == [3, 4]
    assert last["suggested_label"].tolist() == ["ash", "birch"]
    assert last["score"].isna().all()
    assert not last["flagged"].any()
    assert (result.n_rows, result.n_judged) == (150, 148)
    assert '"NA"' in only(result.notes, "without a label")
    assert '"cedarr" (1) for "cedar"' in only(result.warnings, "misspelt")


def test_it_warns_of_spellings_and_of_duplicates_with_different_labels(messy):
    warnings = messy[1].warnings
    assert '"Ash" and "ash", "birch" and "birch "' in only(warnings, "case or spacing")
    assert '"cedar" in row 5 (id T-5) and "ash" in row 6 (id T-5)' in only(warnings, "2 rows are duplicates")


def test_spellings_that_stay_separate_classes_are_warned_of(simulate):
    frame, _ = simulate(60)
    result = audit(frame.replace({"ash": "oak tree", "birch": "oaktree"}))
    assert '"oak tree" and "oaktree"' in only(result.warnings, "kept as separate")


def test_a_column_that_gives_the_label_away_is_left_out_unless_asked_for(simulate):
    frame, _ = simulate(noise=0.1)
    frame = frame.assign(code=frame["kind"].str.upper(), price=frame["kind"].map({"ash": 7, "birch": 2.5, "cedar": 4}))
    result = audit(frame)
    assert noted(result.warnings, "leakage") == [{"columns": ["code", "price"], "left_out": True}]
    assert result.n_flagged == 15
    assert noted(audit(frame, types={"price": "number"}).warnings, "leakage")[1] == {
        "columns": ["price"],
        "left_out": False,
    }


@pytest.mark.parametrize("classes", [["NA", "EU", "APAC"], ["250.0", "250.00", "401.9"]])
def test_classes_that_look_missing_or_equal_stay_apart_through_a_review(simulate, classes, tmp_path):
    frame, true = simulate(60, noise=0.1)
    names = dict(zip(["ash", "birch", "cedar"], classes, strict=True))
    frame.replace(names).to_csv(path := tmp_path / "codes.csv", index=False)
    options = {"missing": "", "out": tmp_path / "out"}
    review = audit(path, review=60, **options).review
    right = pd.Series(true).map(names)
    answers = review.assign(verified=right[review.index].mask(lambda each: each == review["given_label"], "ok"))
    answers.to_csv(tmp_path / "answers.csv", index=False)
    audit(path, verified=tmp_path / "answers.csv", **options)
    corrected = pd.read_csv(tmp_path / "out" / "corrected.csv", dtype=str, keep_default_na=False)
    assert corrected["kind"].tolist() == right.tolist()


@pytest.mark.parametrize("several", [["ash", "birch"], "ash,birch", "ash; birch", '{"choices": ["ash", "birch"]}'])
def test_several_labels_to_a_row_are_refused(simulate, several):
    frame = simulate(60)[0]
    with refused("multi_label", column="kind"):
        audit(frame.assign(kind=[several] * 6 + frame["kind"].tolist()[6:]))


def test_labels_joined_by_spaces_are_refused_unless_they_may_be_one_name(simulate):
    frame = simulate(60)[0]
    for several in (["ash birch", "birch ash"], ["ash birch", "ash birch cedar"]):
        with refused("multi_label", column="kind"):
            audit(frame.assign(kind=several * 3 + frame["kind"].tolist()[6:]))
    result = audit(frame.assign(kind=["ash birch"] * 6 + frame["kind"].tolist()[6:]))
    assert noted([*result.notes, *result.warnings], "joined_labels")


def test_free_text_alone_finds_a_wrong_label():
    rng = np.random.default_rng(0)
    words = {
        "glad": ["good", "fine", "kind", "quick", "the", "was"],
        "sad": ["bad", "late", "rude", "slow", "the", "was"],
    }
    moods = ["glad", "sad"] * 50
    reviews = pd.DataFrame({"review": [" ".join(rng.choice(words[mood], 8)) for mood in moods], "kind": moods})
    reviews.loc[17, "kind"] = "glad"
    assert audit(reviews).suspects.iloc[0, :3].tolist() == [17, "glad", "sad"]


def test_a_class_within_one_group_is_not_flagged_for_being_unseen(simulate):
    frame, true = simulate(60)
    result = audit(frame, groups=np.where(true == "cedar", -1, np.arange(60)))
    assert (result.n_judged, result.n_flagged) == (40, 0)
    assert "cedar" in only(result.warnings, "one fold")


def test_arrays_frames_and_files_give_one_result_in_the_labels_own_type(simulate, tmp_path):
    frame, _ = simulate(60, noise=0.1)
    frame["kind"] = frame["kind"].map({"ash": 10, "birch": 20, "cedar": 30})
    path = tmp_path / "simulated.csv"
    path.write_text("Trees;;\n\n" + frame.to_csv(index=False, sep=";", decimal=","))
    features = frame[["length", "width"]].to_numpy()
    expected, from_file = audit(frame).suspects, audit(path)
    assert expected["suggested_label"].dtype == np.int64
    assert from_file.suspects["score"].tolist() == expected["score"].tolist()
    assert only(from_file.notes, "above the header")
    for X in (features, sparse.csr_array(features)):
        pd.testing.assert_frame_equal(audit(X, frame["kind"].tolist()).suspects.iloc[:, :5], expected.iloc[:, :5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: audit(frame, "knid"), 'Did you mean "kind"'),
        (lambda frame: audit(frame, "length"), "continuous target"),
        (lambda frame: audit(frame, frame["kind"][:-1]), "each of the 60 rows"),
        (lambda frame: audit(frame, frame["kind"][::-1]), "another order"),
        (lambda frame: audit(frame["length"].to_numpy(), frame["kind"]), "rows by columns"),
        (lambda frame: audit(frame[:9]), "at least 5 rows"),
        (lambda frame: audit(frame, groups="kind"), "finer group"),
        (lambda frame: audit(frame[["kind"]]), "no column to learn from"),
        (lambda frame: audit(frame, epoch=3), 'Did you mean "epochs"'),
        (lambda frame: audit(frame, folds=1), "folds"),
        (lambda frame: audit(sparse.csr_array((60, 2 * 10**6)), frame["kind"]), "limit"),
    ],
)
def test_a_mistake_is_named(simulate, call, message):
    with pytest.raises(UserError, match=message):
        call(simulate(60)[0])


def test_the_package_is_callable_and_loads_nothing_heavy():
    code = "import sys, truthgap.audit, truthgap.cli; print(callable(truthgap.audit), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True", "False"]
