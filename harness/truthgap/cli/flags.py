"""Make a command's flags from the settings that are declared for it."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer

from truthgap.base.config import Config, merged, parse_yaml
from truthgap.base.errors import UserError, spelled_as_flags
from truthgap.base.settings import Flag, Setting, as_option, flagged_settings

Json = Annotated[bool, Flag("Print the results as one flat JSON object.", name="json")]
Changes = Annotated[
    dict[str, Any] | None, Flag("Change any setting, nested with dots.", name="set", metavar="KEY=VALUE")
]


def with_flags(function: Callable[..., None], models: Iterable[type[Config]] = ()) -> Callable[..., None]:
    """The function as a command of Typer's, with a flag for each of its marked parameters and of the `models`.

    It gets the flags that the user gave: its own by their parameters' names, and the others as keywords.
    """
    arguments, settings = [], {}
    for name, parameter in inspect.signature(function).parameters.items():
        kind, *marks = get_args(parameter.annotation) or [parameter.annotation]
        if flag := next((mark for mark in marks if isinstance(mark, Flag)), None):
            settings[name] = Setting(flag.name or name, (name,), kind, parameter.default, flag)
        elif parameter.kind != parameter.VAR_KEYWORD:
            arguments.append(parameter)
    settings = {each.keyword: each for model in models for each in flagged_settings(model)} | settings

    def command(**values: Any) -> None:
        given = {name: _parsed(settings.get(name), value) for name, value in values.items() if value not in (None, [])}
        flags = {name: each.option for each in settings.values() for name in _names_in_messages(each)}
        with spelled_as_flags(flags):
            function(**given)

    options = [_parameter(name, each) for name, each in settings.items()]
    parameters = [*arguments, *options]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = function.__doc__
    return command


def _parameter(name: str, setting: Setting) -> inspect.Parameter:
    flag, kind = setting.flag, setting.flag.takes or _type_on_command_line(setting.annotation)
    spelling = setting.option + (f"/{as_option(flag.opposite)}" if flag.opposite else "")
    is_required = setting.default is inspect.Parameter.empty
    has_plain_default = isinstance(setting.default, int | float | str | Path) and not isinstance(setting.default, bool)
    text = flag.help + (" May be repeated." if kind == list[str] else "")
    text += f" Default: {setting.default}." if has_plain_default else ""
    option = typer.Option(spelling, help=text, metavar=flag.metavar, rich_help_panel=flag.panel, show_default=False)
    default = setting.default if is_required else None
    annotation = Annotated[kind if is_required else kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _type_on_command_line(annotation: Any) -> Any:
    """The setting's own validation follows, so text will do for all but switches, numbers, paths and lists."""
    origin, within = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _type_on_command_line(within[0])
    if origin in (list, tuple, dict):
        return list[str]
    return annotation if origin is not Literal and annotation in (bool, int, float, Path) else str


def _parsed(setting: Setting | None, value: Any) -> Any:
    if setting and setting.keyword == "set":
        return _nested(value)
    if not (setting and setting.flag.takes_commas):
        return value
    items = [item for text in value for item in ([text] if Path(text).is_file() else text.split(","))]
    # A config's paths count from its own folder, a flag's from here.
    return [str(Path(item).absolute()) if _is_path(item) else item.strip() for item in items]


def _is_path(item: str) -> bool:
    """A bare word may be a shipped name, though a folder is called so too."""
    return Path(item).is_file() or (Path(item).is_dir() and Path(item).name != item)


def _nested(assignments: list[str]) -> dict[str, Any]:
    """`a.b=1` as `{"a": {"b": 1}}`."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f'--set takes KEY=VALUE, not "{assignment}".', "bad_setting")
        value = parse_yaml(text, f"--set {path}")
        for key in reversed(path.strip().split(".")):
            value = {key: value}
        settings = merged(settings, value)
    return settings


def _names_in_messages(setting: Setting) -> tuple[str, ...]:
    return setting.keyword, ".".join(setting.path)
