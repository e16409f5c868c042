import json
from pathlib import Path

import pandas as pd
import pytest
from refusals import refused

from truthgap.base.compiling import checked_cache
from truthgap.base.hashing import digest_path
from truthgap.base.outputs import LIST_FILE, check_folder, write_file, write_folder
from truthgap.results.export import export_result
from truthgap.results.pages import with_code
from truthgap.results.result import ResultTable, StudyResult


def content(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def visible(folder):
    return {name: text for name, text in content(folder).items() if name != LIST_FILE}


def result_with(**frames):
    return StudyResult("x", "own", {"n": 1}, [], {name: ResultTable(frame, "") for name, frame in frames.items()})


def test_a_second_run_takes_the_place_of_the_first_and_of_nothing_else(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    write_folder(tmp_path, {"page.html": "audit"}, kind="audit")
    write_folder(tmp_path, {"a.csv": "1", "b.csv": b"1"}, kind="study")
    assert write_folder(tmp_path, {"b.csv": lambda path: path.write_text("2"), "c.csv": "2"}, kind="study") == []
    assert visible(tmp_path) == {"mine.txt": "mine", "page.html": "audit", "b.csv": "2", "c.csv": "2"}


def test_an_input_is_neither_replaced_nor_removed_even_if_an_earlier_run_wrote_it(tmp_path):
    trials = tmp_path / "trials.csv"
    export_result(result_with(trials=pd.DataFrame({"a": [1]})), tmp_path)
    with refused("would_replace_input"):
        export_result(result_with(trials=pd.DataFrame({"a": [2]})), tmp_path, inputs=[trials])
    (note,) = export_result(result_with(), tmp_path, inputs=[trials, None])
    assert "trials.csv" in note
    assert visible(tmp_path).keys() == {"trials.csv", "values.json"}
    assert trials.read_text().split() == ["a", "1"]


def test_a_file_of_the_users_or_one_that_they_changed_is_never_lost(tmp_path):
    write_folder(tmp_path, {"review.csv": "unmarked"}, kind="audit")
    (tmp_path / "review.csv").write_text("marked")
    (tmp_path / "trials.csv").write_text("mine")
    with refused("changed_file"):
        check_folder(tmp_path, ["review.csv"], kind="audit")
    with refused("foreign_file"):
        write_folder(tmp_path, {"new.csv": "", "trials.csv": ""}, kind="audit")
    write_folder(tmp_path, {"new.csv": ""}, kind="audit")
    assert visible(tmp_path) == {"review.csv": "marked", "trials.csv": "mine", "new.csv": ""}


def test_a_failure_at_any_step_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    write_folder(tmp_path, {"a.csv": "1", "b.csv": "1"}, kind="audit")
    before, replace = content(tmp_path), Path.replace
    for failing in range(8):  # two files staged, the list, two out, two in, the list
        calls = iter(range(99))

        def flaky(source, target, calls=calls, failing=failing):
            if next(calls) == failing:
                raise PermissionError("open in another program")
            return replace(source, target)

        monkeypatch.setattr(Path, "replace", flaky)
        with refused("cannot_write"):
            write_folder(tmp_path, {"b.csv": "2", "c.csv": "2"}, kind="audit")
        assert content(tmp_path) == before


def test_a_failed_first_run_leaves_no_folder(tmp_path):
    with pytest.raises(ZeroDivisionError):
        write_folder(tmp_path / "new" / "out", {"a.csv": "1", "b.csv": lambda _: 1 / 0}, kind="audit")
    assert not list(tmp_path.iterdir())


def test_a_folder_from_before_there_were_lists_is_used_again_and_loses_nothing(tmp_path):
    old = {"values.json": "{}", "people.csv": "old", "people.tex": "old"}
    for name, text in (old | {"trials.csv": "mine"}).items():
        (tmp_path / name).write_text(text)
    with refused("foreign_file"):
        export_result(result_with(trials=pd.DataFrame({"a": [1]})), tmp_path)
    (note,) = export_result(result_with(), tmp_path)
    assert "earlier_1" in note
    assert content(tmp_path / "earlier_1") == old
    assert {path.name for path in tmp_path.iterdir()} == {LIST_FILE, "earlier_1", "trials.csv", "values.json"}


def test_names_stay_inside_the_folder(tmp_path):
    out = tmp_path / "out"
    write_folder(out, {"a.csv": "1"}, kind="study")
    (tmp_path / "a.csv").write_text("1")
    (out / LIST_FILE).write_text((out / LIST_FILE).read_text().replace('"a.csv"', '"../a.csv"'))
    write_folder(out, {"b.csv": "2"}, kind="study")
    assert (tmp_path / "a.csv").exists()
    with refused("bad_file_name"):
        write_folder(out, {"../c.csv": ""}, kind="study")
    (out / LIST_FILE).write_text(json.dumps({"version": 2}))
    with refused("newer_format"):
        check_folder(out, kind="study")


def test_a_name_cannot_break_a_latex_row(tmp_path):
    export_result(result_with(t=pd.DataFrame({"[id]": ["[a]", "*b", "c\n\nd_"], "n": [1, 2, 3]})), tmp_path)
    rows = [line for line in (tmp_path / "t.tex").read_text().splitlines() if "&" in line]
    assert rows == [r"{[}id] & n \\", r"{[}a] & 1 \\", r"{*}b & 2 \\", r"c d\_ & 3 \\"]


def test_a_page_shows_a_quoted_setting_as_code_and_users_text_as_text():
    assert (
        with_code("Use the setting `keep=<b>` on <i>.") == "Use the setting <code>keep=&lt;b&gt;</code> on &lt;i&gt;."
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("runs.csv", ["export", "--out"]),
        ("page.html", ["report", "--out"]),
        ("claims.md", ["report", "--out", "page.html", "--claims"]),
    ],
)
def test_a_command_replaces_its_own_file_and_no_other(store, truthgap_cli, monkeypatch, no_figures, name, arguments):
    monkeypatch.chdir(store.folder.parent)
    Path(name).write_text("my thesis")
    assert (truthgap_cli(*arguments, name)[0], Path(name).read_text()) == (2, "my thesis")
    Path(name).unlink()
    assert [truthgap_cli(*arguments, name)[0] for _ in range(2)] == [0, 0]
    Path(name).write_text("edited")
    assert (truthgap_cli(*arguments, name)[0], Path(name).read_text()) == (2, "edited")


@pytest.mark.parametrize("alone", [True, False])
def test_a_file_that_is_saved_while_the_new_ones_are_written_is_not_lost(tmp_path, alone):
    def write(content):
        if alone:
            return write_file(tmp_path / "a.csv", content, kind="study")
        return write_folder(tmp_path, {"a.csv": content}, kind="study")

    write("1")
    with refused("changed_file"):
        write(lambda path: (path.write_text("2"), (tmp_path / "a.csv").write_text("mine")))
    assert visible(tmp_path) == {"a.csv": "mine"}


def test_an_edit_in_the_middle_of_a_large_file_changes_its_hash(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(80 << 20)
        before = digest_path(tmp_path / "large")
        file.seek(40 << 20)
        file.write(b"1")
    assert digest_path(tmp_path / "large") != before


def test_damaged_machine_code_is_deleted_before_anything_loads_it(tmp_path):
    with checked_cache(tmp_path) as is_compiled:
        assert not is_compiled
        (tmp_path / "kernel.nbc").write_bytes(b"code" * 2048)
    with checked_cache(tmp_path) as is_compiled:
        assert is_compiled
    (tmp_path / "kernel.nbc").write_bytes(b"code" * 1024 + bytes(4096))
    with checked_cache(tmp_path) as is_compiled:
        assert (is_compiled, (tmp_path / "kernel.nbc").exists()) == (False, False)
