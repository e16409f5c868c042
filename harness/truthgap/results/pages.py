"""Self-contained HTML pages in one look. Everything that a template prints is escaped."""

import re
from functools import cache
from typing import Any

import pandas as pd
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from truthgap.results.formatting import show

_SHOWN_NUMBER = re.compile(r"[<>≤≥+−-]? ?\d[\d.,e+-]*%?|–|")


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column is set flush right: numbers are, even those that were already made text."""
    return column.dtype.kind in "iuf" or all(_SHOWN_NUMBER.fullmatch(show(cell)) for cell in column)


def with_code(sentence: str) -> Markup:
    """Messages quote a setting between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def render(package: str, template: str, **context: Any) -> str:
    """Render `package/templates/template`, which may use the shared `base.html` and `macros.html`."""
    return _environment(package).get_template(template).render(context)


@cache
def _environment(package: str) -> Environment:
    """Kept, since it keeps the templates that it has compiled."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("truthgap.results")])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {"show": show, "with_code": with_code}
    pages.filters["numeric_columns"] = lambda frame: [holds_numbers(column) for _, column in frame.items()]
    return pages
