"""An answer belongs to a row's content. All tables are simulated."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from refusals import refused

import truthgap
from truthgap.audit import output as saving
from truthgap.audit.data import AuditData

pytestmark = pytest.mark.usefixtures("no_reports")
CLASSES = ["ash", "birch", "ok"]


@pytest.fixture(autouse=True)
def _without_models(monkeypatch):
    """The scores do not matter here, and fitting them is most of an audit's time."""
    monkeypatch.setattr(AuditData, "model_inputs", None)
    monkeypatch.setattr("truthgap.stats.intervals.DRAWS", 5)


def table_of(classes, n_rows=45, start=0):
    """No column is an id, and `girth` alone tells the rows apart."""
    girth = np.arange(start, start + n_rows) * 7 % 1000 + 0.5
    return pd.DataFrame({"girth": girth, "soil": "clay", "kind": np.resize(classes, n_rows)})


def audit(folder, **options):
    n_rows, n_classes = len(table := pd.read_csv(folder / "t.csv", dtype=str)), table["kind"].nunique()
    guesses = np.random.default_rng(0).dirichlet(np.ones(n_classes), n_rows)
    guesses = pd.DataFrame(guesses, columns=table["kind"].unique())
    return truthgap.audit(folder / "t.csv", "kind", probabilities=guesses, **{"out": folder / "out", **options})


def checked(result):
    return result.corrected.iloc[result.checked_rows].astype({"girth": float}).set_index("girth")["kind"].to_dict()


def reviewed(folder, classes=("ash", "birch", "cedar"), n_asked=6):
    table_of(classes).to_csv(folder / "t.csv", index=False)
    audit(folder, review=n_asked)
    return pd.read_csv(folder / "out" / "review.csv", dtype=str)


class Killed(BaseException):
    pass


class Reviewing(RuleBasedStateMachine):
    """Histories of a table and its reviews. The plain model is a dictionary from a row to its latest answer."""

    root = None

    def __init__(self):
        super().__init__()
        self.folder, self.clock = Path(mkdtemp(dir=self.root)), time.time() - 10_000
        self.table, self.n_made = table_of(CLASSES), 45
        self.reviews = [reviewed(self.folder, CLASSES)]
        self.known = {}  # by girth: when it was answered, and the label or None
        self.files, self.in_place = [], {}

    def write(self, path, review, choices):
        """Answer some rows of a review, and return the model's entries for them."""
        self.clock += 1
        answers, typed = {}, [""] * len(review)
        for place, choice in choices.items():
            if place < len(review):
                typed[place] = {"right": "(right)", "ok": "label: ok"}.get(choice, choice)
                label = {"right": review["given_label"][place], "unsure": None}.get(choice, choice)
                answers[float(review["girth"][place])] = self.clock, label
        review.assign(verified=typed).to_csv(path, index=False)
        os.utime(path, (self.clock, self.clock))
        return answers

    def learn(self, answers):
        for girth, answer in answers.items():
            self.known[girth] = max(answer, self.known.get(girth, (0,)), key=lambda each: each[0])

    choices = st.dictionaries(st.integers(0, 5), st.sampled_from([*CLASSES, "right", "unsure"]), min_size=1, max_size=3)

    @rule(which=st.integers(0, 9), choices=choices)
    def answer_in_a_copy(self, which, choices):
        path = self.folder / f"answers{len(self.files)}.csv"
        self.files.append((path, self.write(path, self.reviews[which % len(self.reviews)], choices)))

    @rule(choices=choices)
    def answer_in_place(self, choices):
        self.in_place = self.write(self.folder / "out" / "review.csv", self.reviews[-1], choices)

    @rule(seed=st.integers(0, 9), n_new=st.integers(0, 3), decimals=st.sampled_from(["%.1f", "%.3f"]))
    def sort_extend_and_save_again(self, seed, n_new, decimals):
        self.table = pd.concat([self.table, table_of(CLASSES, n_new, self.n_made)]).sample(frac=1, random_state=seed)
        self.n_made += n_new
        self.table.to_csv(self.folder / "t.csv", index=False, float_format=decimals)

    @precondition(lambda self: self.known)
    @rule()
    def go_on_with_the_corrected_copy(self):
        self.run(which=None, review=0, late=None, killed_at=None)
        shutil.copy(self.folder / "out" / "corrected.csv", self.folder / "t.csv")
        self.table = pd.read_csv(self.folder / "t.csv")

    @rule(
        which=st.none() | st.integers(0, 9),
        review=st.sampled_from([0, 6]),
        late=st.none() | choices,
        killed_at=st.none() | st.integers(0, 25),
    )
    def run(self, which, review, late, killed_at):
        path, answers = self.files[which % len(self.files)] if self.files and which is not None else (None, {})
        if killed_at is not None:
            self.kill(killed_at, verified=path, review=review)
        self.learn(answers)
        self.learn(self.in_place)
        self.in_place, write_workbook = {}, saving.write_workbook

        def while_writing(*arguments):
            if late:
                self.answer_in_place(late)
            write_workbook(*arguments)

        with mock.patch.object(saving, "write_workbook", while_writing):
            result = audit(self.folder, verified=path, review=review)
        expected = {girth: label for girth, (_, label) in self.known.items() if label}
        assert (checked(result) if len(result.checked_rows) else {}) == expected
        if expected:
            copy = pd.read_csv(self.folder / "out" / "corrected.csv")
            assert copy["kind"].tolist() == self.table["girth"].map(expected).fillna(self.table["kind"]).tolist()
        if review:
            self.reviews.append(pd.read_csv(self.folder / "out" / "review.csv", dtype=str))
            assert not set(self.reviews[-1]["girth"].astype(float)) & self.known.keys()
            self.learn(self.in_place)  # a late save, which is now out of the way of further ones
            self.in_place = {}

    def kill(self, step, **options):
        """As a kill does, this stops at a renaming, and nothing is undone or cleaned up after it."""
        steps, replace = iter(range(999)), Path.replace

        def dying(source, target):
            if next(steps) >= step:
                raise Killed
            return replace(source, target)

        with mock.patch.object(Path, "replace", dying), suppress(Killed):
            audit(self.folder, **options)


