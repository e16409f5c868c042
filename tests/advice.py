"""Do as a message advises.

An offer is a place in the source where a message names a setting: `codes._options:missed` is the call of
`setting("missed")` in the function `_options` of `codes.py`, and `#2` marks that function's second such call.
`test_advice.py` fails for an offer that no test hands to `follow`.
"""

import ast
import re
import shlex
import sys
from collections import Counter, defaultdict
from functools import cache
from itertools import islice
from pathlib import Path

import truthgap
from truthgap.base.errors import UserError, spelled_as_flags

_SETTING = r"setting `([\w.]+)(?:=([^`]*))?`"
_PLACEHOLDER = r"\b[A-Z]{3,}\b(.*\b[A-Z]{2,}\b)?"  # CODE, CHOICE=BEST, FILE.py:NAME
_NAMES_A_SETTING = {"setting", "remedy", "_remedy", "_name_it"}
_WORDS_AN_OFFER = {"as_sessions", "restarts_with"}


@cache
def offers_in_source():
    """Each offer's name, by its file and where its call ends."""
    package, found = Path(truthgap.__file__).parent, {}
    for file in (*package.glob("analyses/**/*.py"), *package.glob("task/*.py")):
        source = file.read_text(encoding="utf-8")
        top = ast.parse(source).body if re.search("|".join(_NAMES_A_SETTING | _WORDS_AN_OFFER), source) else []
        seen = Counter()
        for function in (each for node in top for each in (node.body if isinstance(node, ast.ClassDef) else [node])):
            calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
            for call in sorted(calls, key=lambda call: (call.end_lineno, call.end_col_offset)):
                called = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
                if called in _NAMES_A_SETTING | _WORDS_AN_OFFER:
                    first = getattr(call.args[0], "value", None)
                    what = called if called in _WORDS_AN_OFFER else first if isinstance(first, str) else "*"
                    name = f"{file.stem}.{getattr(function, 'name', '')}:{what}"
                    seen[name] += 1
                    end = str(file), call.end_lineno, call.end_col_offset
                    found[end] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return found


class _Witness(dict):
    """Stands for a command's flags, in which `setting` looks, and so sees what each offer says."""

    def __init__(self):
        self.said = defaultdict(set)

    def __contains__(self, _):
        frame = sys._getframe(1)
        said = frame.f_locals["name"], frame.f_locals["shown"] or ""
        while (frame := frame.f_back) and frame.f_code.co_filename != __file__:
            _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
            self.said[offers_in_source().get((frame.f_code.co_filename, line, column))].add(said)
        return False


def follow(run, offers, given=None, answers=None, nth=0):
    """Call `run` with the keywords `given`, then again with what its error or notes say at these `offers`.

    Settings that a message joins by "and" are taken together. `answers` may only fill in what it leaves open, or take
    a setting away with None. `nth` chooses among several ways out that one offer gives.
    """
    given, answers, witness = given or {}, answers or {}, _Witness()
    with spelled_as_flags(witness):
        try:
            message = "\n".join(run(**given).notes)
        except UserError as error:
            message = str(error)
    ways_out = [re.findall(_SETTING, way[0]) for way in re.finditer(rf"{_SETTING}(?: and the {_SETTING})*", message)]
    advised = defaultdict(dict)
    for offer in offers.split():
        fitting = [way for way in ways_out if witness.said[offer] & set(way)]
        assert fitting, f"{offer} is not in: {message}"
        for name, value in fitting[min(nth, len(fitting) - 1)]:
            advised[name][value] = None
    keywords = dict(given)
    for name, values in advised.items():
        filled = [_filled(name, value, answers) for value in values]
        *above, last = name.split(".")
        nested = {last: filled[0] if len(filled) == 1 else filled}
        keywords |= {above[0]: nested} if above else nested
    keywords |= {name: None for name, answer in answers.items() if answer is None}
    assert {name for name, answer in answers.items() if answer is not None} <= set(advised), message
    return run(**{name: value for name, value in keywords.items() if value is not None})


def _filled(name, shown, answers):
    value = "".join(shlex.split(shown))
    if answers.get(name) is None:
        return value or True
    if not value or re.fullmatch(_PLACEHOLDER, value):
        return answers[name]
    assert re.search(_PLACEHOLDER, value), f"the message says {name}={value} itself"
    return re.sub(_PLACEHOLDER, lambda _: answers[name], value)
