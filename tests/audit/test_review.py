"""The review loop, on simulated tables."""

import json
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import stats

import truthgap
from truthgap.base.errors import UserError
from truthgap.label_quality.base_models import ModelInputs
from truthgap.label_quality.likeness import order_by_likeness
from truthgap.label_quality.picking import choose_among_flagged, pick_rows
from truthgap.label_quality.review import UNCHECKED, learn
from truthgap.label_quality.scores import score_labels
from truthgap.stats.intervals import checked_rate

pytestmark = pytest.mark.usefixtures("quick_audits", "no_reports")
MARKUP = "</script><img src=x onerror=document.title='ran'>"


def audit(X, **options):
    return truthgap.audit(X, "kind", epochs=2, folds=2, **options)


@pytest.fixture
def trees(simulate, tmp_path):
    frame, true = simulate(90, noise=0.2)
    frame.insert(0, "id", [f"T-{n:03}" for n in range(90)])
    frame.to_csv(tmp_path / "trees.csv", index=False)
    return tmp_path / "trees.csv", frame, true


def test_with_one_term_the_interval_is_the_beta_binomial_one(monkeypatch):
    monkeypatch.setattr("truthgap.stats.intervals.DRAWS", 1000)
    wrong = np.r_[np.ones(60), np.zeros(140), np.full(1800, np.nan)]
    rate = checked_rate(np.full((2000, 1), 100.0), np.zeros(2000), wrong).rate
    expected = (60 + stats.betabinom(1800, 60, 140).ppf([0.025, 0.975])) / 2000
    assert (rate.value, rate.low, rate.high) == pytest.approx((0.3, *expected), abs=0.008)


def test_the_interval_covers_hidden_errors_and_is_narrower_than_a_random_samples():
    rng = np.random.default_rng(0)
    seen = np.arange(2000) % 2
    given = np.where(rng.random(2000) < 0.2, 1 - seen, seen)
    true = np.where((seen == given) & (rng.random(2000) < 0.05), 1 - seen, seen)
    predicted = (0.2 + 0.6 * seen + rng.normal(0, 0.01, 2000))[:, None] * [-1, 1] + [1, 0]
    blind, truth, rates = score_labels([predicted], given, np.arange(2000)), np.mean(given != true), []
    top = np.argsort(-blind.score)[:40]
    for _ in range(10):
        picks, verified = pick_rows(blind.score, np.ones(2000, dtype=bool), 200, top, rng), np.full(2000, UNCHECKED)
        verified[picks.rows] = true[picks.rows]
        assert set(picks.rows[~picks.at_random]) == set(top)
        rates.append(learn(blind, None, given, verified).rate)
    assert blind.disputed_rate < truth - 0.03
    assert sum(rate.low <= truth <= rate.high for rate in rates) >= 9
    assert np.mean([rate.high - rate.low for rate in rates]) < 2 * 1.96 * np.sqrt(truth * (1 - truth) / 200 * 0.9)


def test_the_random_rows_of_a_review_come_from_every_region_and_from_rows_that_look_right():
    rng = np.random.default_rng(0)
    region, score = rng.permutation(400) % 10, np.zeros(400)
    inputs = ModelInputs((3 * np.eye(10)[region] + rng.normal(0, 0.1, (400, 10))).astype(np.float32), region, region)
    likeness, every = partial(order_by_likeness, inputs, region % 2), np.ones(400, dtype=bool)
    none = np.arange(0)
    assert np.bincount(region[pick_rows(score, every, 20, none, rng, likeness).rows]).tolist() == [2] * 10
    score[:200] = 0.5
    assert np.sum(pick_rows(score, every, 50, none, rng, likeness).rows >= 200) == 20
    assert len(set(pick_rows(score, every, 390, np.arange(10), rng, likeness).rows)) == 390


def test_of_too_many_flagged_rows_it_takes_the_highest_and_then_one_of_each_kind_that_is_not_known():
    kind, score = np.arange(300) % 6, np.linspace(0.9, 0.4, 300)
    score[kind == 0] += 0.09  # so the highest scores are all of one kind
    is_known, true = (kind == 1) & (np.arange(300) < 60), np.full((300, 2), 0.5)

    def kernel(rows, others):
        return (kind[rows, None] == kind[others]).astype(np.float32)

    rows = choose_among_flagged(score, ~is_known, is_known, 6, kernel, true, np.random.default_rng(0))
    assert (rows[:2].tolist(), sorted(kind[rows[2:]])) == ([0, 6], [2, 3, 4, 5])


def test_a_review_for_errors_takes_the_flagged_rows_and_gives_no_rate(simulate):
    frame, true = simulate(300, noise=0.1)
    mixed, first = audit(frame, review=35), audit(frame, review=35, review_for="errors")
    n_waiting = len(set(mixed.suspects.query("flagged")["row"]) - set(mixed.review["row"]))
    assert (mixed.values["n_review_at_random"], f"leaves {n_waiting} flagged rows" in repr(mixed)) == (14, True)
    assert set(np.flatnonzero(frame["kind"] != true)) < set(first.review["row"])
    result = audit(frame, verified=pd.Series(true).where(frame.index.isin(first.review.index)))
    assert (result.values["n_verified_wrong"], result.estimated_noise_rate, result.reliable) == (30, None, False)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(("aim", "gives_a_rate"), [("errors", False), ("both", True)])
def test_checks_that_were_all_aimed_give_no_rate_even_if_they_come_to_look_spread(
    simulate, tmp_path, monkeypatch, aim, gives_a_rate
):
    monkeypatch.setattr("truthgap.label_quality.review._is_spread", lambda *_: True)
    frame, true = simulate(200, noise=0.1)
    review = audit(frame, review=60, review_for=aim, out=tmp_path).review
    review.assign(verified=true[review["row"]]).to_csv(tmp_path / "review.csv", index=False)
    assert (audit(frame, out=tmp_path).estimated_noise_rate is not None) == gives_a_rate


