"""Published claims, and the rules that hold them against results."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from math import inf, isfinite, nan
from typing import Literal, Self

from pydantic import model_validator

from truthgap.base.config import Config
from truthgap.results.result import StudyResult
from truthgap.stats import SIGNIFICANCE, Interval
from truthgap.stats.intervals import Sample, of_correlation, of_d, of_mean, of_median, of_sd, of_share, widened

TOLERANCE = 0.1
CLOSEST_FIRST = ("paper", "subset", "substitute")
UNIT_TABLES = ("people", "by_dataset")  # what the names of tables with a row a unit start with

Outcome = Literal["reproduced", "differs", "inconclusive", "restated", "needs data"]
MEANINGS: dict[Outcome, str] = {
    "reproduced": (
        "On the paper's own data, we are within 10% of its figure or on the stated side of its bound. On another "
        'sample, the figure is inside our interval, and "no effect" is outside.'
    ),
    "differs": "On the paper's own data we are further off. On another sample, the figure is outside our interval.",
    "inconclusive": 'Our interval holds both the figure and "no effect", or the sampling error is not known.',
    "restated": "The value is copied from the dataset's own summary columns, so it counts for nothing.",
    "needs data": "No real public data at hand gives the value. Simulated data and your own never count.",
}


class Sampling(Config):
    """What kind of figure a claim is, which decides how far another sample may move it."""

    statistic: Literal["mean", "median", "sd", "share", "correlation", "d", "estimate", "p"]
    paper_n: float = inf
    n: tuple[str, ...] = ()  # the key of the size of our sample, or of each of two groups
    units: str | None = None  # or else the column with a value a unit, if it is not named as the result is
    least: float = -inf  # that the figure can be, if its statistic does not say
    most: float = inf

    def size(self, key: str, result: StudyResult) -> float:
        """Of our sample, all groups together."""
        return sum(self._sizes(key, result))

    def _sizes(self, key: str, result: StudyResult) -> list[float]:
        units = self._units(key, result)
        return [_number(result, name) for name in self.n] or [nan if units is None else len(units)]

    def _units(self, key: str, result: StudyResult) -> Sample | None:
        column = self.units or key
        frames = (table.frame for name, table in result.tables.items() if name.startswith(UNIT_TABLES))
        return next((frame[column].dropna().to_numpy(float) for frame in frames if column in frame), None)

    def interval(self, key: str, value: float, result: StudyResult) -> Interval | None:
        """An `estimate` brings its own interval, as the values `KEY_low` and `KEY_high`."""
        units, sizes = self._units(key, result), self._sizes(key, result)
        if not all(size > 1 for size in sizes):
            return None
        n = 1 / sum(1 / size for size in sizes)
        of_units = {"mean": of_mean, "median": of_median, "sd": of_sd}
        of_size = {"share": of_share, "correlation": of_correlation, "d": of_d}
        if self.statistic in of_size:
            found = of_size[self.statistic](value, n, self.paper_n)
        elif self.statistic in of_units and units is not None:
            found = of_units[self.statistic](units, self.paper_n)
        else:
            own = Interval(value, _number(result, f"{key}_low"), _number(result, f"{key}_high"))
            found = widened(own, n, self.paper_n)
        if not isfinite(found.high - found.low):
            return None
        return Interval(found.value, max(found.low, self.least), min(found.high, self.most))


class Sizes(Config):
    """How large our sample and the paper's are, where `sampling` does not say or a reader needs their `unit`."""

    unit: str
    ours: str | int | None = None  # the key of its value
    paper: int | None = None


class MainClaim(Config):
    """What a paper sets out to show. The claims that `decide` it give its verdict; the rest support it."""

    text: str
    caveat: str | None = None


class Claim(Config):
    """One statement of a paper: a figure (`published`), or a bound (`above`, `below`, or both)."""

    text: str
    where: str
    result: str  # the key of the value that it is held against
    published: Decimal | None = None  # quoted in YAML, so that "0.000" keeps its digits
    above: float | None = None
    below: float | None = None
    supports: str | None = None  # the name of its main claim, if that is not the study's first
    decides: bool = False
    measure: str | None = None  # what the figure is, to begin the sentence on a claim that decides
    sizes: Sizes | None = None
    sampling: Sampling | None = None
    no_effect: float | str = 0  # the figure if there were nothing to find, or its key
    null_p: str | None = None  # the key of the p-value against the effect's null
    requires: str | None = None  # the key of a yes-or-no value without which it cannot hold, such as a good fit
    other_data: str | None = None  # what stands in for the paper's data, even in a result that has the rest of it
    substitute: str | None = None  # what stands in for something that the paper leaves undefined
    restates: str | None = None  # the file whose summary columns give the value
    told_noise: bool = False  # it is about a recipe that was told the noise
    needs: str | None = None  # the command that gets the data, if it is not the study's

    @model_validator(mode="after")
    def _is_figure_or_bound(self) -> Self:
        if (self.published is None) == (self.above is None and self.below is None):
            raise ValueError('a claim takes either "published", or "above" and/or "below".')
        return self

    @property
    def paper_n(self) -> float:
        """NaN if the paper gives none."""
        if self.sizes and self.sizes.paper:
            return self.sizes.paper
        return self.sampling.paper_n if self.sampling and isfinite(self.sampling.paper_n) else nan

    def our_n(self, result: StudyResult) -> float:
        if self.sizes and (ours := self.sizes.ours):
            return _number(result, ours) if isinstance(ours, str) else ours
        return self.sampling.size(self.result, result) if self.sampling else nan

    @property
    def span(self) -> tuple[float, float]:
        """Where the paper puts the value: a figure to its rounding, or between bounds."""
        if self.published is None:
            return -inf if self.above is None else self.above, inf if self.below is None else self.below
        rounding = 0.5 * 10.0 ** int(self.published.as_tuple().exponent)
        return float(self.published) - rounding, float(self.published) + rounding

    @property
    def tolerated(self) -> tuple[float, float]:
        """Where a value from the paper's own data may lie."""
        if self.published is None:
            return self.span
        figure, (low, high) = float(self.published), self.span
        return min(low, figure - TOLERANCE * abs(figure)), max(high, figure + TOLERANCE * abs(figure))

    def holds_for(self, value: float) -> bool:
        low, high = self.tolerated
        return low < value < high if self.published is None else low <= value <= high

    @property
    def stated(self) -> str:
        if self.published is not None:
            return str(self.published)
        bounds = ((">", self.above), ("<", self.below))
        return " and ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)