def test_any_history_of_answers_is_counted_as_a_plain_model_counts_it(tmp_path):
    Reviewing.root = tmp_path
    run_state_machine_as_test(Reviewing, settings=settings(max_examples=5, stateful_step_count=14))


def test_the_same_answer_given_again_is_the_latest(tmp_path):
    review = reviewed(tmp_path).head(1)
    for age, typed in ((30, "ok"), (20, "maple"), (10, "ok")):
        review.assign(verified=typed).to_csv(tmp_path / "answers.csv", index=False)
        os.utime(tmp_path / "answers.csv", (time.time() - age,) * 2)
        audit(tmp_path, verified=tmp_path / "answers.csv")
    assert list(checked(audit(tmp_path)).values()) == review["given_label"].tolist()


def test_an_answer_without_its_row_stops_the_audit_and_is_named(tmp_path):
    review = reviewed(tmp_path)
    review.assign(verified="ok").to_csv(tmp_path / "answers.csv", index=False)
    table = pd.read_csv(tmp_path / "t.csv")
    table.drop(int(review["row"][2])).to_csv(tmp_path / "t.csv", index=False)
    with refused("unplaced_answers", answers=["answers.csv, line 4"]):
        audit(tmp_path, verified=tmp_path / "answers.csv")
    assert len(audit(tmp_path, verified=tmp_path / "answers.csv", skip_unplaced=True).checked_rows) == 5
    table.to_csv(tmp_path / "t.csv", index=False)
    assert len(audit(tmp_path).checked_rows) == 6


def test_row_numbers_alone_place_no_answer(tmp_path):
    reviewed(tmp_path)[["row", "given_label"]].assign(verified="ash").to_csv(tmp_path / "answers.csv", index=False)
    with pytest.raises(truthgap.UserError, match="does not say which rows"):
        audit(tmp_path, verified=tmp_path / "answers.csv", out=None)


def test_an_answer_on_one_of_several_copies_stays_one_answer(tmp_path):
    table = table_of(["ash", "birch"], 12).assign(girth=lambda table: table.index % 3 + 0.5)
    table.to_csv(tmp_path / "t.csv", index=False)
    review = audit(tmp_path, review=12).review.query("row == 6")
    review.assign(verified="birch").to_csv(tmp_path / "answers.csv", index=False)
    assert audit(tmp_path, verified=tmp_path / "answers.csv").changes["row"].tolist() == [6]
    corrected = pd.read_csv(tmp_path / "out" / "corrected.csv")
    for later in (table[::-1], corrected, corrected[::-1]):
        later.to_csv(tmp_path / "t.csv", index=False)
        assert audit(tmp_path).corrected.query("girth == '0.5'")["kind"].value_counts().to_dict() == {
            "birch": 3,
            "ash": 1,
        }


