"""A recipe: an architecture with a rule, or an estimator, and their settings."""

import inspect
import json
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, Literal

from pydantic import JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt

from truthgap.base.config import Config, builtin_names, find, is_yaml_path, read_yaml, validate
from truthgap.base.errors import UserError, suggestion
from truthgap.models.rule import KnowsNoise, LossFunction, Rule, StackedRule
from truthgap.models.user_code import UserCode, is_reference

# --- The one resolver of what a recipe names: an architecture, a rule or an estimator, shipped or a user's own.

Role = Literal["architecture", "rule", "estimator"]
ROLES: tuple[Role, ...] = ("architecture", "rule", "estimator")

# Name -> the class, and a version that is raised whenever the same arguments would train differently.
ESTIMATORS = {
    "auto": ("truthgap.models.auto:Auto", 2),
    "boosted_trees": ("sklearn.ensemble:HistGradientBoostingClassifier", 1),
    "catboost": ("truthgap.models.catboost_trees:CatBoostTrees", 1),
    "logistic": ("sklearn.linear_model:LogisticRegression", 1),
    "majority": ("sklearn.dummy:DummyClassifier", 1),
    "nearest_neighbours": ("sklearn.neighbors:KNeighborsClassifier", 1),
    "random_forest": ("sklearn.ensemble:RandomForestClassifier", 1),
}
_OF_EXTRAS = ("catboost",)  # each is also the name of its recipe, its extra and its library
# The methods that give a booster's predictions round by round, the most telling first.
STAGED_METHODS = ("staged_predict_proba", "staged_decision_function", "staged_predict")
_EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+")


class _Arguments(Config):
    arguments: dict[str, JsonValue]
    knows_noise: KnowsNoise = "told"


@dataclass(frozen=True)
class Part:
    """A shipped architecture or rule declares its `Settings`. Other code has the keywords of its signature."""

    role: Role
    name: str
    own: UserCode | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def named(cls, role: Role, name: object, folder: Path) -> "Part":
        if not isinstance(name, str):
            raise UserError(
                f"{role} takes a name, file.py:name or package.module:name, not {name!r}.", "bad_setting", role=role
            )
        if is_reference(name):
            return cls(role, name, UserCode.find(name, folder))
        if name not in (known := builtin_parts(role)):
            raise UserError(
                f'There is no {role} "{name}". {suggestion(name, known)} Name your own as file.py:name.',
                "unknown_name",
                role=role,
                name=name,
            )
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
        if self.own is None:
            return self.code.VERSION if self.is_declared else ESTIMATORS[self.name][1]
        # Earlier releases counted the rounds of scikit-learn's boosters alone.
        is_booster = self.role == "estimator" and any(hasattr(self.code, name) for name in STAGED_METHODS)
        is_counted_anew = is_booster and not self.code.__module__.startswith("sklearn.")
        return f"{self.own.version}.2" if is_counted_anew else self.own.version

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
            raise UserError(
                f'{where}: {self.mapping_key} do not fit "{self.name}": {error}. {hint}', "bad_recipe"
            ) from None
        return replace(self, settings=arguments | told)

    @property
    def _asks_for_noise(self) -> bool:
        return self.role == "rule" and bool(getattr(self.code, "needs_noise", False))

    @property
    def _signature(self) -> inspect.Signature:
        """Without the two arguments that truthgap passes to a loss function or a network."""
        code = self.code
        if self.role == "rule" and inspect.isclass(code) and not issubclass(code, Rule):
            raise UserError(f'The rule "{self.name}" must be a function, or a subclass of truthgap.Rule.', "bad_recipe")
        is_rule_class = self.role == "rule" and inspect.isclass(code)
        try:
            parameters = list(inspect.signature(code.__init__ if is_rule_class else code).parameters.values())
        except ValueError:  # compiled code, which does not say what it takes
            return inspect.signature(lambda **_: None)
        n_passed = 1 if is_rule_class else 0 if self.role == "estimator" else 2
        if not any(each.kind == each.VAR_POSITIONAL for each in parameters[:n_passed]):
            if sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) < n_passed:
                passed = "logits, labels" if self.role == "rule" else "n_features, n_classes"
                raise UserError(
                    f'The {self.role} "{self.name}" must take ({passed}) as its first two arguments.', "bad_recipe"
                )
            parameters = parameters[n_passed:]
        return inspect.Signature([each for each in parameters if each.kind >= each.POSITIONAL_OR_KEYWORD])


def missing_extra(estimator: str) -> str | None:
    """The extra that a shipped estimator needs, unless it is installed."""
    return estimator if estimator in _OF_EXTRAS and not find_spec(estimator) else None


def builtin_parts(role: Role) -> list[str]:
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


# --- A recipe names a learner and its settings in one YAML mapping: an architecture with a rule, or an estimator.

_DEFAULT_NETWORK: dict[Role, str] = {"architecture": "dense", "rule": "cross_entropy"}