@dataclass(frozen=True)
class Verdict:
    claim: Claim
    outcome: Outcome
    value: float | None = None
    other_data: str | None = None  # what stood in for the paper's data
    interval: Interval | None = None  # on other data: where the paper's figure should lie
    no_effect: float = 0
    within_null: bool = False
    command: str | None = None
    source: str | None = None  # of the result that gave the value
    n: float = nan  # the size of our sample

    @property
    def stand_in(self) -> str | None:
        """Why our data or definition is not the paper's."""
        return "; ".join(filter(None, [self.other_data, self.claim.substitute])) or None

    @property
    def is_reversed(self) -> bool:
        """Whether it differs not in size but in direction."""
        if self.outcome != "differs" or self.value is None:
            return False
        low, high = self.claim.span
        return self.value < self.no_effect <= low or high <= self.no_effect < self.value


def judge(claims: Sequence[Claim], results: Sequence[StudyResult], needs: str) -> list[Verdict]:
    """Hold each claim against the result that has its value and whose data is closest to the paper's."""
    real = [result for basis in CLOSEST_FIRST for result in results if result.basis == basis]
    verdicts = []
    for claim in claims:
        result = next((result for result in real if isfinite(_number(result, claim.result))), None)
        if result:
            verdicts.append(_verdict(claim, result))
        elif result := next((result for result in real if _does_not_vary(claim, result)), None):
            n = claim.our_n(result)
            verdicts.append(Verdict(claim, "inconclusive", other_data=claim.other_data, source=result.source, n=n))
        else:
            verdicts.append(Verdict(claim, "needs data", command=claim.needs or needs))
    return verdicts


def _does_not_vary(claim: Claim, result: StudyResult) -> bool:
    """Whether a correlation is undefined though its points are there. Running its command again would not help."""
    is_correlation = claim.sampling is not None and claim.sampling.statistic == "correlation"
    return is_correlation and claim.result in result.values and claim.our_n(result) > 3


def together(deciding: Sequence[Verdict]) -> Outcome:
    """The verdict of a main claim: it is reproduced only if all that decides it is."""
    worst_first: tuple[Outcome, ...] = ("differs", "needs data", "inconclusive", "reproduced")
    outcomes = {verdict.outcome for verdict in deciding}
    return next((outcome for outcome in worst_first if outcome in outcomes), "restated")


def _verdict(claim: Claim, result: StudyResult) -> Verdict:
    value = _number(result, claim.result)
    other_data = claim.other_data if result.basis == "paper" else f"{result.basis} data ({result.source})"
    no_effect = _number(result, claim.no_effect) if isinstance(claim.no_effect, str) else claim.no_effect
    is_met, interval = result.values.get(claim.requires or "", True), None
    outcome: Outcome = "inconclusive"
    if claim.restates:
        outcome = "restated"
    elif not other_data:
        outcome = "reproduced" if claim.holds_for(value) and is_met else "differs"
    elif claim.sampling and claim.sampling.statistic == "p":
        # A sample that shows no effect settles nothing, whether the paper found one or not.
        if value < SIGNIFICANCE:
            outcome = "reproduced" if claim.holds_for(value) else "inconclusive" if claim.below else "differs"
    elif claim.sampling and is_met and (interval := claim.sampling.interval(claim.result, value, result)):
        low, high = claim.span
        if interval.high < low or high < interval.low:
            outcome = "differs"
        elif no_effect < interval.low or interval.high < no_effect:
            outcome = "reproduced"
    within_null = _number(result, claim.null_p or "") >= SIGNIFICANCE
    return Verdict(
        claim, outcome, value, other_data, interval, no_effect, within_null, source=result.source, n=claim.our_n(result)
    )


def _number(result: StudyResult, key: str) -> float:
    value = result.values.get(key)
    return value if isinstance(value, int | float) else nan
