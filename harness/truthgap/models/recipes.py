"""A recipe: an architecture with a rule, an estimator or a LightningModule, and their settings."""

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt

from truthgap.base.config import Config, builtin_names, find, is_yaml_path, read_yaml, validate
from truthgap.base.errors import UserError, suggestion
from truthgap.models.noise_knowledge import KnowsNoise
from truthgap.models.optimizers import RECIPE_KEYS, Schedule, read_optimizer, read_schedule
from truthgap.models.user_code import UserCode, is_reference

if TYPE_CHECKING:  # they need torch, and a saved estimator predicts without it
    from truthgap.models.rule import Rule, StackedRule

# --- The one resolver of what a recipe names: an architecture, rule, estimator or module, shipped or a user's own.

Role = Literal["architecture", "rule", "estimator", "module"]
ROLES: tuple[Role, ...] = ("architecture", "rule", "estimator", "module")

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
_TIMM = re.compile(r"timm:[\w.]+")  # and no address, since a saved model names its architecture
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
        if is_users_part(name):
            return cls(role, name, UserCode.find(name, folder))
        if role == "architecture" and _TIMM.fullmatch(name):
            return cls(role, name)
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
    def needs_images(self) -> bool:
        return self.role == "architecture" and self.is_declared and hasattr(self.code, "image_network")

    @property
    def code(self) -> Any:
        """The module of a declared part; the function or class of any other."""
        if self.own:
            return self.own.load()
        if self.is_declared:
            return import_module(f"truthgap.models.{self.role}s.{self.name.partition(':')[0]}")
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
        return self.role in ("rule", "module") and bool(getattr(self.code, "needs_noise", False))

    @property
    def _signature(self) -> inspect.Signature:
        """Without the two arguments that truthgap passes to a loss function, a network or a module."""
        from truthgap.models.rule import Rule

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
                passed = {"rule": "logits, labels", "module": "input_shape, n_classes"}.get(
                    self.role, "n_features, n_classes"
                )
                raise UserError(
                    f'The {self.role} "{self.name}" must take ({passed}) as its first two arguments.', "bad_recipe"
                )
            parameters = parameters[n_passed:]
        return inspect.Signature([each for each in parameters if each.kind >= each.POSITIONAL_OR_KEYWORD])


def missing_extra(estimator: str) -> str | None:
    """The extra that a shipped estimator needs, unless it is installed."""
    return estimator if estimator in _OF_EXTRAS and not find_spec(estimator) else None


@cache
def builtin_parts(role: Role) -> Sequence[str]:
    if role == "estimator":
        return sorted(ESTIMATORS)
    names = [found.name for found in iter_modules([str(Path(__file__).with_name(f"{role}s"))])]
    return ["timm:NAME" if name == "timm" else name for name in names]


def is_users_part(name: str) -> bool:
    return is_reference(name) and not _TIMM.fullmatch(name)


