import numpy as np
import pytest
from refusals import refused

from truthgap.analyses.changepoint.data import read_sessions
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.changepoint.tasks import apparent_learning_rate
from truthgap.base.errors import UserError


@pytest.fixture
def read(tmp_path):
    def save_and_read(frame, settings=None, **csv):
        frame.to_csv(tmp_path / "mine.csv", index=False, **csv)
        played, trials = read_sessions(tmp_path / "mine.csv", Settings().changed(settings or {}))
        return played, trials.notes

    return save_and_read


def assert_holds(tasks, frame):
    assert [sessions.task.name for sessions in tasks] == list(frame.task.unique())
    for sessions in tasks:
        rows = frame[frame.task == sessions.task.name]
        assert [sessions.subjects[person] for person in sessions.person] == ["ann", "ann", "bob", "bob"]
        for column in ("outcome", "estimate", "hidden", "change"):
            assert np.allclose(getattr(sessions, column), rows[column].to_numpy().reshape(4, 30))


def with_cell(frame, row, column, value):
    changed = frame.astype({column: object})
    changed.loc[row, column] = value
    return changed


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda f: f,
        lambda f: f.sample(frac=1, random_state=0),
        lambda f: f.drop(columns="change"),
        lambda f: f.drop(columns="trial"),
        lambda f: f.rename(columns=str.upper),
        lambda f: f.rename(columns={"session": "session_idx", "trial": "outcome_idx", "hidden": "hidden_parameter"}),
        lambda f: f.assign(trial=np.arange(len(f))),
        lambda f: f.assign(session=f.session.map({1: "run 9", 2: "run 10"}))[::-1],
        lambda f: f.assign(session=f.session.map({1: "morning", 2: "evening"})),
        lambda f: f.assign(change=f.change.map({True: "1", False: ""})),
        lambda f: f.assign(task=f.task.map({"magnitude": "ada-pos", "probability": "ada-prob"})),
        lambda f: f.assign(task=f.task.map({"magnitude": "helicopter", "probability": "urn"})),
    ],
)
def test_other_layouts_give_the_same_sessions(read, frame, rewrite):
    assert_holds(read(rewrite(frame))[0], frame)


def test_semicolons_and_decimal_commas_give_the_same_sessions(read, frame):
    assert_holds(read(frame, sep=";", decimal=",")[0], frame)


@pytest.mark.parametrize("task", ["magnitude", "probability"])
def test_without_a_task_column_the_outcomes_decide(read, frame, task):
    tasks, notes = read(frame[frame.task == task].drop(columns="task"))
    assert_holds(tasks, frame[frame.task == task])
    assert f"Going by its outcomes, read the table as the {task} task." in notes


def test_percentages_are_rescaled_but_a_column_within_one_is_not(read, frame):
    wheel = frame[frame.task == "probability"]
    tasks, notes = read(wheel.assign(estimate=100 * wheel.estimate), {"scale": {"probability": (0, 100)}})
    assert_holds(tasks, wheel)
    assert "not rescaled" in notes[0]


def test_no_rate_spans_a_missing_estimate_or_a_skipped_row(read, frame):
    (sessions, _), notes = read(with_cell(frame, 5, "estimate", "n/a").drop(index=[10, 30]))
    rates = apparent_learning_rate(sessions.estimate, sessions.outcome)[:2].ravel()
    assert list(np.flatnonzero(np.isnan(rates))) == [5, 6, 10, 11, 30, 31]
    assert rates[~np.isnan(rates)] == pytest.approx(0.2)
    assert "Missing estimates: 1" in notes[0]
    assert "skips 2 observations" in notes[1]


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda f: f.rename(columns={"estimate": "estimat"}), 'Did you mean "estimat".*`estimate`'),
        (lambda f: f.drop(columns="session"), "line 32.*twice.*`session`"),
        (lambda f: f.assign(estimate=f.estimate * 100), "line 2.*outside 0 to 1.*`scale`"),
        (lambda f: f.assign(change=np.roll(f.change, -1)), "marks no change"),
        (lambda f: f[120:].assign(hidden=1 - f.hidden), "other way"),
        (lambda f: f.assign(trial=f.trial * 10), "skips most numbers"),
        (lambda f: f.assign(estimate=np.nan), "is empty"),
        (lambda f: with_cell(f, 130, "outcome", 2), "line 132.*no outcome of the probability task"),
        (lambda f: with_cell(f, 130, "outcome", 2)[120:].drop(columns="task"), "no outcome of the probability task"),
        (lambda f: with_cell(f, 3, "hidden", ""), 'line 5, column "hidden".*missing'),
        (lambda f: with_cell(f, 3, "subject", ""), 'line 5, column "subject".*missing'),
        (lambda f: with_cell(f, 3, "trial", 3.5), "line 5.*not a trial's number"),
        (lambda f: with_cell(f, 3, "change", "maybe"), '"maybe" is neither true nor false'),
        (lambda f: with_cell(f, 3, "estimate", "0.4o1"), "line 5.*not a number"),
    ],
)
def test_a_fault_is_refused_with_its_place_and_remedy(read, frame, rewrite, message):
    with pytest.raises(UserError, match=message):
        read(rewrite(frame))


@pytest.mark.parametrize(
    ("rewrite", "note"),
    [
        (lambda f: f.assign(hidden=f.hidden + 1e-4 * f.trial), "marks no change"),
        (lambda f: f[:120].assign(outcome=f.hidden + 3 * (f.outcome - f.hidden)), "Outcomes scatter by"),
        (lambda f: with_cell(f, 29, "subject", "anm"), "far shorter than the others: anm"),
    ],
)
def test_data_that_the_observer_does_not_fit_is_noted(read, frame, rewrite, note):
    assert read(frame)[1] == []
    assert any(note in text for text in read(rewrite(frame))[1])


def test_a_folder_is_read_whole_and_a_copy_in_it_is_refused(tmp_path, frame):
    frame.to_csv(tmp_path / "one.csv", index=False)
    assert_holds(read_sessions(tmp_path, Settings())[0], frame)
    frame.to_csv(tmp_path / "two.csv", index=False)
    with refused("repeated_file"):
        read_sessions(tmp_path, Settings())
