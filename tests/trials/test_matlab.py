"""MATLAB files are read where they are plainly a table. Otherwise the message lists them, and its advice works."""

import h5py
import numpy as np
import pytest
from advice import follow
from refusals import noted, refused
from scipy.io import savemat

from truthgap.analyses.reversal.data import read_sources
from truthgap.analyses.reversal.settings import Settings
from truthgap.analyses.trials.matlab import read_matlab
from truthgap.analyses.trials.matlab_variables import read_variables
from truthgap.analyses.trials.settings import TrialFileOptions
from truthgap.base.settings import from_keywords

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


def in_letters(frame):
    return vectors(frame) | {role: "".join(frame[role].map({0: "L", 1: "R"})) for role in ("choice", "best")}


def save_7_3(path, variables):
    """As MATLAB lays out `save -v7.3`: HDF5 after a header, sides reversed, and cells as references."""

    def write(parent, name, value, kind=None):
        if isinstance(value, np.ndarray | np.void) and value.dtype.names and value.size == 1:
            value = {field: np.asarray(value)[field].item() for field in value.dtype.names}
        if isinstance(value, dict) or getattr(getattr(value, "dtype", None), "names", None):
            node, kind = parent.create_group(name), "struct"
            for field in value if isinstance(value, dict) else value.dtype.names:
                write(node, field, value[field] if isinstance(value, dict) else value[field].astype(object), "field")
        elif isinstance(value, str):
            node, kind = parent.create_dataset(name, data=np.array([[ord(c)] for c in value], np.uint16)), "char"
        elif (array := np.atleast_2d(value).T).dtype == object:
            node = parent.create_dataset(name, array.shape, h5py.ref_dtype)
            for index, cell in np.ndenumerate(array):
                node[index] = write(cells, str(len(cells)), cell).ref
            kind = None if kind else "cell"
        else:
            node, kind = parent.create_dataset(name, data=array.astype(float)), "double"
        if kind:
            node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        cells = file.create_group("#refs#")
        for name, value in variables.items():
            write(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.fixture
def reader(tmp_path):
    def reader(variables, save=savemat):
        save(tmp_path / "trials.mat", variables)
        return lambda **flags: read_sources(tmp_path / "trials.mat", Settings(**from_keywords(Settings, flags)))[0]

    return reader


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
    "one matrix the other way round": (lambda f: matrices(f) | {"best": matrices(f)["best"].T}, {"subject": "entry"}),
    "padded with NaN": (
        lambda f: {name: np.hstack([own, np.full((6, 9), np.nan)]) for name, own in matrices(f).items()},
        {"subject": "entry"},
    ),
    "a letter a trial": (
        lambda f: {"c": np.array([*each(f, in_letters).values()])},
        {"subject": "entry"},
    ),
    "a schedule that all share": (
        lambda f: {name: own.T for name, own in matrices(f).items()} | {"best": f.best[:80].to_numpy()},
        {"subject": "entry"},
    ),
}


@pytest.mark.parametrize("form", PLAIN)
def test_what_is_plainly_a_table_is_read(reader, clean, assert_clean, form):
    variables, columns = PLAIN[form]
    assert_clean(reader(variables(clean))(**columns))


@pytest.mark.parametrize("form", ["struct array", "cells of structs", "people by trials", "two structs"])
def test_version_7_3_is_read_alike(reader, clean, assert_clean, form):
    variables, columns = PLAIN[form]
    assert_clean(reader(variables(clean), save_7_3)(**columns))


def test_cells_of_version_7_3_keep_their_rows_and_an_object_is_listed_as_empty(clean, tmp_path):
    path = tmp_path / "trials.mat"
    save_7_3(path, {"C": np.vstack([clean.columns, clean[:9].to_numpy(dtype=object)]), "T": np.arange(6)})
    with h5py.File(path, "r+") as file:
        file["T"].attrs["MATLAB_object_decode"] = 3
    assert [str(own) for own in read_variables(path)] == ["C (10 x 5)", "T (empty)"]
    assert read_matlab(path, TrialFileOptions()).cells.to_dict() == clean[:9].to_dict()