def test_checks_teach_it_the_errors_that_follow_the_columns(simulate):
    frame, true = simulate(300)
    frame["kind"] = np.where(true == "cedar", "ash", true)
    frame.loc[2:60:3, "length"] += 20  # some cedars are labelled so, far from the others
    frame.loc[2:60:3, "kind"] = "cedar"
    wrong, asked = frame["kind"] != true, audit(frame, review=80).review.index
    result = audit(frame, verified=pd.Series(true).where(frame.index.isin(asked)))
    low, high = result.noise_rate_interval
    assert low < wrong.mean() < high
    others = result.unchecked
    assert (others["flagged"] == wrong[others.index]).mean() > 0.9
    assert others.loc[others["flagged"], "suggested_label"].mode().tolist() == ["cedar"]


def test_filling_a_column_and_running_the_command_again(truthgap_cli, trees, tmp_path):
    path, frame, true = trees
    frame["checked"] = None
    command = ("audit", path, "--label", "kind", "--out", tmp_path / "out", "--verified", "checked", "--review", 20)
    for n_checked in (0, 20):
        frame.to_csv(path, index=False)
        before = path.read_bytes()
        values = json.loads(truthgap_cli(*command, "--epochs", 2, "--folds", 2, "--json")[1])
        asked = pd.read_csv(tmp_path / "out" / "review.csv")["row"]
        assert (values["n_verified"], len(asked), path.read_bytes()) == (n_checked, 20, before)
        assert frame.loc[asked, "checked"].isna().all()
        expected = frame["checked"].fillna(frame["kind"])
        frame.loc[asked, "checked"] = true[asked]
    assert values["estimated_noise_rate_low"] < 0.2 < values["estimated_noise_rate_high"]
    assert pd.read_csv(tmp_path / "out" / "corrected.csv")["kind"].tolist() == expected.tolist()
    assert (
        pd.read_csv(tmp_path / "out" / "changes.csv")["id"].tolist() == frame["id"][expected != frame["kind"]].tolist()
    )


def test_a_workbook_filled_in_where_it_lies_is_kept_and_rounds_add_up(trees, tmp_path):
    path, frame, true = trees
    out = tmp_path / "out"
    audit(path, review=10, out=out)
    for n_checked in (10, 20):
        book = openpyxl.load_workbook(out / "review.xlsx")
        header, *rows = book["review"].iter_rows()
        (offer,) = book["review"].data_validations.dataValidation
        offered = [cell.value for (cell,) in book["classes"][offer.formula1.removeprefix("classes!")]]
        assert offered == ["ok", *sorted(set(true)), "unsure"]
        assert not offer.showErrorMessage
        for row in rows:
            label = true[row[0].value]
            answer = "OK" if label == frame["kind"][row[0].value] else f"{label.upper()} "
            row[[cell.value for cell in header].index("verified")].value = answer
        book.save(out / "review.xlsx")
        result = audit(path, review=10, verified=out / "review.xlsx" if n_checked == 10 else None, out=out)
        assert len(result.checked_rows) == n_checked
    assert result.corrected["kind"][result.checked_rows].tolist() == true[result.checked_rows].tolist()
    assert sorted(file.name for file in (out / "checked").iterdir()) == [
        "1-review.xlsx",
        "2-review.xlsx",
        "answers.json",
    ]

    frame[::-1].to_csv(path, index=False)
    reversed_rows = audit(path, verified=out / "checked" / "1-review.xlsx").checked_rows
    assert len(reversed_rows) == 10
    assert set(89 - reversed_rows) < set(result.checked_rows)


def test_a_review_by_keyboard_outlasts_a_reload_and_is_read_back(trees, tmp_path, browser):
    path, frame, _ = trees
    frame.assign(remark=MARKUP).replace({"cedar": "=cedar"}).to_csv(path, index=False)
    asked = audit(path, review=4, out=tmp_path / "out").review
    page = browser.new_page()
    page.goto((tmp_path / "out" / "review.html").as_uri())
    assert MARKUP in page.inner_text("#cells")
    assert asked["id"].iloc[0] in page.inner_text("#title")
    page.keyboard.press("Enter")
    page.keyboard.press("1")
    page.reload()
    assert page.inner_text("#count").startswith("2 of 4 checked")
    page.keyboard.press("ArrowRight")
    page.keyboard.type("/Birch\n")
    with page.expect_download() as download:
        page.keyboard.press("d")
    download.value.save_as(tmp_path / "verified.csv")

    result = audit(path, verified=tmp_path / "verified.csv")
    rows = asked["row"].iloc[[0, 1, 3]]
    assert sorted(result.checked_rows) == sorted(rows)
    assert result.corrected["kind"][rows].tolist() == [asked["given_label"].iloc[0], "=cedar", "birch"]


@pytest.mark.parametrize("typed", ["yes", "brich", "1"])
def test_an_answer_that_may_be_a_slip_is_refused(trees, typed):
    frame = trees[1].assign(checked=["ok", typed, *[None] * 88])
    with pytest.raises(UserError, match=f'"{typed}" is not a class'):
        audit(frame, verified="checked")


def test_corrections_alone_give_no_interval(trees):
    _, frame, true = trees
    result = audit(frame, verified=np.where(frame["kind"] != true, true, None))
    assert result.noise_rate_interval is None
    assert result.corrected["kind"].tolist() == true.tolist()
