"""A setting is declared once, with its help. Its flag on the command line and its keyword in Python come from that.

Mark a field of a `Config`, or a parameter of a function, as in `seed: Annotated[int, Flag("Seeds the folds.")] = 0`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from truthgap.base.config import Config, merged
from truthgap.base.errors import UserError, setting


@dataclass(frozen=True)
class Flag:
    """How a setting is offered. Without a `name`, its flag and keyword are called as the setting is."""

    help: str
    name: str | None = None
    metavar: str | None = None
    panel: str | None = None  # the heading under which `--help` lists it
    opposite: str | None = None  # the flag that turns it off
    takes: Any = None  # the type on the command line, where that is not plain from the setting's
    takes_commas: bool = False  # a list may be given as a,b, and a path in it counts from the current folder


@dataclass(frozen=True)
class Setting:
    """A setting that has a flag."""

    keyword: str
    path: tuple[str, ...]  # its place in the nested config
    annotation: Any
    default: Any
    flag: Flag

    @property
    def option(self) -> str:
        return as_option(self.keyword)


def as_option(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def flagged_settings(model: type[Config]) -> list[Setting]:
    """Those of a config and of the configs within it, but for the paths in its `without_flags`."""
    return [each for each in _walk(model, ()) if ".".join(each.path) not in model.without_flags]


def from_keywords(
    model: type[Config], keywords: Mapping[str, Any], settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Changes to a config: each keyword in its setting's place, with the nested `settings` laid over them."""
    paths = {each.keyword: each.path for each in flagged_settings(model)}
    changes: dict[str, Any] = {}
    for keyword, value in keywords.items():
        if value is None and keyword in paths:
            continue
        for key in reversed(paths.get(keyword, (keyword,))):
            value = {key: value}
        changes = merged(changes, value)
    for key, value in (settings or {}).items():
        if isinstance(value, Mapping) and isinstance(changes.get(key), str):
            raise UserError(
                f"Give either {setting(key)} or changes to its keys, not both. Make the changes in its file.",
                "conflicting_settings",
            )
    return merged(changes, settings or {})


def take_keywords(model: type[Config], keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove the keywords that belong to `model`, and return them as its settings."""
    own = {*model.model_fields, *(each.keyword for each in flagged_settings(model))}
    return from_keywords(model, {name: keywords.pop(name) for name in list(keywords) if name in own})


def pairs(form: str, *, split_last: bool = False) -> BeforeValidator:
    """Reads `A=B`, or a list of those, as a mapping. `form` shows how one is written."""

    def read(given: Any) -> Any:
        if not isinstance(given, str | list | tuple):
            return given
        mapping = {}
        for text in [given] if isinstance(given, str) else map(str, given):
            key, equals, value = text.rpartition("=") if split_last else text.partition("=")
            if not equals or not key.strip():
                raise ValueError(f'write {form}, not "{text}".')
            mapping[key.strip()] = value
        return mapping

    return BeforeValidator(read)


def _walk(model: type[Config], above: tuple[str, ...]) -> Iterator[Setting]:
    for name, field in model.model_fields.items():
        flag = next((each for each in field.metadata if isinstance(each, Flag)), None)
        if flag:
            yield Setting(flag.name or name, (*above, name), field.annotation, field.default, flag)
        elif isinstance(field.annotation, type) and issubclass(field.annotation, Config):
            yield from _walk(field.annotation, (*above, name))


# --- Settings that several commands share.

StoreAddress = Annotated[
    str | Path | None,
    Flag("A folder or an MLflow tracking URI. Default: TRUTHGAP_STORE, MLFLOW_TRACKING_URI or mlruns."),
]
Mirror = Annotated[str | Path | None, Flag("A read-only mirror, tried before any download. Default: TRUTHGAP_DATA.")]
Offline = Annotated[bool, Flag("Open no connection to fetch data (TRUTHGAP_OFFLINE=1).")]