@pytest.mark.parametrize("save", [savemat, save_7_3])
def test_a_struct_array_of_people_by_sessions_loses_nobody(reader, clean, save):
    people = struct_array(clean.assign(subject=clean.index // 80))["people"].reshape(3, 2)
    people["id"] = [["a", "a"], ["b", "b"], ["c", "c"]]
    found = reader({"people": people}, save)(subject="id", session="entry").people
    assert [(person.name, len(person.sessions)) for person in found] == [("a", 2), ("b", 2), ("c", 2)]
    assert np.concatenate([person.reward for person in found]).tolist() == clean.reward.tolist()


def test_blocks_by_trials_in_a_struct_a_person(reader, clean):
    people = reader(struct_array(clean, (2, 40)))(session="entry").people
    assert [(person.name, person.reversals.tolist()) for person in people] == [
        (f"p{n + 1}", [20, 60]) for n in range(6)
    ]
    assert np.concatenate([person.reward for person in people]).tolist() == clean.reward.tolist()


def random_matrices(shape):
    return dict(zip(["choice", "reward"], np.random.default_rng(0).integers(2, size=(2, *shape)), strict=True))


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
@pytest.mark.parametrize("cells", [int, object])
def test_the_length_of_a_side_does_not_say_whether_it_counts_trials(reader, shape, cells):
    variables = {name: own.astype(cells) for name, own in random_matrices(shape).items()}
    read, given = reader(variables), {"subject": "entry", "accept_design": True}
    with refused("ambiguous_layout", shape=shape) as raised:
        read(**given)
    assert "choice ({0} x {1}), reward ({0} x {1})".format(*shape) in str(raised.value)
    source = follow(read, "matlab._trial_axis:trial_dimension", given, nth=1)
    assert [person.reward.tolist() for person in source.people] == variables["reward"].tolist()


@pytest.mark.parametrize(
    "label",
    [{"subject": np.arange(30)}, {"trial": np.arange(5)}, {"nTrials": 5}, {"subject": np.indices((30, 5))[0]}],
)
def test_a_variable_that_counts_people_or_trials_says_it(tmp_path, label):
    variables = random_matrices((30, 5))
    savemat(tmp_path / "trials.mat", variables | label)
    found = read_matlab(tmp_path / "trials.mat", TrialFileOptions()).cells
    assert found.reward.tolist() == variables["reward"].ravel().tolist()


def test_a_side_that_the_file_contradicts_is_asked_about(reader, clean, assert_clean):
    given = {"subject": "entry", "trial_dimension": 1}
    assert_clean(follow(reader(matrices(clean)), "matlab._doubts:trial_dimension", given))


def test_an_entry_that_is_empty_or_cut_short_is_named(reader, clean):
    people = struct_array(clean)["people"]
    people["reward"][2] = people["reward"][2][:-1]
    with refused("ambiguous_layout") as raised:
        reader({"people": people})()
    assert "In entry 3, people.choice has 80 values and people.reward has 79" in str(raised.value)
    for role in ROLES:
        people[role][2] = np.empty(0)
    source = reader({"people": people})()
    assert (len(source.people), noted(source.notes, "empty_entries")) == (5, [{"entries": ["3"]}])


def test_a_matrix_that_is_wider_than_tall_is_asked_about(reader, clean, assert_clean):
    read = reader({"D": numbered(clean).to_numpy().T})
    assert_clean(follow(read, "matlab._trial_axis:trial_dimension", {"subject": 1, **BY_PLACE}, nth=1))


@pytest.mark.parametrize(
    ("variables", "nth", "n_people"),
    [
        (matrices, 0, 6),
        (matrices, 1, 1),
        (lambda f: matrices(f, (3, 2, 80)), 0, 3),
        (lambda f: matrices(f, (3, 2, 80)), 1, 1),
    ],
)
def test_entries_are_offered_as_people_or_as_sessions(reader, clean, variables, nth, n_people):
    people = follow(reader(variables(clean)), "rows._check_entries:subject", nth=nth).people
    assert (len(people), sum(len(person.reversals) for person in people)) == (n_people, 18)
    assert np.concatenate([person.reward for person in people]).tolist() == clean.reward.tolist()


@pytest.mark.parametrize(
    ("offer", "n_people"), [("rows._check_entries:subject", 6), ("rows._check_entries:session", 2)]
)
def test_the_entries_of_several_files_are_different_people(clean, tmp_path, offer, n_people):
    for name, own in (("controls", clean[:240]), ("patients", clean[240:])):
        savemat(tmp_path / f"{name}.mat", matrices(own, (3, 80)) | {"trial": np.arange(80)})
    source = follow(lambda **flags: read_sources(tmp_path, Settings(**from_keywords(Settings, flags)))[0], offer)
    assert (len(source.people), sum(len(person.sessions) for person in source.people)) == (n_people, 6)


def test_several_tables_are_listed_and_one_is_chosen(reader, clean, assert_clean):
    main = vectors(numbered(clean), ["subject", *ROLES])
    variables = {"exp": {"main": main, "warm": vectors(clean[:5])}}
    read = reader(variables)
    with refused("ambiguous_layout") as raised:
        read()
    assert "exp.main.choice (480), " in str(raised.value)
    assert_clean(follow(read, "matlab._how_to_choose:variable", answers={"variable": "exp.main"}))
    variables["key"] = main.pop("choice")
    read, answers = reader(variables), {"variable": ["exp.main", "choice=key"]}
    assert_clean(follow(read, "matlab._how_to_choose:variable#2", answers=answers))
    assert_clean(follow(read, "matlab.read_matlab:variable", {"variable": ["reward=key", "exp.main.reward"]}, answers))
    with refused("missing_variable", path="exp.mian"):
        read(variable="exp.mian")
    with refused("ambiguous_layout"):
        read(variable=["exp.main", "choice=exp.warm.choice"])


@pytest.mark.parametrize(("content", "columns"), [(vectors, {}), (np.asarray, BY_PLACE)])
def test_a_variable_for_each_person(reader, clean, assert_clean, content, columns):
    variables = each(clean, content)
    read = reader(variables)
    assert_clean(follow(read, "matlab._how_to_choose:variable#3 matlab._how_to_choose:subject", columns))
    assert_clean(read(variable=list(variables), subject="entry", **columns))
