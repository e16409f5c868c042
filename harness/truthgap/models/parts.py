"""The one resolver of what a recipe names: an architecture, a rule or an estimator, shipped or a user's own."""

import inspect
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, Literal

from pydantic import JsonValue

from truthgap.base.declarations import Declaration, validate
from truthgap.base.errors import UserError, suggestion
from truthgap.models.own_code import OwnCode, is_reference
from truthgap.models.rule import KnowsNoise, Rule

Role = Literal["architecture", "rule", "estimator"]
ROLES: tuple[Role, ...] = ("architecture", "rule", "estimator")

# Name -> the class, and a version that is raised whenever the same arguments would train differently.
ESTIMATORS = {
    "auto": ("truthgap.models.auto:Auto", 2),
    "boosted_trees": ("sklearn.ensemble:HistGradientBoostingClassifier", 1),
    "logistic": ("sklearn.linear_model:LogisticRegression", 1),
    "nearest_neighbours": ("sklearn.neighbors:KNeighborsClassifier", 1),
    "random_forest": ("sklearn.ensemble:RandomForestClassifier", 1),
}
_EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+")


class _Arguments(Declaration):
    arguments: dict[str, JsonValue]
    knows_noise: KnowsNoise = "told"


@dataclass(frozen=True)
class Part:
    """A shipped architecture or rule declares its `Settings`. Other code has the keywords of its signature."""

    role: Role
    name: str
    own: OwnCode | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, role: Role, name: object, folder: Path) -> "Part":
        if not isinstance(name, str):
            raise UserError(f"{role} takes a name, file.py:name or package.module:name, not {name!r}.")
        if is_reference(name):
            return cls(role, name, OwnCode.find(name, folder))
        if name not in (known := shipped_parts(role)):
            raise UserError(f'There is no {role} "{name}". {suggestion(name, known)} Name your own as file.py:name.')
        return cls(role, name)

    @property
    def is_declared(self) -> bool:
        return self.own is None and self.role != "estimator"

    @property
    def code(self) -> Any:
        """The module of a declared part; the function or class of any other."""
        if self.own:
            return self.own.load()
        if self.is_declared:
            return import_module(f"truthgap.models.{self.role}s.{self.name}")
        module, _, name = ESTIMATORS[self.name][0].partition(":")
        return getattr(import_module(module), name)

    @property
    def version(self) -> object:
        return self.own.version if self.own else self.code.VERSION if self.is_declared else ESTIMATORS[self.name][1]

    @property
    def mapping_key(self) -> str:
        """The key of a recipe under which settings are this part's, whatever their names."""
        return "rule_arguments" if self.role == "rule" else "arguments"

    @property
    def defaults(self) -> dict[str, Any]:
        """Each setting that it has; None for one without a default."""
        if self.is_declared:
            return {key: declared.default for key, declared in self.code.Settings.model_fields.items()}
        keywords = {
            key: None if each.default is each.empty else each.default
            for key, each in self._signature.parameters.items()
            if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        }
        return keywords | ({"knows_noise": "told"} if self._asks_for_noise else {})

    @property
    def declared(self) -> Any:
        """The settings of a declared part, as its `Settings`."""
        return self.code.Settings(**self.settings)

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords to call it with, which are its own to change."""
        return deepcopy({key: value for key, value in self.settings.items() if key != "knows_noise"})

    def with_settings(self, given: Mapping[str, Any], where: str) -> "Part":
        if self.is_declared:
            return replace(self, settings=validate(self.code.Settings, given, where).model_dump(mode="json"))
        arguments = {key: _plain(value) for key, value in given.items()}
        told = {"knows_noise": arguments.pop("knows_noise", "told")} if self._asks_for_noise else {}
        validate(_Arguments, {"arguments": arguments, **told}, where)
        try:
            self._signature.bind(**arguments)
        except TypeError as error:
            unknown = next((key for key in arguments if key not in self.defaults), "")
            hint = suggestion(unknown, self.defaults, "Its arguments")
            raise UserError(f'{where}: {self.mapping_key} do not fit "{self.name}": {error}. {hint}') from None
        return replace(self, settings=arguments | told)

    @property
    def _asks_for_noise(self) -> bool:
        return self.role == "rule" and bool(getattr(self.code, "needs_noise", False))

    @property
    def _signature(self) -> inspect.Signature:
        """Without the two arguments that truthgap passes to a loss function or a network."""
        code = self.code
        if self.role == "rule" and inspect.isclass(code) and not issubclass(code, Rule):
            raise UserError(f'The rule "{self.name}" must be a function, or a subclass of truthgap.Rule.')
        is_rule_class = self.role == "rule" and inspect.isclass(code)
        try:
            parameters = list(inspect.signature(code.__init__ if is_rule_class else code).parameters.values())
        except ValueError:  # compiled code, which does not say what it takes
            return inspect.signature(lambda **_: None)
        n_passed = 1 if is_rule_class else 0 if self.role == "estimator" else 2
        if not any(each.kind == each.VAR_POSITIONAL for each in parameters[:n_passed]):
            if sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) < n_passed:
                passed = "logits, labels" if self.role == "rule" else "n_features, n_classes"
                raise UserError(f'The {self.role} "{self.name}" must take ({passed}) as its first two arguments.')
            parameters = parameters[n_passed:]
        return inspect.Signature([each for each in parameters if each.kind >= each.POSITIONAL_OR_KEYWORD])


def shipped_parts(role: Role) -> list[str]:
    if role == "estimator":
        return sorted(ESTIMATORS)
    return [found.name for found in iter_modules([str(Path(__file__).with_name(f"{role}s"))])]


def _plain(value: Any) -> Any:
    """YAML reads 1e-3 as a string, and a grid search passes tuples and NumPy's numbers."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, str) and _EXPONENT.fullmatch(value):
        return float(value)
    return value.tolist() if hasattr(value, "tolist") else value
