"""The first paper's experiments on networks."""

from collections.abc import Mapping
from math import hypot

import numpy as np
import pandas as pd

from truthgap import stats
from truthgap.analyses.networks import figures
from truthgap.analyses.networks.comparisons import early_prediction
from truthgap.analyses.networks.data import Experiment, under, where
from truthgap.results.comparison import BASELINE, MEASURABLE_GAP, show_t_star
from truthgap.results.formatting import show, show_interval, show_p
from truthgap.results.result import Keyed, ResultTable, Section, Value, keyed_under, prefixed

# --- The paper's designs on 30 datasets of our choosing: win rates, noise types, wiring.

NARROW, WIDE = FORMS = ("sparse_residual", "sparse_residual_wide")
_TIE = 1e-9


def paired(means: pd.DataFrame, variant: str, baseline: str = BASELINE) -> pd.DataFrame:
    """`variant` minus `baseline`, a row a dataset, averaged over whatever conditions `means` holds."""
    ours, theirs = (where(means, variant=v).groupby("dataset").mean(numeric_only=True) for v in (variant, baseline))
    return (ours - theirs).assign(macs_ratio=ours["macs"] / theirs["macs"]).dropna(subset="aug_norm")


def share(holds: pd.Series) -> stats.Interval:
    return stats.share_interval(holds.sum(), len(holds))


def _summary(by_dataset: pd.Series) -> float:
    return by_dataset.mean() if by_dataset.dtype == bool else by_dataset.median()


def _percent(interval: stats.Interval) -> str:
    return f"{interval.value:.0%} [{interval.low:.0%}, {interval.high:.0%}]"


def _by_dataset(experiment: Experiment, columns: dict[str, pd.Series]) -> Section:
    """What each value is the median or the share of, from which a verdict takes its sampling error."""
    frame = pd.DataFrame(columns).astype(float).add_prefix(f"{experiment.name}.").reset_index(names="dataset")
    caption = f'The values of "{experiment.name}" on each dataset.'
    return Section(tables={f"by_dataset_{experiment.name}": ResultTable(frame, caption, in_report=False)})


def methods(experiment: Experiment) -> Section:
    """Extended Data Table 1."""
    means = experiment.means.set_index("dataset").assign(has_gap=lambda table: table["aug_norm"] > MEASURABLE_GAP)
    results = ("aug_norm", "t_star", "has_gap", "val_acc")
    columns = {f"{variant}.{name}": own[name] for variant, own in means.groupby("variant") for name in results}
    return _by_dataset(experiment, columns)


def win_rates(experiment: Experiment) -> Section:
    section, rows, columns = Section(), [], dict[str, pd.Series]()
    by_form: dict[str, dict[float, stats.Interval]] = {form: {} for form in FORMS}
    for form, wins in by_form.items():
        for rate, means in experiment.means.groupby("noise_rate"):
            lead = paired(means, form)["test_acc"]
            wins[rate], gain = share(lead > _TIE), stats.bootstrap_interval(lead, np.median)
            section.values |= prefixed(f"{form}.wins_at_{100 * rate:.0f}", wins[rate])
            section.values |= prefixed(f"{form}.gain_at_{100 * rate:.0f}", gain)
            columns |= {f"{form}.wins_at_{100 * rate:.0f}": lead > _TIE, f"{form}.gain_at_{100 * rate:.0f}": lead}
            rows.append((form, rate, len(lead), _percent(wins[rate]), show_interval(gain), stats.wilcoxon_p(lead)))
    headings = ["recipe", "noise rate", "datasets", "beats dense", "median gain in test accuracy", "Wilcoxon p"]
    section.tables["win_rates"] = ResultTable(
        pd.DataFrame(rows, columns=headings),
        "Sparse-residual against dense at the last epoch of both, as in the paper, with 95% intervals.",
    )
    section.figures["win_rates"] = figures.win_rates(by_form)
    return section.add(_against_clean_labels(experiment)).add(_by_dataset(experiment, columns))


