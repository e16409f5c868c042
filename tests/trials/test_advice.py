"""The flags that a message offers are taken from its own words, and give the trials that were saved."""

import numpy as np
import pandas as pd
import pytest
from advice import follow
from refusals import refused

from truthgap.analyses.reversal.analysis import analyze
from truthgap.analyses.reversal.data import design, read_sources
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.study import Request
from truthgap.analyses.trials.comparisons import compare
from truthgap.analyses.trials.settings import PeopleSettings
from truthgap.base.settings import from_keywords
from truthgap.datasets.access import data_access
from truthgap.tables import Table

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


def hits(frame):
    return (frame.choice == frame.best).astype(int)


def coin(frame):
    return np.random.default_rng(0).integers(2, size=len(frame))


def renamed(**names):
    return lambda frame: frame.rename(columns=names)


def with_rows(frame, **columns):
    """Five more rows after the first person's last."""
    return pd.concat([frame, frame[:5].assign(trial=range(81, 86)).assign(**columns)], ignore_index=True)


def two_runs(column):
    return lambda frame: frame.assign(subject=frame.index // 160, **{column: frame.index // 80 % 2})


def unnumbered(column):
    return lambda frame: two_runs(column)(frame).drop(columns="trial")


def by_accuracy(frame, without="best"):
    return frame.assign(accuracy=hits(frame)).drop(columns=without)


def on_sides(frame):
    return frame.assign(picture=frame.choice, choice=np.array(["left", "right"])[frame.choice ^ coin(frame)])


def sides_swap(frame):
    return on_sides(frame).assign(correct=hits(frame), good=frame.best).drop(columns=["best", "picture"])


def interleaved(frame):
    frame = two_runs("picture")(frame)
    frame[["choice", "best"]] = frame[["choice", "best"]].to_numpy() ^ frame[["picture"]].to_numpy()
    return frame.assign(trial=2 * frame.trial + frame.picture)


def many_interleaved(frame):
    """With more pairs than are searched for."""
    frame = interleaved(pd.concat([frame] * 3, ignore_index=True)[:1120])
    return frame.assign(picture=frame.index // 80)


def own_stimuli(frame):
    frame = by_accuracy(unnumbered("set")(frame))
    return frame.assign(choice=frame.choice + 2 * frame.set)


def three_options(frame):
    late = frame.trial > 40
    frame[["choice", "best"]] = frame[["choice", "best"]].mask(frame[["choice", "best"]].eq(0).mul(late, axis=0), 2)
    return by_accuracy(frame.assign(good=frame.best))


def a_row_late(frame):
    last = frame[frame.trial == 80].assign(trial=81, choice=None, best=None)
    frame = pd.concat([frame, last]).sort_values(["subject", "trial"], ignore_index=True)
    return frame.assign(reward=frame.groupby("subject").reward.shift())


def a_row_early(frame):
    first = frame[frame.trial == 1].assign(trial=0, choice=None, best=None)
    frame = pd.concat([frame, first]).sort_values(["subject", "trial"], ignore_index=True)
    return frame.assign(reward=frame.groupby("subject").reward.shift(-1))


def no_truth(rewrite):
    return lambda frame: rewrite(frame).drop(columns="best")


def case(offers, rewrite, given=None, *, people=6, runs=6, truth=True, **answers):
    return pytest.param(offers, rewrite, given, answers, (people, runs, truth), id=offers.split()[0])


CASES = [
    # Sessions, conditions and people
    case("codes._in_order:restarts_with design.restarts_with:as_sessions#2", runs_of_one_session, people=2),
    case("design.restarts_with:as_sessions design.as_sessions:session", two_runs("day"), people=3),
    case(
        "design.restarts_with:session",
        lambda f: two_runs("half")(f).sample(frac=1, random_state=0),
        people=3,
        session="half",
    ),
    case("codes._in_order:file_order", lambda f: f.assign(trial=f.trial % 20)),
    case("design.check_joined:as_sessions#3", runs_of_one_session, {"file_order": True}, people=2),
    case("design.check_joined:as_sessions#3", lambda f: runs_of_one_session(f, ["trial"]), people=2),
    case("design.check_joined:as_sessions", days_within_visits, people=2),
    case("design.check_joined:as_sessions", phases_within_files, people=1),
    case("design.check_joined:as_sessions#2", unnumbered("block"), people=3),
    case("design.check_joined:condition", days_within_visits, people=2),
    case("design.check_joined:keep", two_tasks, people=3, runs=3),
    case("design.check_joined:condition#2", two_tasks, people=3),
    case("design._check_namesakes:condition", unnumbered("site"), people=3),
    case("design._check_namesakes:subject", in_folders),
    case("design._check_namesakes:condition#2", in_folders, people=3),
    case("design._check_namesakes:session", in_folders, people=3),
    case("rows._check_people_by_path:subject", lambda f: {"all.csv": renamed(subject="ID")(f).drop(columns="trial")}),
    case("rows._check_people_by_path:subject#2", renamed(subject="who"), subject="who"),
    case(
        "rows._check_people_by_path:accept_design",
        lambda f: f[:80].drop(columns=["subject", "trial"]),
        people=1,
        runs=1,
    ),
    case("rows._check_people_by_path:subject#3", namesakes, people=2),
    case("rows._check_people_by_path:subject#4 rows._check_people_by_path:session", namesakes, people=3),
    case("rows.people:condition", unnumbered("arm"), {"group": "arm"}, people=3, group=None),
    case("data.question_design:as_sessions", interleaved, people=3),
    case("data.question_design:condition", interleaved, people=3),
    case("data.question_design:session", many_interleaved, people=7, runs=14, session="picture"),
    case("data._check_learning:session", no_truth(many_interleaved), people=7, runs=14, truth=False, session="picture"),
    case("data._person:session", own_stimuli, people=3, session="set"),
    # Rows that are no trials
    case("rows._gathered:drop", with_a_pilot_file),
    case("codes._in_order:drop", with_unnumbered_rows),
    case("design.check_practice:drop", with_a_practice_file),
    case("design.check_practice:drop", lambda f: with_rows(f.assign(part="main"), part="PracList")),
    case("design.check_practice:drop#2", lambda f: with_rows(f.assign(part="main"), part="training")),
    case("design.check_practice:drop#3", lambda f: with_rows(f.assign(is_practice="no"), is_practice="yes")),
    case("design.check_practice:keep", lambda f: with_rows(f, practice_key="f")),
    case("design.check_practice:drop#4", lambda f: with_rows(f, trial=range(-5, 0))),
    case("design.check_practice:drop#5", lambda f: with_rows(f.assign(**{"a.thisN": 1}), **{"a.thisN": None})),
    case("filters._range:*", lambda f: with_rows(f.assign(lab="Bern"), lab="Oslo"), {"drop": "lab<2"}, drop="Oslo"),
    case("design.ask:accept_design", lambda f: f.assign(instructed=f.trial % 2)),
    # Missed trials
    case("codes._options:missed", lambda f: with_rows(f, choice=9)),
    case("codes._check_unpaid_option:missed", no_truth(lambda f: with_rows(f, choice=9, reward=0)), truth=False),
    case("data._person:missed", lambda f: with_rows(by_accuracy(f), choice=9), missed="9"),
    case("codes._yes_or_no:missed", lambda f: with_rows(by_accuracy(f, "choice"), accuracy=9), missed="9"),
    case(
        "codes._check_missed_as_wrong:columns.answered",
        lambda f: with_rows(by_accuracy(f, "choice").assign(rt=1), accuracy=0, rt=None),
    ),
    # Columns
    case("columns.match_columns:*#2", renamed(reward="won"), reward="won"),
    case("codes._coded_roles:choice", renamed(choice="key"), choice="key"),
    case("codes._coded_roles:correct", lambda f: f.assign(hit=hits(f)).drop(columns="choice"), correct="hit"),
    case("data._source:choice", lambda f: renamed(choice="key")(by_accuracy(f)), choice="key"),
    case("data._source:best", lambda f: renamed(best="good")(by_accuracy(f, "choice")), best="good"),
    case("data._person:choice data._person:best", three_options, choice="choice", best="good"),
    case("codes._validate_accuracy_is_clear:best", renamed(best="correct")),
    case("codes._validate_accuracy_is_clear:correct", lambda f: renamed(accuracy="correct")(by_accuracy(f))),
    case("filters.without_inaccurate:best", renamed(best="good"), {"drop": "accuracy<0.1"}, best="good"),
    case(
        "filters.without_inaccurate:correct",
        no_truth(lambda f: f.assign(hit=hits(f))),
        {"drop": "accuracy<0.1"},
        correct="hit",
    ),
    case(
        "outcomes.check_pay:correct outcomes.check_pay:best",
        no_truth(lambda f: f.assign(high=hits(f))),
        {"best": "high"},
        best=None,
    ),
    case("outcomes.check_pay:best#2", lambda f: f.assign(good=f.best, best=coin(f)), best="good"),
    case("outcomes.check_pay:correct#2", lambda f: f.assign(hit=hits(f), best=coin(f)), correct="hit"),
    case("outcomes.check_pay:reward", lambda f: f.assign(won=f.reward, reward=coin(f)), reward="won"),
    # Options that swap sides
    case("data.question_design:best data.question_design:correct", sides_swap),
    case("codes._options:best codes._options:correct", lambda f: on_sides(f).assign(hit=hits(f)), correct="hit"),
    case("data._check_learning:choice", no_truth(on_sides), truth=False, choice="picture"),
    # Codes
    case("codes._options:option", lambda f: f.assign(choice=f.choice.map({0: "L", 1: "R"})), option=["L=0", "R=1"]),
    case("codes._yes_or_no:*", lambda f: f.assign(reward=f.reward * f.trial)),
    case("codes._yes_or_no:*#2", lambda f: f.assign(reward=2 - f.reward), rewarded="1"),
    case("codes._yes_or_no:*#2", lambda f: by_accuracy(f).assign(accuracy=hits(f) + 1), correct_code="2"),
    case("outcomes.check_pay:rewarded", lambda f: f.assign(reward=1 - f.reward), rewarded="0"),
    case("outcomes.check_pay:option", lambda f: f.assign(best=1 - f.best), option=["0=1", "1=0"]),
    case("data._check_learning:rewarded", no_truth(lambda f: f.assign(reward=1 - f.reward)), truth=False, rewarded="0"),
    case("outcomes.check_row:reward_row", a_row_late),
    case("outcomes.check_row:reward_row", no_truth(a_row_late), truth=False),
    case("outcomes.check_row:reward_row", a_row_early),
    case("outcomes.check_row:reward_row", no_truth(a_row_early), truth=False),
    case("outcomes.check_row:reward_row", lambda f: f, {"reward_row": "previous"}),
    case("outcomes.check_row:reward_row", lambda f: f, {"reward_row": "next"}),
]


@pytest.fixture
def reader(save):
    """For some tables, a function that reads them with the command's flags as keywords."""

    def reader(tables):
        source = Table("trials", tables) if isinstance(tables, pd.DataFrame) else save(tables)
        return lambda **flags: read_sources(source, Settings(**from_keywords(Settings, flags)))[0]

    return reader


def runs_in(source):
    """Each session's rewards, with its accuracy or, without the truth, its changes of choice."""
    return [
        (tuple(p.reward[part]), tuple(p.correct[part] if p.has_truth else np.diff(p.choice[part]) != 0))
        for p in source.people
        for part in p.sessions
    ]


@pytest.mark.parametrize(("offers", "rewrite", "given", "answers", "expected"), CASES)
def test_following_the_advice_gives_each_run_whole(reader, clean, offers, rewrite, given, answers, expected):
    source = follow(reader(rewrite(clean.copy())), offers, given, answers)
    assert (len(source.people), len(runs_in(source)), source.has_truth) == expected
    saved = {
        (tuple(own.reward), tuple(hits(own) if source.has_truth else np.diff(own.choice) != 0))
        for _, own in clean.groupby("subject")
    }
    assert set(runs_in(source)) <= saved
    assert sum(len(person.reversals) for person in source.people) == 3 * len(runs_in(source)) * source.has_truth


@pytest.mark.parametrize(("rewrite", "row"), [(a_row_late, "next"), (a_row_early, "previous")])
def test_a_dropped_row_still_gives_its_neighbour_the_outcome(reader, clean, rewrite, row):
    frame = rewrite(clean.copy())
    frame["rt"] = np.where(frame.trial % 9 == 4, 100, 500)
    people = reader(frame)(reward_row=row, drop=["rt<200"]).people
    assert np.concatenate([person.reward for person in people]).tolist() == clean.reward[clean.trial % 9 != 4].tolist()


def test_the_advice_on_too_many_trials_for_one_person(reader, clean, assert_clean, monkeypatch):
    monkeypatch.setattr("truthgap.analyses.trials.codes.MAX_TRIALS_A_PERSON", 100)
    read = reader(clean.assign(who=clean.subject, subject="all").drop(columns="trial"))
    assert_clean(follow(read, "codes._in_order:subject", answers={"subject": "who"}))


def test_the_advice_on_a_best_option_that_nobody_chose(reader, clean):
    frame = clean.assign(best=clean.best.mask(clean.trial > 70, 2))
    people = follow(reader(frame), "codes._options:option#2").people
    assert np.concatenate([person.correct for person in people]).tolist() == hits(frame).tolist()


@pytest.mark.parametrize(
    ("offer", "name", "codes", "given", "answers"),
    [
        ("forced._unnamed:forced", "kind", ["free", "forced"], {}, {}),
        ("forced._unnamed:forced", "free_choice", [1, 0], {}, {}),
        ("forced.find_forced:forced", "forced", [1, 2], {}, {"forced": "2,3"}),
        ("forced.find_forced:forced#2", "fixed", [0, 1], {"forced": "shown"}, {"forced": "fixed"}),
        ("forced._note_dropped:forced", "forced", [0, 1], {"drop": "forced=1"}, {"drop": None}),
    ],
)
def test_the_advice_on_forced_trials_marks_them(reader, clean, offer, name, codes, given, answers):
    is_forced = clean.trial % 4 == 0
    source = follow(reader(clean.assign(shown=1, **{name: np.take(codes, is_forced)})), offer, given, answers)
    assert np.concatenate([person.forced for person in source.people]).tolist() == is_forced.tolist()


def test_the_advice_on_a_column_without_times(reader, clean):
    read = reader(clean.assign(late=0, latency=clean.trial))
    source = follow(read, "data._response_times:rt", {"rt": "late"}, {"rt": "latency"})
    assert source.people[0].rt.tolist() == list(range(1, 81))


# --- Advice in the notes of an analysis.


def study(frame):
    quick = {"permutations": 19, "sensitivity_windows": [], "fit_models": False, "simulations": 1, "starts": 1}
    request = Request(Table("trials", frame), data_access())
    return lambda **flags: analyze(request, Settings(**quick | from_keywords(Settings, flags)))


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    ("offer", "rewrite", "given", "answers"),
    [
        (
            "analysis._without_gap:best",
            lambda f: f.assign(good=f.best, best=0),
            {"accept_design": True},
            {"best": "good"},
        ),
        (
            "analysis._without_gap:session",
            lambda f: f.assign(n=(f.trial - 1) // 20),
            {"session": "n"},
            {"session": None},
        ),
        ("analysis._without_gap:best#2", renamed(best="good"), {}, {"best": "good"}),
        ("analysis._without_gap:correct", no_truth(lambda f: f.assign(hit=hits(f))), {}, {"correct": "hit"}),
    ],
)
def test_the_advice_on_a_missing_gap_gives_the_reversals(clean, offer, rewrite, given, answers):
    assert follow(study(rewrite(clean[:80])), offer, given, answers).values["n_reversals"] == 3


@pytest.mark.usefixtures("no_figures")
def test_the_advice_on_short_blocks_fits_the_measures_to_them(reader, clean):
    source = reader(clean[(clean.trial % 20).between(1, 12)])()
    offers = "data.design:lags_after data.design:recovery_trials data.design:window"
    answers = {"lags_after": 12, "recovery_trials": 6, "window": 4}
    assert not follow(lambda **flags: design(source, Settings(**flags)), offers, answers=answers).notes


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    ("offer", "given", "answers", "n_trials"),
    [
        ("comparisons._of_conditions:keep", "level", {"keep": ["level=0", "level=1"]}, 40),
        ("comparisons._of_conditions:session", "level", {"session": "level", "condition": None}, 160),
        ("comparisons.compare:condition", "same", {"condition": "half"}, 160),
    ],
)
def test_the_advice_on_too_many_or_too_few_conditions(clean, offer, given, answers, n_trials):
    frame = clean[:160].assign(level=(clean.trial - 1) // 10, half=clean.trial > 40, same=1).drop(columns="best")
    values = follow(study(frame), offer, {"condition": given}, answers).values
    assert (values["n_trials"], "condition.win_stay_p" in values) == (n_trials, "session" not in answers)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(
    ("offer", "given", "answers", "key", "expected"),
    [
        ("comparisons._unused_covariates:covariate", {}, {}, "covariate.iq.score_slope", 2),
        ("comparisons.get_groups:covariate", {"group": "iq"}, {"group": None}, "covariate.iq.score_slope", 2),
        ("comparisons.get_groups:group", {}, {"group": "site"}, "group.score_difference", 2),
        ("comparisons._check_misspelt:accept_design", {"group": "dx"}, {}, "group.patent.score_mean", 14),
    ],
)
def test_the_advice_on_groups_and_covariates(offer, given, answers, key, expected):
    facts = pd.DataFrame({"group": [*"aaaabbbb"], "iq": np.arange(8.0), "site": [*"xyxyxyxy"]}, index=[*"abcdefgh"])
    facts["dx"] = ["control"] * 4 + ["patient"] * 3 + ["patent"]
    people = pd.DataFrame({"subject": facts.index, "score": 2 * facts.iq})

    def run(**flags):
        return compare(people, {"score": "Score"}, facts, PeopleSettings(**flags))

    assert follow(run, offer, given, answers).values[key] == pytest.approx(expected)


def test_file_order_is_not_offered_where_it_would_join_files(read, clean):
    with refused("repeated_trial") as raised:
        read(runs_of_one_session(clean))
    assert "file_order" not in str(raised.value)


def test_a_backup_of_the_first_people_is_refused_even_if_the_design_is_accepted(read, clean):
    with refused("repeated_file"):
        read({"all.csv": clean, "backup.csv": clean[:160]}, accept_design=True)