def test_a_column_of_answers_counts_unasked_and_an_emptied_cell_takes_one_back(tmp_path):
    table = table_of(["ash", "birch"]).assign(seen=["birch", "ok", *[""] * 43])
    table.to_csv(tmp_path / "t.csv", index=False)
    audit(tmp_path, verified="seen")
    table.assign(seen=["birch", *[""] * 44])[::-1].to_csv(tmp_path / "t.csv", index=False)
    assert checked(audit(tmp_path)) == {0.5: "birch"}


@pytest.mark.parametrize("word", ["ok", "unsure"])
def test_a_word_that_is_also_a_class_is_never_guessed_at(tmp_path, word):
    review = reviewed(tmp_path, [word, "ash"])
    book = openpyxl.load_workbook(tmp_path / "out" / "review.xlsx")
    assert word not in [cell.value for cell in book["classes"]["A"]]
    review.assign(verified=word).to_csv(tmp_path / "answers.csv", index=False)
    with pytest.raises(truthgap.UserError, match=f"label: {word}"):
        audit(tmp_path, verified=tmp_path / "answers.csv")


def test_a_review_of_only_unsure_gives_way_to_other_rows(tmp_path):
    review = reviewed(tmp_path)
    review.assign(verified="unsure").to_csv(tmp_path / "out" / "review.csv", index=False)
    result = audit(tmp_path, verified=tmp_path / "out" / "review.csv", review=6)
    assert (len(result.checked_rows), set(result.review["row"]) & set(review["row"].astype(int))) == (0, set())


def test_an_answer_that_a_spreadsheet_would_run_is_refused(tmp_path):
    reviewed(tmp_path).assign(verified=["=A1", *[""] * 5]).to_csv(tmp_path / "answers.csv", index=False)
    book = openpyxl.load_workbook(tmp_path / "out" / "review.xlsx")
    book["review"].cell(2, [cell.value for cell in book["review"][1]].index("verified") + 1, "=A1")
    book.save(tmp_path / "answers.xlsx")
    for name in ("answers.csv", "answers.xlsx"):
        with pytest.raises(truthgap.UserError, match="formula"):
            audit(tmp_path, verified=tmp_path / name)


def opened(browser, folder):
    page = browser.new_page()
    page.goto((folder / "out" / "review.html").as_uri())
    return page


def download(page, path):
    with page.expect_download() as started:
        page.keyboard.press("d")
    started.value.save_as(path)
    return path


def test_answers_that_missed_a_download_come_with_the_next(tmp_path, browser):
    asked = reviewed(tmp_path)["girth"].astype(float)
    page = opened(browser, tmp_path)
    page.keyboard.type("11")
    first = download(page, tmp_path / "first.csv")
    page.keyboard.type("2222")
    pd.read_csv(tmp_path / "t.csv")[::-1].to_csv(tmp_path / "t.csv", index=False)
    audit(tmp_path, verified=first, review=1)
    page.reload()
    result = audit(tmp_path, verified=download(page, tmp_path / "second.csv"))
    assert checked(result) == dict(zip(asked, ["ash"] * 2 + ["birch"] * 4, strict=True))


def test_one_action_on_the_page_answers_one_row_as_it_says(tmp_path, browser):
    review = reviewed(tmp_path, ["0", "1", "2", "pine"])
    page = opened(browser, tmp_path)
    page.on("dialog", lambda dialog: dialog.accept())
    page.locator("#choices button").nth(2).dblclick()
    assert page.inner_text("#title").startswith("2 of 6")
    page.keyboard.type("1/pin\n/N/A\nu")
    page.keyboard.type("/=1+1\n")
    page.keyboard.press("Escape")
    page.keyboard.type("0\n\n")
    assert "2 unsure" in page.inner_text("#count")
    result = audit(tmp_path, verified=download(page, tmp_path / "answers.csv"))
    assert checked(result) == dict(
        zip(review["girth"].astype(float)[[0, 1, 2, 5]], ["2", "1", "pin", "0"], strict=True)
    )