class TrainingSettings(Config):
    learning_rate: PositiveFloat = 1e-3
    batch_size: PositiveInt = 32
    l2: NonNegativeFloat = 0.0


@dataclass(frozen=True)
class Recipe:
    name: str
    variant: str  # the name, and the settings changed from its file: "sparse_residual alpha=0.5"
    parts: Mapping[Role, Part]  # an architecture and a rule, or an estimator
    training: TrainingSettings = field(default_factory=TrainingSettings)  # of networks
    search: Mapping[str, Any] = field(default_factory=dict)  # setting -> its range, as a search's config gives it

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what it has cached: a worker can unpickle a user's class only once it has run the user's files."""
        return Recipe, (self.name, self.variant, self.parts, self.training, self.search)

    @property
    def is_estimator(self) -> bool:
        return "estimator" in self.parts

    @property
    def architecture(self) -> Part:
        return self.parts["architecture"]

    @property
    def rule(self) -> Part:
        return self.parts["rule"]

    @cached_property
    def rule_class(self) -> type[Rule] | type[StackedRule]:
        code = self.rule.code.Rule if self.rule.is_declared else self.rule.code
        return code if isinstance(code, type) else LossFunction

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Everything that the recipe says, as its file would."""
        flat: dict[str, Any] = {role: part.name for role, part in self.parts.items()}
        for part in self.parts.values():
            if part.is_declared:
                shared = {key: value for key, value in part.settings.items() if len(self._having(key)) > 1}
                flat |= {key: value for key, value in part.settings.items() if key not in shared}
                flat |= {part.mapping_key: shared} if shared else {}
            else:
                flat |= {key: value for key, value in part.settings.items() if key not in part.arguments}
                flat[part.mapping_key] = part.arguments
        return flat if self.is_estimator else flat | self.training.model_dump(mode="json")

    @cached_property
    def version(self) -> str:
        return ".".join(str(part.version) for part in self.parts.values())

    @property
    def has_user_code(self) -> bool:
        return any(part.own for part in self.parts.values())

    @property
    def needs_noise(self) -> bool:
        return "knows_noise" in self.settings

    @property
    def n_networks(self) -> int:
        return 1 if self.is_estimator else self.rule_class.n_networks

    @property
    def stacks_with_others(self) -> bool:
        return self.is_estimator or self.architecture.is_declared

    @cached_property
    def stack_key(self) -> str:
        """Equal for recipes that can train together."""
        if self.is_estimator or not self.stacks_with_others:
            return json.dumps([self.settings, self.version])
        code = self.architecture.code
        shape = {key: value for key, value in self.architecture.settings.items() if key not in code.PER_NETWORK}
        steps = [self.training.learning_rate, self.training.batch_size, self.rule_class.averages_weights]
        return json.dumps([self.architecture.name, shape, *steps])

    def for_predicting(self) -> "Recipe":
        """Without what only training needs: the rule, unless it says how its networks predict together."""
        if self.is_estimator:
            return self
        rule = self.rule if self.rule_class.has("predict") else Part("rule", _DEFAULT_NETWORK["rule"])
        return Recipe(self.name, self.variant, {"architecture": self.architecture, "rule": rule})

    def value_of(self, key: str) -> Any:
        """A setting's value, or its default. The key is spelt as in a recipe."""
        part, name = self._owner(key)
        return (part.defaults | part.settings).get(name) if part else getattr(self.training, name)

    def changed(self, changes: Mapping[str, Any], folder: Path = Path()) -> "Recipe":
        """With other parts, named from `folder`, or other settings. The variant says what differs."""
        where = f'Recipe "{self.name}"'
        draft = replace(self, parts=self._parts_after(changes, folder))
        given = {role: dict(part.settings) for role, part in draft.parts.items()}
        training, assigned = self.training.model_dump(), []
        if "arguments" in changes and "architecture" in given and draft.architecture.own:
            given["architecture"] = {}  # a network's arguments are given whole
        for key, value in _spelt_out(changes, where).items():
            part, name = draft._owner(key)
            (given[part.role] if part else training)[name] = value
            assigned.append((key, name if len(draft._having(name)) < 2 else key))
        parts = {role: part.with_settings(given[role], where) for role, part in draft.parts.items()}
        new = Recipe(self.name, self.variant, parts, validate(TrainingSettings, training, where))
        new = replace(new, search=new._searchable(changes["search"]) if "search" in changes else new._kept(self))

        differences: dict[str, object] = {
            role: part.name for role, part in parts.items() if role in changes and part.name != self.settings.get(role)
        }
        for key, label in assigned:
            if not self._has_value(key, new.value_of(key)):
                differences[label] = new.value_of(key)
        labels = [f"{label}={_brief(differences[label])}" for label in sorted(differences)]
        return replace(new, variant=" ".join([self.variant, *labels]))

    def _parts_after(self, changes: Mapping[str, Any], folder: Path) -> dict[Role, Part]:
        """A new part keeps those settings of the old one that it has too."""
        if "estimator" in changes and changes.keys() & _DEFAULT_NETWORK.keys():
            raise UserError(
                f'Recipe "{self.name}" names an estimator, so it can have no architecture or rule.',
                "conflicting_settings",
            )
        if self.is_estimator and changes.keys() & _DEFAULT_NETWORK.keys():
            raise UserError(
                f'Recipe "{self.name}" is an estimator, which has no architecture or rule to change.',
                "conflicting_settings",
            )
        parts = {}
        for role in ROLES[2:] if "estimator" in changes or self.is_estimator else ROLES[:2]:
            old = self.parts.get(role)
            new = Part.named(role, changes[role], folder) if role in changes else None
            if new and old and new.name != old.name:
                old = replace(old, settings={k: v for k, v in old.settings.items() if k in new.defaults})
            part = replace(new, settings=old.settings) if new and old else new or old
            parts[role] = part or Part(role, _DEFAULT_NETWORK[role])
        return parts

    def _searchable(self, search: object) -> dict[str, Any]:
        if not isinstance(search := search or {}, Mapping):
            raise UserError(
                f'Recipe "{self.name}": search takes a mapping, such as {{q: [0.1, 1]}}, not {search!r}.', "bad_setting"
            )
        for key in search:
            self._owner(str(key))
        return {str(key): span for key, span in search.items()}

    def _kept(self, old: "Recipe") -> dict[str, Any]:
        """The old one's search, without the settings of parts that have gone."""
        kept = {}
        for key, span in old.search.items():
            part, name = old._owner(key)
            if part is None and not self.is_estimator:
                kept[key] = span
            elif part and part.role in self.parts and self.parts[part.role].name == part.name:
                kept[f"{part.role}.{name}" if len(self._having(name)) > 1 else key] = span
        return kept

    def _having(self, name: str) -> list[Part]:
        return [part for part in self.parts.values() if name in part.defaults]

    def _owner(self, key: str) -> tuple[Part | None, str]:
        """Whose setting a key is, None standing for the training, and its name there."""
        prefix, dot, name = key.partition(".")
        if dot and (named := [part for part in self.parts.values() if prefix in (part.role, part.mapping_key)]):
            return named[0], name
        of_training = [] if self.is_estimator else list(TrainingSettings.model_fields)
        if key in of_training:
            return None, key
        owners = self._having(key)
        if len(owners) > 1:
            raise UserError(
                f'Recipe "{self.name}": both its architecture and its rule have a setting "{key}". Say whose it is: '
                f"architecture.{key} or rule.{key}.",
                "bad_setting",
                key=key,
            )
        if not owners:
            known = [*self.parts, *(name for part in self.parts.values() for name in part.defaults), *of_training]
            raise UserError(
                f'Recipe "{self.name}" has no setting "{key}". {suggestion(key, known, "Settings")}',
                "unknown_setting",
                key=key,
            )
        return owners[0], key

    def _has_value(self, key: str, value: object) -> bool:
        try:
            return bool(self.value_of(key) == value)
        except UserError:  # the setting came with a new part
            return False