def _against_clean_labels(experiment: Experiment) -> Section:
    """A network's null is the same run with clean labels."""
    section, rows = Section(), []
    for variant, suffix in ((BASELINE, ""), (NARROW, None), (WIDE, "_sparse")):
        means = where(experiment.means, variant=variant)
        noisy = under(means, experiment.noisiest).set_index("dataset")
        clean = where(means, noise_rate=0).set_index("dataset")["aug_norm"].reindex(noisy.index)
        excess = (noisy["aug_norm"] - clean).dropna().to_numpy()
        if not len(excess):
            continue
        p = stats.sign_flip_p(excess, lambda flipped: flipped.mean(axis=-1))
        keyed = keyed_under(f"{variant}.")
        section.record(f"{variant}.", excess=excess.mean())
        rows.append(
            {
                "recipe": variant,
                "noisy labels": noisy["aug_norm"].mean(),
                "clean labels": keyed("clean_aug_norm", clean.mean()),
                "excess": show_interval(stats.mean_interval(excess)),
                "permutation p": keyed("excess_p", p),
            }
        )
        if variant == BASELINE:
            section.findings.append(
                f"Dense networks have a gap with clean labels too: AUG_norm {show(clean.mean())}, against "
                f"{show(noisy['aug_norm'].mean())} at {experiment.noisiest[1]:.0%} noise "
                f"(means over datasets; {show_p(p)})."
            )
        if suffix is not None:
            runs = where(under(experiment.finished, experiment.noisiest), variant=variant)
            mean, low, high = stats.mean_band(experiment.unit_curves(runs, "gap"), within=stats.SIGNED_SHARE)
            curve = pd.DataFrame({"x": np.arange(1, len(mean) + 1), "mean": mean, "low": low, "high": high})
            units = pd.DataFrame({"gap": noisy["aug_norm"], "null": clean, "outcome": noisy["val_acc"]})
            section.tables[f"system_curve{suffix}"] = ResultTable(curve, f"The gap of {variant}", in_report=False)
            section.tables[f"system_units{suffix}"] = ResultTable(
                units.reset_index(names="unit"), variant, in_report=False
            )
    section.add_table("clean_labels", rows, "Mean AUG_norm beside its null.")
    return section


def noise_types(experiment: Experiment) -> Section:
    """Extended Data Table 2."""
    section, rows, columns = Section(), [], dict[str, pd.Series]()
    for rate, at_rate in experiment.means.groupby("noise_rate"):
        for kind, means in [("all", at_rate), *at_rate.groupby("noise_type")]:
            lead = paired(means, WIDE)
            results = {
                "aug_change": lead["aug_norm"],
                "less_gap": lead["aug_norm"] < -_TIE,
                "acc_change": lead["test_acc"],
                "better": lead["test_acc"] > _TIE,
                "delayed": lead["t_star"] > _TIE,
            }
            columns |= {f"{kind}.{name}_at_{100 * rate:.0f}": each for name, each in results.items()}
            shown = (_percent(share(each)) if each.dtype == bool else each.median() for each in results.values())
            rows.append((rate, kind, *shown))
    columns["macs_ratio"] = paired(experiment.means, WIDE)["macs_ratio"]
    section.values = {key: _summary(each) for key, each in columns.items()}
    headings = [
        "noise rate",
        "noise type",
        "median change of AUG",
        "less gap",
        "median gain in accuracy",
        "more accurate",
        "T* later",
    ]
    caption = f"{WIDE} minus dense at the last epoch (the paper's Extended Data Table 2). "
    caption += f"Its median share of dense's multiply-accumulates is {show(section.values['macs_ratio'])}."
    section.tables["noise_types"] = ResultTable(pd.DataFrame(rows, columns=headings), caption)
    return section.add(_by_dataset(experiment, columns))


def topology(experiment: Experiment) -> Section:
    """Extended Data Table 3."""
    section, rows, columns = Section(), [], dict[str, pd.Series]()
    for form in FORMS:
        lead = paired(experiment.means, f"{form} wiring=random_regular", form)
        row = {"recipe": form, "datasets": len(lead)}
        for heading, key, by_dataset in (
            ("median change of AUG", f"{form}.aug_change", lead["aug_norm"]),
            ("share within 0.01", f"{form}.within_0.01", lead["aug_norm"].abs() < 0.01),
            ("median change of accuracy", f"{form}.acc_change", lead["test_acc"]),
        ):
            columns[key] = by_dataset
            row[heading] = Keyed(key, _summary(by_dataset))
        rows.append(row | {"Wilcoxon p": Keyed(f"{form}.acc_p", stats.wilcoxon_p(lead["test_acc"]))})
    section.add_table("topology", rows, "Random regular minus expander wiring, at the last epoch.")
    return section.add(_by_dataset(experiment, columns))


# --- The paper's experiments on its five core datasets: prevalence, and the alpha grid.

STRONG_GAP = 0.05


def prevalence(experiment: Experiment) -> Section:
    means, runs = experiment.means, experiment.finished
    bins = [-np.inf, MEASURABLE_GAP, STRONG_GAP, np.inf]
    size = pd.cut(means["aug_norm"], bins, right=False, labels=["absent", "weak", "strong"])
    counts = pd.crosstab(means["noise_rate"], size, dropna=False)
    measurable = (size != "absent").groupby(means["noise_rate"]).mean()
    by_rate = means.groupby("noise_rate")["aug_norm"].mean()

    dense, sparse = where(runs, variant=BASELINE), where(runs[runs["noise_rate"] > 0], variant=NARROW)
    section = Section(
        {
            "share": (size != "absent").mean(),
            **{f"share_at_{100 * rate:.0f}": value for rate, value in measurable.items()},
            "clean_aug_norm": by_rate.get(0.0),
            "smallest_rise_with_noise": by_rate.diff().min(),
            **prefixed("dense_gap_accuracy", stats.spearman(dense["gap"], dense["val_acc"])),
            **prefixed("sparse_gap_accuracy", stats.spearman(sparse["gap"], sparse["val_acc"])),
        },
        figures={"prevalence": figures.prevalence(means, counts)},
    )
    noisiest = under(runs, experiment.noisiest)
    return section.add(
        early_prediction(experiment, noisiest[noisiest["variant"].isin([BASELINE, NARROW])], "early_prediction_core")
    )