def answered(folder, table, answers):
    """Review all rows of the table, and give these `answers`, by row."""
    table.to_csv(folder / "t.csv", index=False)
    review = audit(folder, review=len(table)).review
    review.assign(verified=review["row"].map(answers)).to_csv(folder / "answers.csv", index=False)
    return audit(folder, verified=folder / "answers.csv")


def test_ids_that_count_the_rows_behind_a_prefix_may_be_dealt_anew(tmp_path):
    def numbered(table):
        return table.assign(id=[f"S{row + 1:03}" for row in range(len(table))])

    table = numbered(table_of(["ash"] * 4 + ["birch"]).assign(wet="no", high="no"))
    answered(tmp_path, table, {0: "birch"})
    numbered(table[::-1]).to_csv(tmp_path / "t.csv", index=False)
    assert checked(audit(tmp_path)) == {0.5: "birch"}
    numbered(table[1:]).to_csv(tmp_path / "t.csv", index=False)
    with refused("unplaced_answers"):
        audit(tmp_path)


def test_the_twin_of_a_deleted_row_does_not_get_its_answer(tmp_path):
    table = pd.concat([table_of(["ash", "birch"], 20)] * 2).assign(id=range(1, 41))
    answered(tmp_path, table, {0: "birch"})
    table[1:].to_csv(tmp_path / "t.csv", index=False)
    with refused("unplaced_answers"):
        audit(tmp_path)


def test_different_answers_on_two_copies_do_not_meet_on_the_one_that_is_left(tmp_path):
    table = pd.concat([table_of(["ash", "birch", "cedar"], 21)] * 2)
    answered(tmp_path, table, {0: "birch", 21: "cedar"})
    table[1:].to_csv(tmp_path / "t.csv", index=False)
    with refused("unplaced_answers"):
        audit(tmp_path)


@pytest.mark.parametrize("deleted", [[], ["row"]])
def test_a_review_that_was_sorted_without_its_keys_is_refused_with_a_remedy_that_works(tmp_path, deleted):
    table_of(["ash", "birch"]).drop(columns="soil").to_csv(tmp_path / "t.csv", index=False)
    review = audit(tmp_path, review=6).review.drop(columns=deleted)
    review = review[::-1].assign(row_key=review["row_key"].to_numpy(), verified=["birch", *[""] * 5])
    review.to_csv(tmp_path / "answers.csv", index=False)
    with refused("misplaced_key"):
        audit(tmp_path, verified=tmp_path / "answers.csv")
    review.drop(columns="row_key").to_csv(tmp_path / "answers.csv", index=False)
    assert checked(audit(tmp_path, verified=tmp_path / "answers.csv")) == {float(review["girth"].iloc[0]): "birch"}


@pytest.mark.parametrize("remark", ["okay", "(ok)", "Same", "unsur", "idk", "birch?"])
def test_a_remark_does_not_become_a_class(tmp_path, remark):
    reviewed(tmp_path).assign(verified=[remark, *["ok"] * 5]).to_csv(tmp_path / "answers.csv", index=False)
    with refused("not_a_class"):
        audit(tmp_path, verified=tmp_path / "answers.csv")


def test_an_edit_of_the_download_is_later_than_the_answer_on_the_page(tmp_path, browser):
    asked = reviewed(tmp_path)["girth"].astype(float)
    page = opened(browser, tmp_path)
    page.keyboard.type("1")
    path = download(page, tmp_path / "first.csv")
    pd.read_csv(path, dtype=str).replace({"verified": {"ash": "cedar"}}).to_csv(path, index=False)
    audit(tmp_path, verified=path)
    page.keyboard.type("2")
    result = audit(tmp_path, verified=download(page, tmp_path / "second.csv"))
    assert checked(result) == {asked[0]: "cedar", asked[1]: "birch"}


def test_a_class_can_be_typed_on_the_page_without_a_click(tmp_path, browser):
    asked = reviewed(tmp_path, ["0", "1", "2", "11", "12"])["girth"].astype(float)
    page = opened(browser, tmp_path)
    page.keyboard.type("11\n1\n")
    result = audit(tmp_path, verified=download(page, tmp_path / "answers.csv"))
    assert checked(result) == {asked[0]: "11", asked[1]: "1"}
