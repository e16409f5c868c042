"""Read the YAML declarations: recipes, suites, configs and studies, shipped or a user's own."""

from collections.abc import Hashable, Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from truthgap.base.errors import UserError, suggestion
from truthgap.base.io import expanded

MAX_BYTES = 1 << 20
MAX_NODES = 100_000
MAX_DEPTH = 20

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the top-level folders inside the package; a checkout has them at its root.
BUILTIN = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1]

OneOrMore = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])


class Config(BaseModel):
    """Frozen settings in which an unknown key is an error that suggests the nearest one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    without_flags: ClassVar[tuple[str, ...]] = ()  # paths of inherited settings that mean nothing here

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            for key in given:
                if key not in cls.model_fields:
                    hint = suggestion(str(key), cls.model_fields, "Keys")
                    raise UserError(f'unknown key "{key}". {hint}', "unknown_setting")
        return given

    def changed(self, changes: Mapping[str, Any], where: str = "settings") -> Self:
        """A validated copy with some fields replaced."""
        return validate(type(self), merged(self.model_dump(), changes), where)


D = TypeVar("D", bound=Config)


def validate(model: type[D], given: object, where: str) -> D:
    """Build `model` from plain data, or say in one message what is wrong and where."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(str(part) for part in problem["loc"])
        code = "bad_setting"
        if problem["type"] == "value_error":
            cause, code = str(problem["ctx"]["error"]), getattr(problem["ctx"]["error"], "code", code)
        elif problem["type"] == "missing":
            cause = "this key is required."
        else:
            cause = f"{problem['msg'].replace('Input should', 'must')}, not {str(problem['input'])[:80]}."
        raise UserError(": ".join(filter(None, [where, place, cause])), code, setting=place) from None


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, mapping by mapping."""
    result = dict(base)
    for key, value in changes.items():
        both_mappings = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_mappings else value
    return result


def builtin_names(folder: str) -> list[str]:
    return sorted(path.stem for path in (BUILTIN / folder).glob("*.yaml"))


def is_yaml_path(name: str | Path) -> bool:
    return Path(name).suffix.lower() in (".yaml", ".yml")


def find(folder: str, name: str | Path, what: str, base: Path = Path()) -> Path:
    """The file for a shipped name in `folder`, or for a user's path, taken relative to `base`."""
    if str(name) in builtin_names(folder):
        return BUILTIN / folder / f"{name}.yaml"
    path = base / expanded(name)
    if path.is_file():
        return path
    if is_yaml_path(name):
        raise UserError(f"The {what} file {path} does not exist.", "missing_file", path=path)
    raise UserError(
        f'There is no {what} "{name}". {suggestion(str(name), builtin_names(folder), "Shipped")}',
        "unknown_name",
        name=name,
    )


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f'"{key.value}" is given twice', key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(source: str | bytes, where: str) -> Any:
    try:
        content = yaml.load(source, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{where}{line} is not valid YAML: {error.problem}.", "bad_yaml", line=line) from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{where} is not valid YAML in UTF-8: {str(error).splitlines()[0]}.", "bad_yaml") from None
    except RecursionError:
        raise UserError(f"{where} is nested more than {MAX_DEPTH} deep.", "over_limit") from None
    # Aliases let a small file stand for a huge or endless tree.
    pending = [(content, 0)]
    for _ in range(MAX_NODES):
        if not pending:
            return content
        item, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise UserError(f"{where} is nested more than {MAX_DEPTH} deep.", "over_limit")
        if isinstance(item, dict | list):
            pending += [(child, depth + 1) for child in (item.values() if isinstance(item, dict) else item)]
    raise UserError(f"{where} holds more than {MAX_NODES:,} values.", "over_limit")


# A command reads the same declarations many times, and PyYAML takes a tenth of a second over a study's.
_parse_once = lru_cache(maxsize=256)(parse_yaml)


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than 1 MB, the limit for a YAML file.", "over_limit", path=path)
    content = deepcopy(_parse_once(path.read_bytes(), str(path)))
    if not isinstance(content, dict):
        raise UserError(f'{path} must be a YAML file of "key: value" lines.', "bad_yaml", path=path)
    return content


def describe_builtin(folder: str) -> dict[str, str]:
    """Name -> description, of each shipped declaration in `folder`."""
    contents = {name: read_yaml(BUILTIN / folder / f"{name}.yaml") for name in builtin_names(folder)}
    return {name: content.get("description") or content.get("title", "") for name, content in contents.items()}