def _plain(value: Any) -> Any:
    """YAML reads 1e-3 as a string, and a grid search passes tuples and NumPy's numbers."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, str) and _EXPONENT.fullmatch(value):
        return float(value)
    return value.tolist() if hasattr(value, "tolist") else value


# --- A recipe names a learner and its settings in one YAML mapping.

_DEFAULT_NETWORK: dict[Role, str] = {"architecture": "dense", "rule": "cross_entropy"}

Augmentation = Literal["crop", "flip", "cutout"]


class TrainingSettings(Config):
    learning_rate: PositiveFloat = 1e-3
    batch_size: PositiveInt = 32
    l2: NonNegativeFloat = 0.0
    optimizer: Annotated[dict[str, Any], BeforeValidator(read_optimizer)] = {"name": "adam"}
    schedule: Annotated[Schedule, BeforeValidator(read_schedule)] = None
    augment: Annotated[
        tuple[Augmentation, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given or ())
    ] = ()

    @property
    def beyond_stacks(self) -> list[str]:
        """Those of its settings with which a run must train alone."""
        return [key for key in _BEYOND_STACKS if getattr(self, key) != TrainingSettings.model_fields[key].default]


# At their defaults they are no part of a recipe's `settings`, and so of no run's hash.
_BEYOND_STACKS = ("optimizer", "schedule", "augment")
_OF_MODULES = ("batch_size", "augment")  # a LightningModule is given its batches, and decides all else


@dataclass(frozen=True)
class Recipe:
    name: str
    variant: str  # the name, and the settings changed from its file: "sparse_residual alpha=0.5"
    parts: Mapping[Role, Part]  # an architecture and a rule; or an estimator; or a module
    training: TrainingSettings = field(default_factory=TrainingSettings)  # of networks
    search: Mapping[str, Any] = field(default_factory=dict)  # setting -> its range, as a search's config gives it

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what it has cached: a worker can unpickle a user's class only once it has run the user's files."""
        return Recipe, (self.name, self.variant, self.parts, self.training, self.search)

    @property
    def is_estimator(self) -> bool:
        return "estimator" in self.parts

    @property
    def is_module(self) -> bool:
        return "module" in self.parts

    @property
    def is_network(self) -> bool:
        """An architecture with a rule."""
        return "architecture" in self.parts

    @property
    def needs_images(self) -> bool:
        return bool(self.training.augment) or any(part.needs_images for part in self.parts.values())

    @property
    def architecture(self) -> Part:
        return self.parts["architecture"]

    @property
    def rule(self) -> Part:
        return self.parts["rule"]

    @cached_property
    def rule_class(self) -> "type[Rule] | type[StackedRule]":
        from truthgap.models.rule import LossFunction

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
        stated = [key for key in self._training_keys if key not in _BEYOND_STACKS or key in self.training.beyond_stacks]
        return flat | self.training.model_dump(mode="json", include=set(stated))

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
        return self.rule_class.n_networks if self.is_network else 1

    @property
    def stacks_with_others(self) -> bool:
        if not self.is_network:
            return self.is_estimator
        return self.architecture.is_declared and not self.needs_images and not self.training.beyond_stacks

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
        if not self.is_network:
            return self
        architecture = self.architecture
        if architecture.is_declared and "pretrained" in architecture.settings:  # its own weights replace those
            architecture = replace(architecture, settings=architecture.settings | {"pretrained": False})
        rule = self.rule if self.rule_class.has("predict") else Part("rule", _DEFAULT_NETWORK["rule"])
        return Recipe(self.name, self.variant, {"architecture": architecture, "rule": rule})

    def value_of(self, key: str) -> Any:
        """A setting's value, or its default. The key is spelt as in a recipe."""
        part, name = self._owner(key)
        if part:
            return (part.defaults | part.settings).get(name)
        name, dot, within = name.partition(".")
        value = self.training.model_dump(mode="json")[name]
        return (value.get(within) if isinstance(value, dict) else None) if dot else value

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
            if part:
                given[part.role][name] = value
                assigned.append((key, name if len(draft._having(name)) < 2 else key))
            else:
                assigned += [(each, each) for each in _assign(training, key, value, changes, where)]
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
        named = [role for role in ROLES if role in changes]
        whole = next((role for role in (*named, *self.parts) if role not in _DEFAULT_NETWORK), None)
        if whole and (others := [role for role in named if role != whole]):
            raise UserError(
                f'Recipe "{self.name}" names {"a" if whole == "module" else "an"} {whole}, so it can have no '
                f"{'architecture or rule' if others[0] in _DEFAULT_NETWORK else others[0]}.",
                "conflicting_settings",
            )
        parts = {}
        for role in [whole] if whole else _DEFAULT_NETWORK:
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
            if part is None and key.partition(".")[0] in self._training_keys:
                kept[key] = span
            elif part and part.role in self.parts and self.parts[part.role].name == part.name:
                kept[f"{part.role}.{name}" if len(self._having(name)) > 1 else key] = span
        return kept

    def _having(self, name: str) -> list[Part]:
        return [part for part in self.parts.values() if name in part.defaults]

    @property
    def _training_keys(self) -> tuple[str, ...]:
        return () if self.is_estimator else _OF_MODULES if self.is_module else tuple(TrainingSettings.model_fields)

    def _owner(self, key: str) -> tuple[Part | None, str]:
        """Whose setting a key is, None standing for the training, and its name there."""
        prefix, dot, name = key.partition(".")
        if dot and (named := [part for part in self.parts.values() if prefix in (part.role, part.mapping_key)]):
            return named[0], name
        of_training, owners = self._training_keys, self._having(key)
        if dot and prefix in of_training and prefix in ("optimizer", "schedule"):
            return None, key
        if key in of_training and not (owners and key in _BEYOND_STACKS):  # users' code had those names first
            return None, key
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


def _assign(training: dict[str, Any], key: str, value: Any, changes: Mapping[str, Any], where: str) -> list[str]:
    """Change one of the training's settings, or a key within one. Returns the keys that now hold the value."""
    name, dot, within = key.partition(".")
    if name == "optimizer" and dot and within in RECIPE_KEYS:
        name, dot = RECIPE_KEYS[within], ""
        if name in changes:
            raise UserError(f"{where}: {key} and {name} are one setting. Give it once.", "conflicting_settings")
    if dot:
        current = training[name] or {}
        training[name] = (current if isinstance(current, dict) else {"name": current}) | {within: _plain(value)}
        return [key]
    if name != "optimizer" or not isinstance(value, Mapping):
        training[name] = value
        return [name]
    training[name] = {within: _plain(each) for within, each in value.items() if within not in RECIPE_KEYS}
    moved = [within for within in value if within in RECIPE_KEYS]
    return [name, *(_assign(training, f"{name}.{each}", value[each], changes, where)[0] for each in moved)]


def _brief(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).replace(" ", "")