def load_recipe(name: str | Path, changes: Mapping[str, Any] | None = None, base: Path = Path()) -> Recipe:
    """A shipped recipe or a recipe file, with some settings changed; or, under a new name, the changes alone."""
    if changes and changes.keys() & set(ROLES) and _is_new_name(str(name), base):
        return recipe_from(str(name), changes, base)
    path = find("models", name, "recipe", base)
    declared = read_yaml(path)
    title = str(declared.pop("name", path.stem))
    declared.pop("description", None)
    recipe = recipe_from(title, declared, path.parent)
    return recipe.changed(changes, base) if changes else recipe


def recipe_from(name: str, settings: Mapping[str, Any], folder: Path = Path()) -> Recipe:
    return replace(Recipe(name, name, {}).changed(settings, folder), variant=name)


def _is_new_name(name: str, base: Path) -> bool:
    """A near miss of a shipped name is taken for a slip, which would otherwise train the default network."""
    near = get_close_matches(name, builtin_names("models"), cutoff=0.85)
    return not (near or is_yaml_path(name) or (base / name).is_file())


def _spelt_out(changes: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The settings among the changes, with `arguments: {q: 1}` as `arguments.q`."""
    flat: dict[str, Any] = {}
    for key, value in changes.items():
        if key in ("arguments", "rule_arguments"):
            if not isinstance(value or {}, Mapping):
                raise UserError(
                    f"{where}: {key} takes a mapping, such as {{q: 0.7}}, not {value!r}.", "bad_setting", key=key
                )
            flat |= {f"{key}.{name}": each for name, each in (value or {}).items()}
        elif key not in (*ROLES, "search"):
            flat[str(key)] = value
    return flat


def _brief(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).replace(" ", "")
