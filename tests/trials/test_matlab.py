"""MATLAB files are read where they are plainly a table. Otherwise the message lists them, and its advice works."""

import numpy as np
import pytest
from refusals import refused
from scipy.io import savemat

ROLES = ["choice", "best", "reward"]
BY_PLACE = {"choice": 3, "best": 4, "reward": 5}


def vectors(frame, names=ROLES):
    return {name: frame[name].to_numpy() for name in names}


def matrices(frame, shape=(6, 80)):
    return {role: frame[role].to_numpy().reshape(shape) for role in ROLES}


def numbered(frame):
    return frame.assign(subject=frame.index // 80 + 1)


def struct_array(frame, shape=(80,)):
    people = [(who, *matrices(own, shape).values()) for who, own in frame.groupby("subject")]
    return {"people": np.array(people, dtype=[(name, object) for name in ("id", *ROLES)])}


def each(frame, content):
    return {f"s{who}": content(own) for who, own in numbered(frame).groupby("subject")}


@pytest.fixture
def read_mat(read, tmp_path):
    def read_mat(variables, variable=(), dimension=None, **columns):
        savemat(tmp_path / "trials.mat", variables)
        table = {"variables": variable, "trial_dimension": dimension}
        return read(tmp_path / "trials.mat", columns=columns, table=table)

    return read_mat


PLAIN = {
    "vectors": (lambda f: vectors(numbered(f), ["subject", *ROLES]), {}),
    "struct array": (struct_array, {}),
    "a struct a trial": (lambda f: {"t": f.astype(object).to_records(index=False)}, {}),
    "cells of structs": (lambda f: {"c": np.array([*each(f, vectors).values()])}, {"subject": "entry"}),
    "people by trials": (matrices, {"subject": "entry"}),
    "one matrix": (lambda f: {"exp": {"D": numbered(f).to_numpy()}}, {"subject": 1, **BY_PLACE}),
    "cells under names": (lambda f: {"C": np.vstack([f.columns, f.to_numpy(dtype=object)])}, {}),
    "two structs": (
        lambda f: {
            "resp": vectors(numbered(f), ["subject", "choice"]),
            "stim": vectors(f, ["best", "reward"]) | {"path": np.ones((900, 30))},
        },
        {},
    ),
    "pairs of values beside the trials": (
        lambda f: vectors(numbered(f), ["subject", *ROLES]) | {"xy": np.ones((480, 2)), "p": np.ones((480, 2))},
        {},
    ),
    "a schedule that all share": (
        lambda f: {name: own.T for name, own in matrices(f).items()} | {"best": f.best[:80].to_numpy()},
        {"subject": "entry"},
    ),
}


@pytest.mark.parametrize("form", PLAIN)
def test_what_is_plainly_a_table_is_read(read_mat, clean, assert_clean, form):
    variables, columns = PLAIN[form]
    assert_clean(read_mat(variables(clean), **columns))


def test_blocks_by_trials_in_a_struct_a_person(read_mat, clean):
    people = read_mat(struct_array(clean, (2, 40)), session="entry").people
    assert [(person.name, person.reversals.tolist()) for person in people] == [
        (f"p{n + 1}", [20, 60]) for n in range(6)
    ]
    assert np.concatenate([person.reward for person in people]).tolist() == clean.reward.tolist()


def test_more_people_than_trials_are_not_read_the_other_way(read_mat, clean):
    wide = {name: np.tile(own[:, :10], (2, 1)) for name, own in matrices(clean).items()}
    with refused("ambiguous_layout", shape=(12, 10)):
        read_mat(wide, subject="entry")
    for source in (read_mat(wide, dimension=2, subject="entry"), read_mat(wide | {"subject": np.arange(12)})):
        assert [person.reward.tolist() for person in source.people] == wide["reward"].tolist()


def test_a_matrix_that_is_wider_than_tall_is_asked_about(read_mat, clean, assert_clean):
    fields_by_trials = {"D": np.tile(numbered(clean).to_numpy().T, (2, 1))}
    with refused("ambiguous_layout", shape=(10, 480)):
        read_mat(fields_by_trials, subject=1, **BY_PLACE)
    assert_clean(read_mat(fields_by_trials, dimension=2, subject=1, **BY_PLACE))


def test_several_tables_are_listed_and_one_is_chosen(read_mat, clean, assert_clean):
    main = vectors(numbered(clean), ["subject", *ROLES])
    variables = {"exp": {"main": main, "warm": vectors(clean[:30])}}
    with refused("ambiguous_layout") as raised:
        read_mat(variables)
    assert "exp.main.choice (480), " in str(raised.value)
    assert_clean(read_mat(variables, "exp.main"))
    variables["key"] = main.pop("choice")
    assert_clean(read_mat(variables, ["exp.main", "choice=key"]))
    with refused("missing_variable", path="exp.mian"):
        read_mat(variables, "exp.mian")
    with refused("ambiguous_layout"):
        read_mat(variables, ["exp.main", "choice=exp.warm.choice"])


@pytest.mark.parametrize(("content", "columns"), [(vectors, {}), (np.asarray, BY_PLACE)])
def test_a_variable_for_each_person(read_mat, clean, assert_clean, content, columns):
    variables = each(clean, content)
    with pytest.raises(ValueError, match=r"variable='s\*'"):
        read_mat(variables)
    for chosen in ("s*", list(variables)):
        assert_clean(read_mat(variables, chosen, subject="entry", **columns))
