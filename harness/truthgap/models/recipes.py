"""A recipe is an architecture, a rule and their settings, read from one flat YAML mapping."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from truthgap.declarations import Declaration, find, read_yaml, validate
from truthgap.errors import UserError, suggestion
from truthgap.models import architectures, rules
from truthgap.models.own_module import OwnArchitecture, is_import_path


class Training(Declaration):
    learning_rate: PositiveFloat = 1e-3
    batch_size: PositiveInt = 32
    l2: NonNegativeFloat = 0.0


@dataclass(frozen=True)
class Recipe:
    name: str
    variant: str  # the name, and the settings changed from its file: "sparse_residual alpha=0.5"
    architecture: str
    rule: str
    architecture_settings: Declaration
    rule_settings: Declaration
    training: Training
    folder: Path  # where a user's own module is looked for

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Everything that the recipe says, flat, as its file would."""
        parts = (self.architecture_settings, self.rule_settings, self.training)
        flat = {key: value for part in parts for key, value in part.model_dump(mode="json").items()}
        return {"architecture": self.architecture, "rule": self.rule, **flat}

    @property
    def architecture_code(self) -> Any:
        return _architecture_code(self.architecture, self.folder)

    @property
    def rule_code(self) -> Any:
        return _component(rules, self.rule, "rule")

    @cached_property
    def version(self) -> str:
        return f"{self.architecture_code.VERSION}.{self.rule_code.VERSION}"

    @property
    def stacks_with_others(self) -> bool:
        return not is_import_path(self.architecture)

    @cached_property
    def stack_key(self) -> str:
        """Equal for recipes that can train in one stack."""
        shape = self.architecture_settings.model_dump(exclude=set(self.architecture_code.PER_NETWORK))
        return json.dumps([self.architecture, shape, self.training.learning_rate, self.training.batch_size])


def load_recipe(name: str | Path, changes: Mapping[str, Any] | None = None, base: Path = Path()) -> Recipe:
    """A shipped recipe or a recipe file, with some settings changed."""
    path = find("models", name, "recipe", base)
    declared = read_yaml(path)
    title = str(declared.pop("name", path.stem))
    declared.pop("description", None)
    folder = (base if "architecture" in (changes or {}) else path.parent).absolute()
    original = recipe_from(title, declared, path.parent.absolute()).settings
    changed = recipe_from(title, {**declared, **(changes or {})}, folder).settings
    differences = [
        f"{key}={_brief(changed[key])}" for key in sorted(changes or {}) if changed[key] != original.get(key)
    ]
    return recipe_from(title, changed, folder, variant=" ".join([title, *differences]))


def recipe_from(name: str, settings: Mapping[str, Any], folder: Path = Path(), variant: str | None = None) -> Recipe:
    given, where = dict(settings), f'Recipe "{name}"'
    architecture, rule = str(given.pop("architecture", "dense")), str(given.pop("rule", "cross_entropy"))
    models = (_architecture_code(architecture, folder).Settings, _component(rules, rule, "rule").Settings, Training)
    known = [key for model in models for key in model.model_fields]
    for key in given:
        if key not in known:
            hint = suggestion(str(key), ["architecture", "rule", *known], "Settings")
            raise UserError(f'{where} has no setting "{key}". {hint}')
    of_architecture, of_rule, training = (
        validate(model, {key: given[key] for key in given if key in model.model_fields}, where) for model in models
    )
    return Recipe(name, variant or name, architecture, rule, of_architecture, of_rule, training, folder)


def _architecture_code(name: str, folder: Path) -> Any:
    return OwnArchitecture(name, folder) if is_import_path(name) else _component(architectures, name, "architecture")


def _component(package: Any, name: str, what: str) -> Any:
    module = f"{package.__name__}.{name}"
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        names = [found.name for found in iter_modules(package.__path__)]
        raise UserError(f'There is no {what} "{name}". {suggestion(name, names)}') from None


def _brief(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).replace(" ", "")
