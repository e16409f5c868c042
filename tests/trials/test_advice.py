"""The flags that a message offers are taken from its own words, and give the trials that were saved."""

import pandas as pd
import pytest
from advice import advised
from refusals import refused

from truthgap.analyses.reversal.settings import Settings
from truthgap.base.errors import UserError
from truthgap.base.settings import from_keywords

# Each case makes the six clean runs of 80 trials the sessions of some people, and joins none to another.


def files(frame, name, without=(), **columns):
    """A file for each run. `name` and `columns` are functions of the run's number."""
    return {
        name(n): own.assign(**{key: value(n) for key, value in columns.items()}).drop(columns=list(without))
        for n, (_, own) in enumerate(frame.groupby("subject"))
    }


def runs_of_one_session(frame, without=()):
    columns = {"subject": lambda n: n // 3, "session": lambda n: 1}
    return files(frame, lambda n: f"s{n // 3}_part{n % 3}.csv", without, **columns)


def days_within_visits(frame):
    run = frame.index // 80
    return frame.assign(subject=run // 4, visit=run // 2 % 2, day=run % 2).drop(columns="trial")


def phases_within_files(frame):
    frame = frame.assign(subject=0, phase=frame.index // 80 % 3).drop(columns="trial")
    return {"monday.csv": frame[:240], "friday.csv": frame[240:]}


def in_folders(frame):
    return files(frame, lambda n: f"{'ab'[n % 2]}/{n // 2}.csv", subject=lambda n: n // 2)


def namesakes(frame):
    return files(frame, lambda n: f"{('ann', 'bo')[n // 3]}/{'xyz'[n % 3]}.csv", ["subject"])


def two_tasks(frame):
    return files(frame, lambda n: f"sub-{n // 2}_task-{'ab'[n % 2]}_beh.tsv", ["subject"])


def with_a_pilot_file(frame):
    return files(frame, lambda n: f"p{n}.csv") | {"p9.csv": frame[:30].assign(subject="p9").drop(columns="best")}


def with_unnumbered_rows(frame):
    return pd.concat([frame, frame[:5].assign(trial=None)])


def with_a_practice_file(frame):
    return {"main.csv": frame, "practice_1.csv": frame[:9].assign(trial=range(91, 100))}


CASES = [
    (runs_of_one_session, {}, "session", 2, 6),
    (runs_of_one_session, {"file_order": True}, "session", 2, 6),
    (lambda frame: runs_of_one_session(frame, ["trial"]), {}, "session", 2, 6),
    (lambda frame: frame.assign(trial=frame.trial % 20), {}, "file_order", 6, 6),
    (days_within_visits, {}, "session", 2, 6),
    (days_within_visits, {}, "condition", 2, 6),
    (phases_within_files, {}, "session", 1, 6),
    (in_folders, {}, "subject", 6, 6),
    (in_folders, {}, "condition", 3, 6),
    (in_folders, {}, "session", 3, 6),
    (namesakes, {}, "subject", 2, 6),
    (two_tasks, {}, "keep", 3, 3),
    (two_tasks, {}, "condition", 3, 6),
    (with_a_pilot_file, {}, "drop", 6, 6),
    (with_unnumbered_rows, {}, "drop", 6, 6),
    (with_a_practice_file, {}, "drop", 6, 6),
]


@pytest.mark.parametrize(("rewrite", "given", "flag", "n_people", "n_runs"), CASES)
def test_following_the_advice_gives_each_run_whole(read, clean, rewrite, given, flag, n_people, n_runs):
    with pytest.raises(UserError) as raised:
        read(rewrite(clean), **given)
    people = read(rewrite(clean), **from_keywords(Settings, given | advised(raised.value, flag))).people
    runs = {tuple(person.reward[session]) for person in people for session in person.sessions}
    assert (len(people), len(runs)) == (n_people, n_runs)
    assert runs <= {tuple(own) for _, own in clean.groupby("subject").reward}
    assert sum(len(person.reversals) for person in people) == 3 * n_runs


def test_file_order_is_not_offered_where_it_would_join_files(read, clean):
    with refused("repeated_trial") as raised:
        read(runs_of_one_session(clean))
    assert "file_order" not in str(raised.value)


def test_a_backup_of_the_first_people_is_refused_even_if_the_design_is_accepted(read, clean):
    with refused("repeated_file"):
        read({"all.csv": clean, "backup.csv": clean[:160]}, accept_design=True)
