"""The papers' claims in the report: a verdict and a sentence each, as a table and as Markdown."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isfinite

import pandas as pd

from truthgap.analyses.claims import MEANINGS, Claim, MainClaim, Outcome, Verdict, together
from truthgap.analyses.study import StudyDeclaration
from truthgap.results.formatting import Bold, markdown_table, show, show_interval

# --- The papers' main claims, each with one verdict and one sentence, and each figure placed for its plot.

_PLURALS = {"differs": "differ", "needs data": "need data"}


@dataclass(frozen=True)
class Conclusion:
    study: StudyDeclaration
    claim: MainClaim
    deciding: list[Verdict]
    supporting: list[Verdict]

    @property
    def outcome(self) -> Outcome:
        return together(self.deciding)

    @property
    def decisive(self) -> Verdict:
        """The figure that the sentence is about."""
        fitting = [verdict for verdict in self.deciding if verdict.outcome == self.outcome]
        return max(fitting, key=lambda verdict: verdict.is_reversed)

    @property
    def sentence(self) -> str:
        verdict, interval, claim = self.decisive, self.decisive.interval, self.decisive.claim
        measure = claim.measure or f'The figure for "{claim.text.rstrip(".")}"'
        paper = f"the paper's {claim.stated} ({_size(claim.paper_n, claim)})"
        if verdict.value is None:
            return f"{measure} cannot be held against {paper} with the data at hand."
        where = "in our sample" if verdict.other_data else "on the same data"
        found = f"{measure} is {show(verdict.value)} {where} ({_size(verdict.n, claim)})"
        if verdict.is_reversed:
            relation = f"the opposite direction to {paper}"
        elif verdict.outcome == "differs":
            is_there = interval and not interval.low <= verdict.no_effect <= interval.high
            relation = f"an effect in the same direction, but not {paper}" if is_there else f"not {paper}"
        elif verdict.outcome == "inconclusive":
            relation = f"which fits both {paper} and no effect" if interval else f"with no interval to test {paper}"
        else:
            relation = f"within sampling error of {paper}" if interval else f"in line with {paper}"
        return f"{found}, {relation}{'; the effect does not exceed its null' * verdict.within_null}."


def _size(n: float, claim: Claim) -> str:
    if not isfinite(n):
        return "sample size not given"
    return f"{n:,.0f} {claim.sizes.unit}" if claim.sizes else f"n = {n:,.0f}"


def sizes(verdict: Verdict) -> str:
    """Of both samples, as far as they are known."""
    both = (("ours", verdict.n), ("the paper's", verdict.claim.paper_n))
    return ", ".join(f"{whose} {_size(n, verdict.claim)}" for whose, n in both if isfinite(n))


def make_conclusions(study: StudyDeclaration, verdicts: Sequence[Verdict]) -> list[Conclusion]:
    first, found = next(iter(study.main_claims), None), []
    for name, claim in study.main_claims.items():
        own = [verdict for verdict in verdicts if (verdict.claim.supports or first) == name]
        deciding, supporting = ([each for each in own if each.claim.decides == wanted] for wanted in (True, False))
        found.append(Conclusion(study, claim, deciding, supporting))
    return found


def tally(judged: Iterable[Verdict | Conclusion | Outcome]) -> str:
    """`3 reproduced, 1 differs, 2 need data`."""
    counts = Counter(each if isinstance(each, str) else each.outcome for each in judged)
    return ", ".join(
        f"{counts[outcome]} {_PLURALS.get(outcome, outcome) if counts[outcome] > 1 else outcome}"
        for outcome in MEANINGS
        if counts[outcome]
    )


def wording(verdict: Verdict) -> str:
    if verdict.outcome == "restated" and verdict.value is not None and not verdict.claim.holds_for(verdict.value):
        return "restated, not as published"
    return "differs: reversed" if verdict.is_reversed else verdict.outcome


@dataclass(frozen=True)
class Plot:
    """One figure on an axis of its own, in percent of the width."""

    ours: float
    interval: tuple[float, float] | None
    paper: float | None
    accepted: tuple[float, float] | None  # a bound's side, or the 10% around a figure of the same data
    no_effect: float | None


def make_plot(verdict: Verdict) -> Plot | None:
    claim, interval = verdict.claim, verdict.interval
    if verdict.value is None:
        return None
    accepted = claim.tolerated if claim.published is None or not verdict.other_data else None
    ends = (interval.low, interval.high) if interval else ()
    has_no_effect = isfinite(verdict.no_effect) and not claim.result.endswith("_p")
    shown = [verdict.value, *ends, *(accepted or claim.span), verdict.no_effect if has_no_effect else 0]
    least, most = (extreme(filter(isfinite, shown)) for extreme in (min, max))

    def place(value: float) -> float:
        return round(min(100, max(0, 8 + 84 * (value - least) / (most - least or 1))), 1)

    return Plot(
        place(verdict.value),
        (place(interval.low), place(interval.high)) if interval else None,
        None if claim.published is None else place(float(claim.published)),
        (place(accepted[0]), place(accepted[1])) if accepted else None,
        place(verdict.no_effect) if has_no_effect else None,
    )


# --- The verdicts as a table, and as Markdown.

MARKS = {
    "†": "Other data than the paper's, or our definition in place of one that it leaves open.",
    "‡": "The effect does not exceed its null (p of 0.05 or more).",
    "*": "The recipe was told the true noise.",
}


def marks(verdict: Verdict) -> str:
    applies = (verdict.stand_in, verdict.within_null, verdict.claim.told_noise)
    return " ".join(mark for mark, holds in zip(MARKS, applies, strict=True) if holds)


def ours(verdict: Verdict) -> str:
    return show_interval(verdict.interval) if verdict.interval else show(verdict.value)


def claim_table(conclusions: Sequence[Conclusion]) -> pd.DataFrame:
    """A row a claim, in the order of the studies' files."""
    of_claim = {id(each.claim): (main, each) for main in conclusions for each in (*main.deciding, *main.supporting)}
    studies = {main.study.study: main.study for main in conclusions}
    return pd.DataFrame(
        {
            "study": main.study.study,
            "claim": verdict.claim.text,
            "where": verdict.claim.where,
            "published": verdict.claim.stated,
            "ours": verdict.value,
            "verdict": verdict.outcome,
            "stand_in": verdict.stand_in,
            "within_null": verdict.within_null,
            "command": verdict.command,
            "low": verdict.interval.low if verdict.interval else None,
            "high": verdict.interval.high if verdict.interval else None,
            "reversed": verdict.is_reversed,
            "told_noise": verdict.claim.told_noise,
            "main_claim": main.claim.text,
            "main_verdict": main.outcome,
            "decides": verdict.claim.decides,
            "n": verdict.n,
            "paper_n": verdict.claim.paper_n,
        }
        for main, verdict in (of_claim[id(claim)] for study in studies.values() for claim in study.claims)
    )


def as_markdown(conclusions: Sequence[Conclusion]) -> str:
    lines = [f"Of {len(conclusions)} main claims: {tally(conclusions)}.", ""]
    lines += _table(
        ("main claim", "verdict", "why"),
        ((main.claim.text, _verdict(main.decisive), main.sentence) for main in conclusions),
    )
    lines += [f"- `{mark}` {meaning}" for mark, meaning in MARKS.items()]
    for main in conclusions:
        lines += ["", f"## {main.claim.text}", "", *([main.claim.caveat, ""] if main.claim.caveat else [])]
        rows = (
            (
                Bold(claim.text) if claim.decides else claim.text,
                claim.where,
                claim.stated,
                ours(each),
                _verdict(each),
            )
            for each in (*main.deciding, *main.supporting)
            for claim in [each.claim]
        )
        lines += _table(("claim (bold: it decides)", "where", "published", "ours", "verdict"), rows)[:-1]
    return "\n".join([*lines, ""])


def _verdict(verdict: Verdict) -> str:
    return f"{wording(verdict)} {marks(verdict)}".strip()


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    return [*markdown_table(pd.DataFrame(rows, columns=list(headings), dtype=object)).splitlines(), ""]