def trend(by_alpha: pd.Series) -> float:
    """Spearman's rho with alpha; 0 for a result that does not move at all."""
    return 0.0 if by_alpha.nunique() == 1 else stats.spearman(by_alpha.index, by_alpha).r


def _means_shown(runs: pd.DataFrame) -> tuple[float, str, float]:
    onset = show_t_star(runs["t_star"].mean(), runs["t_star_censored"].max() > 0, runs["epochs"].max())
    return runs["aug_norm"].mean(), onset, runs["test_acc"].mean()


def alpha_grid(experiment: Experiment) -> Section:
    """How the gap and accuracy change with the sparse branch's weight."""
    runs, section, rows, moves = experiment.finished, Section(), [], []
    results = {"aug_norm": "AUG_norm", "t_star": "T* (epochs)", "test_acc": "test accuracy"}
    dense = where(runs, variant=BASELINE)
    for form in FORMS:
        own = where(runs, model=form)
        if not len(own):
            continue
        by_alpha = own.groupby("alpha")[list(results)]
        by_dataset = own.pivot_table(index="alpha", columns="dataset", values="aug_norm")
        with_gap = by_dataset.loc[:, by_dataset.mean() > MEASURABLE_GAP]
        section.values |= {
            f"{form}.aug_rho": trend(by_alpha.median()["aug_norm"]),
            f"{form}.t_star_rho": trend(by_alpha.median()["t_star"]),
            f"{form}.monotonic_share": (with_gap.diff().iloc[1:] > 0).all().mean(),
            f"{form}.best_alpha": by_alpha.mean()["test_acc"].idxmax(),
            f"{form}.dense_excess": dense["aug_norm"].mean() - by_alpha.mean()["aug_norm"].max(),
        }
        rows += [(form, alpha, *_means_shown(each)) for alpha, each in own.groupby("alpha")]
        least, most = by_alpha.mean()["aug_norm"].iloc[[0, -1]]
        moves.append(f"from {show(least)} to {show(most)} for {form}")
    section.findings.append(f"From the least alpha to the greatest, AUG_norm goes {', and '.join(moves)}.")
    rows.append((BASELINE, np.nan, *_means_shown(dense)))
    section.tables["alpha_grid"] = ResultTable(
        pd.DataFrame(rows, columns=["recipe", "alpha", *results.values()]),
        "The alpha grid at the last epoch: means over datasets and seeds. T* is only a lower bound where some runs "
        "have no onset.",
    )
    section.figures["alpha_grid"] = figures.alpha_grid(runs, FORMS, results)
    return section


# --- The boundary between synthetic noise and people's errors.


def image_noise(experiment: Experiment, *, on_pixels: bool = False) -> Section:
    """Across recipes, within each noise: how well AUG_norm and T* go with accuracy."""
    means = experiment.means[experiment.means["noise_rate"] > 0]
    noises = (
        pd.get_dummies(means.groupby(["dataset", "noise_rate"]).ngroup(), drop_first=True, dtype=float).to_numpy().T
    )
    section = Section()
    for result in ("aug_norm", "t_star"):
        section.values |= prefixed(result, stats.pearson(means[result], means["val_acc"], *noises))
    kind = "CIFAR-10N's human labels" if experiment.noisiest[0] == "natural" else "CIFAR-10 with synthetic noise"
    seen = "train a small convolutional network" if on_pixels else "see features of the images"
    section.figures[experiment.name] = figures.image_noise(
        means, f"{kind}: a point a recipe, seeds averaged. The recipes {seen}: not the paper's network."
    )
    return section


def strength_against_synthetic(values: Mapping[str, float]) -> dict[str, Value]:
    """|r| of AUG_norm with accuracy under human labels, minus that under synthetic noise, with Zou's interval."""
    strengths = []
    for kind in ("natural", "synthetic"):
        if f"cifar_{kind}.aug_norm_r" not in values:
            return {}
        r, low, high = (values[f"cifar_{kind}.aug_norm_{name}"] for name in ("r", "low", "high"))
        strengths.append((r, r - low, high - r) if r >= 0 else (-r, high - r, r - low))
    (human, human_down, human_up), (synthetic, down, up) = strengths
    lead = human - synthetic
    interval = stats.Interval(lead, max(lead - hypot(human_down, up), -1), min(lead + hypot(human_up, down), 1))
    return prefixed("natural_minus_synthetic_strength", interval)
