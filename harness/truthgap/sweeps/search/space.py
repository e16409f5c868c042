"""The space of settings that a search spans."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from scipy.stats import qmc

from truthgap.base.config import Config, validate
from truthgap.base.errors import UserError
from truthgap.models.recipes import Recipe
from truthgap.sweeps.config import MAX_TRIALS, Range, Ranges, SearchConfig

PAPER_ALPHAS = (0.1, 0.25, 0.5, 1.0)
_SPREAD_POINTS = 1024

Space = dict[str, BaseDistribution]


class _Declared(Config):
    search: Ranges


def declared_ranges(recipe: Recipe) -> dict[str, Range]:
    """What the recipe's own key `search` spans."""
    return validate(_Declared, {"search": recipe.search}, f'Recipe "{recipe.name}"').search


def ranges_for(config: SearchConfig, recipes: Sequence[Recipe]) -> list[dict[str, Range]]:
    """For each recipe, the config's ranges of settings that it has; if there are none, its own."""
    shared: list[dict[str, Range]] = [{} for _ in recipes]
    for name, span in config.search.items():
        refusals = []
        for recipe, own in zip(recipes, shared, strict=True):
            try:
                recipe.value_of(name)
                own[name] = span
            except UserError as refusal:
                refusals.append(str(refusal))
        if len(refusals) == len(recipes):
            raise UserError("\n".join(refusals), "bad_search_space")
    ranges = [own or declared_ranges(recipe) for recipe, own in zip(recipes, shared, strict=True)]
    for recipe, own in zip(recipes, ranges, strict=True):
        if not own:
            raise UserError(
                f'There is nothing to search for the recipe "{recipe.name}". Give it or the config a key `search`, '
                "such as {l2: [0, 0.01]}.",
                "missing_setting",
            )
    return ranges


def make_space(ranges: Mapping[str, Range], recipe: Recipe) -> Space:
    """A range is of whole numbers where the recipe's setting is."""
    space: Space = {}
    for name, span in ranges.items():
        if span.values is not None or span.low is None or span.high is None:
            space[name] = CategoricalDistribution(span.values or ())
        elif _is_whole(name, span.low, span.high, recipe):
            space[name] = IntDistribution(int(span.low), int(span.high), log=span.log)
        else:
            space[name] = FloatDistribution(span.low, span.high, log=span.log)
    return space


def _is_whole(name: str, low: float, high: float, recipe: Recipe) -> bool:
    """By the ends first, since a default such as `q=1` may stand for a float; without a default, 0 to 1 is a share."""
    if not (low.is_integer() and high.is_integer()):
        return False
    if (current := recipe.value_of(name)) is not None:
        return isinstance(current, int)
    return high - low > 1


def get_ends(span: BaseDistribution) -> tuple[Any, ...]:
    if isinstance(span, IntDistribution | FloatDistribution):
        return span.low, span.high
    return span.choices if isinstance(span, CategoricalDistribution) else ()


def make_grid(space: Space) -> list[dict[str, Any]]:
    """Every combination of listed values and whole numbers; for a range of alpha, the paper's four."""
    axes: dict[str, Any] = {}
    for name, span in space.items():
        if isinstance(span, CategoricalDistribution):
            axes[name] = span.choices
        elif isinstance(span, IntDistribution):
            axes[name] = range(span.low, span.high + 1)
        elif isinstance(span, FloatDistribution):
            axes[name] = [alpha for alpha in PAPER_ALPHAS if name == "alpha" and span.low <= alpha <= span.high]
        if not axes[name]:
            raise UserError(f"The grid sampler needs the values of {name} listed: {{values: [...]}}.", "bad_setting")
    if prod(map(len, axes.values())) > MAX_TRIALS:
        raise UserError(f"The grid has more than {MAX_TRIALS:,} points. List fewer values, or use tpe.", "over_limit")
    return [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]


def spread_over(space: Space, shared: str | None = None) -> Iterator[dict[str, Any]]:
    """Different points, of which the first few, however many, cover the space evenly: Sobol's sequence.

    Its corner is left out, and its centre, which is usually near the default, comes after the two points beside it.
    The setting `shared` always has the sequence's second coordinate, and so the same values whatever else is searched.
    """
    if not space:
        return
    coordinates: list[str | None] = [name for name in space if name != shared]
    if shared in space:
        coordinates = [coordinates[0] if coordinates else None, shared, *coordinates[1:]]
    shares = qmc.Sobol(len(coordinates), scramble=False).random(_SPREAD_POINTS)[[2, 3, 1, *range(4, _SPREAD_POINTS)]]
    shares = shares[:, [coordinates.index(name) for name in space]]
    points = (tuple(map(_value_at, space.values(), row.tolist())) for row in shares)
    for point in dict.fromkeys(points):
        yield dict(zip(space, point, strict=True))


def _value_at(span: BaseDistribution, share: float) -> Any:
    if isinstance(span, CategoricalDistribution):
        return span.choices[int(share * len(span.choices))]
    assert isinstance(span, IntDistribution | FloatDistribution)
    value = span.low * (span.high / span.low) ** share if span.log else span.low + share * (span.high - span.low)
    # Rounded, so that a run's hash does not rest on the last bit of a power.
    rounded = round(value) if isinstance(span, IntDistribution) else float(f"{value:.4g}")
    return min(max(rounded, span.low), span.high)
