"""The audit says only what it knows. All tables are simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from refusals import noted
from tickets import tickets

import truthgap
from truthgap.audit.data import read_audit_data
from truthgap.audit.disagreement import find_disagreement
from truthgap.audit.inputs import gather
from truthgap.audit.model import on_new_rows
from truthgap.audit.settings import AuditSettings
from truthgap.label_quality.scores import find_copies, flags, score_labels
from truthgap.stats import Interval

pytestmark = pytest.mark.usefixtures("quick_audits")


def audit(X, y="kind", **options):
    return truthgap.audit(X, y, **{"epochs": 2, "folds": 2, **options})


def test_without_signal_nothing_is_flagged_even_if_every_row_is_listed_twice(tmp_path, no_figures):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"region": rng.choice(list("NESW"), 300), "age": rng.integers(18, 80, 300)})
    frame["kind"] = np.where(rng.random(300) < 0.15, "yes", "no")
    once, twice = audit(frame, out=tmp_path), audit(pd.concat([frame, frame]))
    for result in (once, twice):
        assert (result.n_flagged, result.reliable, result.has_signal) == (0, False, False)
        assert (result.suspects["suggested_label"] == result.suspects["given_label"]).all()
    assert once.duplicates.empty  # chance explains the equal rows
    page = (tmp_path / "audit.html").read_text()
    assert "Start at the top" not in page
    assert "most doubtful" not in page
    assert set(once.review["picked"]) == {"at random"}
    assert 'href="suspects.csv"' in page


def test_a_count_that_is_hard_to_predict_is_not_called_wrong():
    rng = np.random.default_rng(0)
    size = rng.normal(size=(600, 3))
    rings = (2 * size[:, 0] + rng.normal(0, 1.6, 600)).round().clip(-4, 4).astype(int)
    result = audit(size, rings)
    assert result.agreement < 0.35
    assert result.n_flagged < 30


def test_there_is_no_noise_rate_until_rows_are_checked_and_a_first_audit_picks_some(simulate, tmp_path, no_figures):
    frame, true = simulate()
    result = audit(frame.assign(kind=np.where(true == "cedar", "ash", true)), out=tmp_path)  # a third is wrong
    values = result.values
    assert (values["estimated_noise_rate"], values["reliable"], values["n_review"]) == (None, False, 75)
    assert values["disputed_rate"] < 0.02
    assert result.classes["estimated_noise_rate"].isna().all()
    assert len(pd.read_csv(tmp_path / "review.csv")) == 75


def test_an_annotator_is_not_learnt_from_and_is_named_with_the_classes_swapped(simulate):
    frame, true = simulate(240)
    who = np.arange(240) // 3 % 4
    swapped = pd.Series(true).replace({"ash": "birch", "birch": "ash"})
    frame = frame.assign(labelled_by=who, lead_time=who + 0.5, kind=np.where(who == 3, swapped, true))
    result = audit(frame)
    assert result.columns.query("use == 'number'")["column"].tolist() == ["length", "width"]
    assert (result.suspects.sort_index()["flagged"] != (frame["kind"] != true)).sum() <= 1
    assert noted(result.warnings, "annotator_differs") == [{"column": "labelled_by", "annotator": "3"}]
    assert "swaps" in result.warnings[0]
    assert result.by_annotator["n_disagreeing"].tolist() == pytest.approx([40, 0, 0, 0], abs=1)


def test_a_change_in_time_is_dated_and_the_time_can_be_put_back(simulate):
    frame, true = simulate(180)
    days = pd.Series(pd.date_range("2025-01-02", periods=180))
    frame = frame.assign(day=days, kind=np.where((days >= "2025-05-01") & (true == "cedar"), "ash", true))
    result = audit(frame)
    assert noted(result.warnings, "labels_drift") == [{"column": "day", "when": "2025-04-30"}]
    assert "2025-04-29 to 2025-05-01" in result.warnings[0]  # the last cedar before was on 28 April
    assert result.by_period.query("n_disagreeing > 1")["period"].tolist() == ["2025-05", "2025-06"]
    assert audit(frame, types={"day": "date"}).columns.set_index("column")["use"]["day"] == "date"


def test_where_most_labels_came_after_a_bad_change_only_checks_say_which_side_is_wrong(simulate):
    frame, true = simulate(300)
    frame = frame.assign(batch=range(300), kind=np.where((frame.index >= 75) & (true == "cedar"), "ash", true))
    assert "Only checked rows can tell" in audit(frame, time="batch").warnings[0]
    result = audit(frame, time="batch", verified=pd.Series(true).where(frame.index % 4 == 0))
    assert 'The later labelling gives "ash" for "cedar"' in result.warnings[0]
    rates = result.by_period["estimated_noise_rate"]
    assert [rates[:5].mean(), rates[7:].mean()] == pytest.approx([0, 1 / 3], abs=0.07)


DAYS = pd.Series(pd.date_range("2025-01-01", periods=210))


@pytest.mark.parametrize(
    ("name", "values", "time", "ends"),
    [
        ("date", DAYS.dt.strftime("%Y%m%d").astype(int), None, ["2025-01", "2025-07"]),
        ("ts", pd.Series(1735732800 + 86400 * np.arange(210)).mask(DAYS.index < 5, 0), None, ["2025-01", "2025-07"]),
        ("SubmitTime", DAYS.dt.strftime("%a %b %d 16:58:06 PST %Y"), None, ["2025-01", "2025-07"]),
        ("wave", DAYS.dt.strftime("%b %Y"), "wave", ["2025-01", "2025-07"]),
        ("wave", DAYS.dt.strftime("%B"), "wave", ["January", "July"]),
        ("wave", "week " + (DAYS.index // 14).astype(str), "wave", ["week 0", "week 14"]),
        ("wave", np.repeat(["pilot", "main", "extra"], 70), "wave", None),
    ],
)
def test_times_are_put_in_their_own_order_or_in_none(simulate, name, values, time, ends):
    frame, settings = simulate(210)[0].assign(**{name: values}), AuditSettings(time=time)
    data = read_audit_data(gather(frame, "kind", None, settings), settings, None)
    (source,) = data.provenance
    assert (None if noted(data.notes, "unordered_time") else [source.names[0], source.names[-1]]) == ends


def test_unsure_answers_widen_the_rates_interval_to_what_they_may_hide(simulate):
    frame, true = simulate(300)
    frame["kind"] = np.where(true == "cedar", "ash", true)
    answers = pd.Series(true).replace("cedar", "unsure").where(frame.index < 90)
    result = audit(frame, verified=answers)
    assert result.noise_rate_interval[0] < 0.01 < 0.25 < result.noise_rate_interval[1]
    assert not result.reliable


@pytest.mark.parametrize(("n_found", "has_signal"), [(12, True), (0, False)])
def test_a_rare_class_that_the_columns_find_is_a_signal_though_most_of_its_labels_are_noise(n_found, has_signal):
    rng, given = np.random.default_rng(0), (np.arange(1200) < 60) * 1
    chance = rng.uniform(0.02, 0.08, 1200) + 0.3 * (np.arange(1200) < n_found)
    assert score_labels([np.c_[1 - chance, chance]], given, np.arange(1200)).has_signal == has_signal


def test_a_change_that_shows_in_few_rows_is_dated_neither_late_nor_early(simulate):
    frame = simulate(600)[0].assign(timestamp=range(600))
    data = read_audit_data(gather(frame, "kind", None, settings := AuditSettings()), settings, None)
    rng, believed, delays = np.random.default_rng(0), data.labels.given, []
    for _ in range(20):
        is_changed = (frame.index >= 300) & (believed == 2) & (rng.random(600) < 0.4)
        labels = replace(data.labels, given=np.where(is_changed, 0, believed))
        (found,) = noted(find_disagreement(data.provenance, labels, believed).warnings, "labels_drift")
        delays.append(int(found["when"]) - 300)
    assert abs(np.mean(delays)) < 3  # the first changed row comes 6.5 late


@pytest.mark.parametrize(
    ("name", "first", "months"),
    [
        ("Entry date", 45658, ["2025-01", "2025-07"]),
        ("labelled_on", 45658.5, ["2025-01", "2025-07"]),
        ("candidate", 45658, None),
        ("days_to_date", 0, None),
        ("birthDate", 30000, None),
    ],
)
def test_a_spreadsheets_serial_days_are_times_where_the_name_says_so(simulate, name, first, months):
    frame, settings = simulate(210)[0].assign(**{name: first + np.arange(210)}), AuditSettings()
    sources = read_audit_data(gather(frame, "kind", None, settings), settings, None).provenance
    assert [[each.names[0], each.names[-1]] for each in sources] == ([months] if months else [])


def test_annotators_and_periods_that_err_alike_are_not_named(simulate):
    frame, rng = simulate(240, noise=0.2)[0], np.random.default_rng(1)
    result = audit(
        frame.assign(who=rng.integers(8, size=240), batch=np.arange(240) // 9), annotator="who", time="batch"
    )
    assert (result.warnings, len(result.by_annotator), result.by_period["n_rows"].sum()) == ([], 8, 240)


def test_a_whole_class_is_flagged_only_once_a_person_was_asked():
    given = np.repeat([0, 1], [90, 10])
    true = np.tile([0.9, 0.1], (100, 1))
    flagged, suggested, spared = flags(true, given)
    assert (flagged.sum(), spared.tolist(), suggested.tolist()) == (0, [1], given.tolist())
    assert flags(true, given, asked=np.array([False, True]))[0].sum() == 10


@pytest.mark.parametrize("columns", [["note"], ["note", "opened", "amount", "channel"]])
def test_copies_of_a_row_do_not_vouch_for_each_other(columns):
    frame, topic = tickets(150)
    frame = frame[columns].assign(kind=np.where(np.arange(150) % 5 == 4, 1 - topic, topic))
    result = audit(pd.concat([frame, frame]))
    assert result.disputed_rate == pytest.approx(0.2, abs=0.04)
    assert len(result.duplicates) >= 296  # one text is missing


def test_many_rows_with_common_values_are_not_copies():
    levels = np.random.default_rng(0).integers(3, size=(200, 2))
    assert len(set(find_copies(levels))) == 200
    assert len(set(find_copies(np.tile(np.random.default_rng(0).random((20, 4)), (10, 1))))) == 20


def test_columns_that_give_the_label_away_together_are_named(simulate):
    frame, true = simulate(300)
    rng = np.random.default_rng(0)
    votes = np.where(rng.random((3, 300)) < 0.3, rng.permutation(true), true)
    frame = frame.assign(a=votes[0], b=votes[1], c=votes[2], kind=votes[rng.integers(3, size=300), np.arange(300)])
    result = audit(frame)
    assert noted(result.warnings, "leakage") == [{"columns": ["a", "b", "c"], "left_out": True}]

    first, second = rng.integers(3, size=(2, 300))
    coded = frame[["length"]].assign(first=first, second=second, kind=(first + second) % 3)
    assert any("away together" in warning for warning in audit(coded).warnings)


def test_its_own_output_is_not_learnt_from(simulate):
    first = audit(simulate(noise=0.2)[0])
    again = audit(first.suspects.sort_values("row"))
    assert again.columns.query("use == 'number'")["column"].tolist() == ["length", "width"]
    assert again.suspects["score"].tolist() == first.suspects["score"].tolist()


@pytest.fixture
def survey(simulate, tmp_path, no_figures):
    """A title, a blank row and a header, then ten trees and an empty row at a time. The id comes last."""
    frame, _ = simulate(120)
    frame["id"] = 20240000 + 7 * np.arange(120)
    frame.loc[[30, 62], "kind"] = ["birch", "cedra"]
    frame.loc[90, "width"] = -400
    frame.loc[101, ["length", "width", "kind"]] = frame.loc[100, ["length", "width", "kind"]]
    folder = tmp_path
    with pd.ExcelWriter(folder / "trees.xlsx", engine="openpyxl") as book:
        pd.DataFrame([["Survey"]]).to_excel(book, index=False, header=False)
        frame.head(0).to_excel(book, index=False, startrow=2)
        for part in range(12):
            frame[10 * part : 10 * part + 10].to_excel(book, index=False, header=False, startrow=3 + 11 * part)
    return audit(folder / "trees.xlsx", out=folder / "audit"), folder / "audit"


def test_rows_are_named_by_the_files_row_and_id_and_odd_ones_have_their_own_lists(survey):
    result, folder = survey
    flagged = pd.read_csv(folder / "suspects.csv", dtype=str).set_index("row").loc[["30", "62"]]
    assert flagged[["file_row", "id", "flagged"]].to_numpy().tolist() == [
        ["37", "20240210", "True"],
        ["72", "20240434", "True"],
    ]
    assert result.names.name(30) == "row 37 of the file (id 20240210)"
    assert ">20240210<" in (folder / "audit.html").read_text()

    lists = {name: pd.read_csv(folder / f"{name}.csv") for name in ("misspellings", "duplicates", "outliers")}
    assert lists["misspellings"][["row", "suggested_label"]].to_numpy().tolist() == [[62, "cedar"]]
    assert lists["duplicates"]["row"].tolist() == [100, 101]
    assert lists["outliers"][["row", "column", "value"]].to_numpy().tolist() == [[90, "width", -400]]


def test_a_corrected_copy_has_the_errors_that_were_not_checked(simulate, tmp_path, no_figures):
    frame, true = simulate(180, noise=0.3)
    frame["queue"] = frame["kind"].map({"ash": "Q7", "birch": "Q2", "cedar": "Q9"})
    frame["checked"] = pd.Series(true).where(frame.index < 90)
    first = audit(frame, verified="checked", out=tmp_path)
    second = audit(first.corrected, out=tmp_path)
    left = (first.corrected["kind"] != true).mean()
    assert left > 0.1
    assert second.noise_rate_interval[0] <= left <= second.noise_rate_interval[1]
    assert (second.estimated_noise_rate, second.disputed_rate) == pytest.approx((left, left), abs=0.02)
    assert noted(second.warnings, "leakage") == [{"columns": ["queue"], "left_out": True}]


def columns_in_use(frame, **settings):
    settings = AuditSettings(**settings)
    data = read_audit_data(gather(frame, "kind", None, settings), settings, None)
    return list(data.features.spans), [note.code for note in data.warnings]


@pytest.mark.parametrize("codes", [["Q7", "Q2", "Q9"], [7.5, 2, 40]])
@pytest.mark.parametrize("edit", ["overwritten", "new values", "partly corrected"])
def test_an_edited_code_of_the_label_is_left_out_before_any_check_unless_asked_for(simulate, codes, edit):
    frame, true = simulate(240, noise=0.15)
    by_kind = dict(zip(["ash", "birch", "cedar"], codes, strict=True))
    edits = {
        "overwritten": (24, codes[0]),
        "new values": (20, pd.Series([codes[0] * n for n in range(2, 242)])),
        "partly corrected": (80, pd.Series(true).map(by_kind)),
    }
    n_edited, values = edits[edit]
    frame["queue"] = frame["kind"].map(by_kind).mask(frame.index < n_edited, values)
    assert columns_in_use(frame) == (["length", "width"], ["leakage"])
    assert "queue" in columns_in_use(frame, types={"queue": "nominal"})[0]


@pytest.mark.parametrize("form", ["dummies", "with gaps", "in a text", "its family"])
def test_what_was_made_from_the_label_is_left_out(simulate, form):
    frame = simulate(240, noise=0.15)[0]
    kind = frame["kind"]
    made = {
        "dummies": pd.get_dummies(kind, prefix="is"),
        "with gaps": {"code": kind.map({"ash": "Q", "birch": "P", "cedar": "U"}).mask(frame.index % 10 < 4)},
        "in a text": {"note": [f"Filed as {name} in ticket {row}" for row, name in kind.items()]},
        "its family": {"family": np.where(kind == "cedar", "conifer", "broadleaf")},
    }
    assert columns_in_use(frame.assign(**made[form])) == (["length", "width"], ["leakage"])


def test_a_feature_that_right_labels_decide_is_learnt_from(simulate):
    frame = simulate(240)[0]
    assert "needles" in columns_in_use(frame.assign(needles=frame["kind"] == "cedar"))[0]


@pytest.mark.parametrize("blur", [0, 4])
def test_a_good_feature_that_tells_nearly_every_label_is_learnt_from(simulate, blur):
    frame, true = simulate(240, noise=0.08)
    frame[["length", "width"]] += np.random.default_rng(0).normal(0, blur, (240, 2))
    frame["leaf"] = pd.Series(true).map({"ash": "pinnate", "birch": "toothed", "cedar": "needle"})
    assert columns_in_use(frame) == (["length", "width", "leaf"], ["near_leakage"])


def test_checks_bring_back_a_good_feature_that_was_taken_for_a_code(simulate):
    frame, true = simulate(480, noise=0.02)
    frame["leaf"] = pd.Series(true).map({"ash": "a", "birch": "b", "cedar": "c"}).mask(frame.index < 60, "a")
    assert "leaf" not in columns_in_use(frame)[0]
    assert "leaf" in columns_in_use(frame.assign(checked=true), verified="checked")[0]


def test_a_models_accuracy_is_no_surer_than_a_test_on_all_rows_of_the_table():
    widened = on_new_rows(Interval(0.7, 0.7, 0.7), 400)
    assert (widened.high - widened.low) / 2 == pytest.approx(1.96 * np.sqrt(0.7 * 0.3 / 400), rel=0.02)
