"""Every block of each tutorial runs, in order, in an empty folder.

A block with a title is that file. Each line of a bash block is a command; a text block holds lines that the last
one printed, whose figures may differ between platforms.
"""

import re
import shlex
from pathlib import Path

import pytest

TUTORIALS = sorted((Path(__file__).parents[1] / "docs/tutorials").glob("*.md"))
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def wording(text):
    return " ".join(re.sub(r"-?\d[\d.,]*", "0", text).split())


def test_the_readme_links_every_tutorial():
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    assert set(re.findall(r"docs/tutorials/([\w-]+\.md)", readme)) == {page.name for page in TUTORIALS} != set()


@pytest.mark.usefixtures("store", "no_figures")
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_runs_as_written(page, tmp_path, monkeypatch, truthgap_cli):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    names, n_commands = {}, 0
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            Path(title).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, names)
        elif language == "bash":
            for line in text.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                status, out, err = truthgap_cli(*arguments)
                assert (program, status) == ("truthgap", 2 if "exit status 2" in line else 0), f"{line}\n{out}\n{err}"
                n_commands += 1
        else:
            assert language == "text", "a block that no test would run"
            for line in set(text.splitlines()) - {"…"}:
                assert wording(line) in wording(out + err)
    assert n_commands >= 2
