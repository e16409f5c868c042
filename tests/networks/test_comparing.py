"""How recipes are compared, and on which runs claims are judged. All runs here are simulated."""

import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from planted_runs import curves_of, draw_nothing, experiment_of, grid, stored_run
from scipy import stats as scipy_stats

import truthgap
from truthgap import stats
from truthgap.analyses.claims import judge
from truthgap.analyses.networks import analysis as study
from truthgap.analyses.networks.comparisons import against_early_stopping
from truthgap.analyses.networks.data import builtin_config_runs
from truthgap.analyses.networks.own_test_set import own_test_set
from truthgap.analyses.study import read_study
from truthgap.base.hashing import generator
from truthgap.datasets.sources import resolve
from truthgap.results.comparison import compare, readable
from truthgap.store.reading import run_table
from truthgap.store.selection import select
from truthgap.sweeps.config import SweepConfig, read_config
from truthgap.sweeps.plan import make_recipes

LEVEL = {"dense": 0.6, "better": 0.7, "third": 0.9}


@pytest.fixture(autouse=True)
def _planted_curves(monkeypatch):
    monkeypatch.setattr("truthgap.analyses.networks.data.read_curves", curves_of)


@pytest.fixture
def analysed(monkeypatch):
    draw_nothing(monkeypatch)
    return lambda runs: study.in_depth(experiment_of(runs))


def accuracy(variant, dataset, seed):
    return LEVEL[variant] + generator(variant, dataset, seed).normal(0, 0.005)


@pytest.mark.parametrize(("datasets", "seeds"), [("a", (0, 1)), ("abcd", (0,))])
def test_an_incomplete_recipe_is_listed_and_changes_nothing_for_the_others(analysed, datasets, seeds):
    pair = [run for rate in (0.2, 0.4) for run in grid(accuracy, ["dense", "better"], "abcd", (0, 1), noise_rate=rate)]
    third = [run for rate in (0.2, 0.4) for run in grid(accuracy, ["third"], datasets, seeds, noise_rate=rate)]
    alone, section = analysed(pair), analysed(pair + third)
    assert section.findings == alone.findings
    for prefix in ("", "symmetric_20."):
        assert [section.values.get(f"{prefix}{name}.rank") for name in LEVEL] == [2, 1, None]
        assert section.values[f"{prefix}dense.test_acc"] == alone.values[f"{prefix}dense.test_acc"]
    assert section.tables["comparison"].frame["recipe"].tolist().count("third (incomplete)") == 2
    assert sum("third is incomplete" in note for note in section.notes) == 2


@pytest.mark.parametrize(
    ("groups", "compared"),
    [  # each group: how many recipes, their datasets and their seeds
        ([(2, "abcd", 2), (1, "abc", 2)], (2, 8)),
        ([(2, "abcd", 2), (1, "e", 2)], (2, 8)),
        ([(2, "abc", 2), (9, "a", 2)], (2, 6)),  # many recipes tried on one dataset
        ([(2, "a", 5), (3, "a", 1)], (2, 5)),  # or with one seed
        ([(7, "abcd", 1), (1, "abcdefghijklmnopqrstuvwxyz01234", 1)], (8, 4)),  # one recipe swept far more widely
        ([(6, "abcd", 3), (2, "abcde", 9)], (8, 12)),
        ([(1, "abcdefghijklmnop", 1), (2, "abc", 1)], (1, 16)),
    ],
)
def test_recipes_swept_more_or_less_widely_cost_the_others_no_rank(groups, compared):
    runs = [
        run
        for place, (n_recipes, datasets, n_seeds) in enumerate(groups)
        for run in grid(lambda *_: 0.5, [f"{place}.{n}" for n in range(n_recipes)], datasets, range(n_seeds))
    ]
    complete = compare(run_table(runs)).query("complete")
    assert (len(complete), *set(complete["runs"])) == compared


@pytest.mark.filterwarnings("error::pandas.errors.Pandas4Warning")
def test_seeds_that_only_one_recipe_has_are_left_out(analysed):
    runs = grid(lambda variant, dataset, seed: 0.5 if seed < 2 else 1.0, ["dense"], "abc", range(10))
    section = analysed(runs + grid(lambda *_: 0.6, ["better"], "abc", range(2)))
    assert [section.values[key] for key in ("dense.test_acc", "better.above_dense", "better.rank")] == [0.5, 1, 1]
    assert any("others lack: 24 runs" in note for note in section.notes)


def test_a_small_trial_at_a_higher_rate_does_not_take_the_lead(analysed):
    trial = grid(lambda *_: 0.1, ["dense"], "a", noise_rate=0.8)
    values = analysed(grid(lambda *_: 0.6, ["dense"], "abcd") + trial).values
    assert (values["dense.test_acc"], values["symmetric_80.dense.test_acc"]) == (0.6, 0.1)


def test_natural_noise_is_one_condition(analysed):
    runs = [
        run
        for dataset, rate in zip("abcd", (0.1, 0.2, 0.25, 0.3), strict=True)
        for run in grid(accuracy, ["dense", "better"], dataset, noise_type="natural", noise_rate=rate)
    ]
    section = analysed(runs)
    assert (section.values["dense.datasets"], section.values["better.rank"]) == (4, 1)
    assert section.findings[0].startswith("At natural noise, stopped early, better has the highest")


@pytest.mark.parametrize(
    ("onsets", "shown"),
    [([2, 4, None], "4.0"), ([10, None, None], "none"), ([None] * 3, "none"), ([10, None], "> 30.0")],
)
def test_a_censored_t_star_is_not_shown_as_an_epoch(onsets, shown):
    runs = [
        stored_run({"test_acc": 0.5, "t_star": onset or 50, "t_star_censored": int(not onset)}, dataset=str(place))
        for place, onset in enumerate(onsets)
    ]
    assert readable(compare(run_table(runs)))["T*"].tolist() == [shown]


def test_a_slope_that_one_dataset_carries_is_no_finding(analysed):
    runs = [
        stored_run({"test_acc": 0.9 - gap, "aug_norm": gap * (dataset == "a")}, variant=variant, dataset=dataset)
        for (variant, gap), dataset in product({"dense": 0.2, "better": 0.0}.items(), "abc")
    ]
    section = analysed(runs)
    assert "each unit of" not in " ".join(section.findings)
    assert "too few datasets" in " ".join(section.notes)


def test_a_tie_is_called_a_tie(analysed):
    findings = " ".join(analysed(grid(lambda *_: 0.6, ["dense", "better"], "abcdefg")).findings)
    assert ("highest" in findings, "2 recipes tie" in findings, "share first rank" in findings) == (False, True, True)


def test_one_dataset_is_tested_over_seeds_and_too_few_datasets_or_seeds_not_at_all(analysed):
    section = analysed(grid(accuracy, ["dense", "better"], "a", range(5)))
    expected = scipy_stats.ttest_rel(
        *([accuracy(name, "a", seed) for seed in range(5)] for name in ("better", "dense"))
    )
    assert section.tables["pairwise_tests"].frame["p"].tolist() == pytest.approx([expected.pvalue], rel=1e-6)
    assert re.search("reliably better than dense.*over its 5 seeds.*over 5 seeds: better", " ".join(section.findings))

    for datasets in ("a", "abcd", "abcdefghij"):
        section = analysed(grid(accuracy, ["dense", "better"], datasets))
        assert not re.search("[Rr]eliably", " ".join(section.findings))
        assert section.values["n_beat_early_stopping"] is None


def test_a_recipe_beats_dense_only_with_both_stopped_and_not_by_giving_up_a_class(analysed):
    runs = []
    for (place, stopped), seed in product(enumerate(np.linspace(0.7, 0.8, 8)), (0, 1)):
        leads = {  # at the last epoch, stopped early, and balanced
            "dense": (-0.1, 0, 0),
            "better": (-0.08, stopped / 20, 0.01),
            "steady": (0.02, 0.01 * (-1) ** place, 0),
            "collapsed": (0.1, stopped / 8, -0.2),
        }
        for name, own in leads.items():
            results = dict(
                zip(("test_acc", "test_acc_best", "test_balanced_acc_best"), stopped + np.array(own), strict=True)
            )
            results |= {"collapsed_best": name == "collapsed", "majority_acc": 0.9}
            runs.append(stored_run(results, variant=name, dataset=str(place), seed=seed))
    section = against_early_stopping(experiment_of(runs), ("symmetric", 0.4))
    table = section.tables["early_stopping"].frame.set_index("recipe")
    assert section.values == {"early_stopping_gain": pytest.approx(0.1), "n_beat_early_stopping": 1}
    assert table.loc["better", ["datasets ahead", "Holm p"]].tolist() == ["8 of 8", 3 * 2 / 2**8]
    assert table.loc["steady", ["datasets ahead", "both at the last epoch"]].tolist() == [
        "4 of 8",
        "0.120 [0.120, 0.120]",
    ]

    whole = analysed(runs)
    assert [whole.values[f"collapsed.{key}"] for key in ("rank", "balanced_rank", "n_collapsed")] == [1, 4, 8]
    assert "Reliably worse: no recipe. By balanced accuracy, better ranks first." in " ".join(whole.findings)
    assert [note.fields["names"] for note in whole.notes if note.code == "collapsed_best"] == [["collapsed"]]


def test_a_recipe_that_was_told_the_noise_is_marked_everywhere_and_epochs_are_whole():
    datasets = [str(number) for number in range(7)]
    runs = grid(accuracy, ["dense"], datasets, epochs=3) + grid(
        accuracy, ["better"], datasets, epochs=3, knows_noise="told"
    )
    section = study.in_depth(experiment_of(runs))
    assert [re.search(r"better(?! than| \(told the noise\))", finding) for finding in section.findings] == [None] * 3
    for table in (table for table in section.tables.values() if table.in_report):
        assert ("better *" in set(table.frame["recipe"]), "Told the true noise" in table.caption) == (True, True)
    assert section.tables["pairwise_tests"].caption.endswith("Told the true noise: better.")
    for figure in section.figures.values():
        assert ("better *" in figure.svg, "Told the true noise" in figure.caption) == (True, True)
        assert ">2.5<" not in figure.svg


def test_a_slope_within_groups_reverses_the_pooled_one_and_its_interval_covers():
    rng, level = np.random.default_rng(0), np.repeat(np.arange(12), 6)
    covered = []
    for _ in range(300):
        x = level + rng.random(72) * (level + 1) / 6
        y = 2 * level + (rng.normal(-0.6, 0.2, 12)[level]) * (x - level) + rng.normal(0, 0.02, 72)
        slope, _ = stats.within_slope(x, y, level)
        covered.append(slope.low < -0.6 < slope.high)
    assert slope.value == pytest.approx(np.linalg.lstsq(np.column_stack([x, np.eye(12)[level]]), y)[0][0])
    assert slope.high < 0 < np.corrcoef(x, y)[0, 1]
    assert 0.92 < np.mean(covered) < 0.995


def test_a_slope_that_one_dataset_carries_has_no_interval_and_an_accuracys_ends_at_one():
    slope, p = stats.within_slope([0, 0.2, 0, 0, 0, 1e-4], [0.8, 0.7, 0.5, 0.6, 0.9, 0.8], list("aabbcc"))
    assert (slope.value, np.isnan([slope.low, slope.high, p]).all()) == (pytest.approx(-0.5, abs=1e-3), True)
    assert stats.mean_interval([0.9, 1, 1], within=(0, 1)).high == 1


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
@pytest.mark.parametrize("differences", [[1, 2, -3, 4, 5, 6], [1, 1, 0, -2, 2, 3]])
def test_the_signed_rank_test_of_few_values_is_scipys(differences, alternative):
    expected = scipy_stats.wilcoxon(differences, alternative=alternative).pvalue
    assert stats.wilcoxon_p(differences, alternative) == pytest.approx(expected)


def planned_by(name, **changes):
    """In a config's shape: the wide form is 3 points better than dense, with half its gap."""
    config, base = read_config(SweepConfig, name, changes)
    runs = []
    for (place, source), kind, rate, recipe, seed in product(
        enumerate(resolve(config.datasets, Path())),
        config.noise.types,
        config.noise.rates,
        make_recipes(config, base),
        config.seeds,
    ):
        wide = recipe.name == "sparse_residual_wide"
        gap = (0.5 if wide else 1) * rate * (place % 2 + 0.1) * (1 + recipe.settings.get("alpha", 0.25) / 10) / 2
        level = 0.6 + place / 200 + 0.03 * wide
        results = {"aug_norm": gap, "gap": 2 * gap, "t_star": 50 - 100 * gap, "test_acc": level}
        results["val_acc"] = level - gap / 10 + len(runs) % 7 / 1e4
        details = ", 128 principal components" if source.title.startswith("cifar") else " version 1"
        details = "" if source.title.endswith("pixels") else details
        case = {"dataset": source.title, "data_source": source.title + details, "noise_type": kind, "noise_rate": rate}
        names = {"model": recipe.name, "variant": recipe.variant, "recipe_version": recipe.version}
        others = {"seed": seed, "epochs": config.epochs, "macs": 100 - 50 * wide}
        runs.append(stored_run(results, **recipe.settings, **case, **names, **others))
    return runs


@pytest.mark.parametrize(
    "changes", [{"noise": {"rates": [0.6]}}, {"epochs": 49}, {"seeds": [3, 4, 5]}, {"datasets": ["bundled"]}]
)
def test_a_claim_takes_the_runs_of_its_shipped_config_and_no_others(changes):
    real, others = planned_by("topology"), planned_by("topology", **changes)
    assert builtin_config_runs("topology", select(others, [])) == ([], 360)
    found, _ = builtin_config_runs("topology", select(real + others, []))
    assert {run.run_id for run in found} == {run.run_id for run in real}


def test_a_recipe_that_only_borrows_a_shipped_name_settles_no_claim():
    faster = [replace(run, params=run.params | {"learning_rate": "0.01"}) for run in planned_by("topology")]
    assert builtin_config_runs("topology", select(faster, [])) == ([], 360)


@pytest.mark.usefixtures("no_figures")
def test_planted_effects_come_out_and_every_claim_finds_its_value(store, monkeypatch):
    declared = read_study("networks")
    found = {name: select(planned_by(name), []) for name in declared.settings["pulls"]}
    monkeypatch.setattr(study, "selections", lambda store: found)
    result = truthgap.analyze("networks")
    expected = {
        "breadth.sparse_residual_wide.wins_at_40": 1,
        "breadth.sparse_residual.wins_at_40": 0,
        "breadth.sparse_residual_wide.gain_at_40": 0.03,
        "breadth.dense.clean_aug_norm": 0,
        "noise_types.all.less_gap_at_20": 1,
        "noise_types.macs_ratio": 0.5,
        "topology.sparse_residual.aug_change": 0,
        "alpha_grid.sparse_residual.aug_rho": 1,
        "methods.sparse_residual_wide.rank": 1,
        "prevalence.share_at_0": 0,
    }
    assert {key: result.values[key] for key in expected} == pytest.approx(expected)
    verdicts = {verdict.claim.result: verdict for verdict in judge(declared.claims, [result], "")}
    assert "needs data" not in {verdict.outcome for verdict in verdicts.values()}
    assert {each.n for each in verdicts.values() if each.claim.decides} == {5, 30, 5 * 2 * 10}  # datasets, or runs
    undefined = verdicts["cifar10n_small.t_star_r"]  # all four have one T*
    assert (undefined.outcome, undefined.value, undefined.n) == ("inconclusive", None, 4)
    assert verdicts["noise_types.macs_ratio"].outcome == "differs"
    over_datasets = [each for each in verdicts.values() if each.claim.sampling and not each.claim.sampling.n]
    assert len(over_datasets) == 33
    assert [each.interval.value for each in over_datasets] == pytest.approx([each.value for each in over_datasets])

    found = {"topology": select(planned_by("topology")[1:], [])}
    result = truthgap.analyze("networks")
    assert (result.basis, "359 of the 360" in result.notes[-1]) == ("own", True)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(("n_rows", "rate"), [(50_000, "0.1"), (10_000, "0.1"), (50_000, "0.05")])
def test_only_runs_of_the_full_protocol_stand_beside_the_published_figures(n_rows, rate, monkeypatch):
    data = {"n_rows": str(n_rows), "n_test_rows": "10000", "validation_share": "0.02", "learning_rate": rate}
    runs = [
        replace(run, params=run.params | data, metrics=run.metrics | {"test_acc_max": 0.75})
        for run in planned_by("cifar10n_full")
    ]
    monkeypatch.setattr("truthgap.analyses.networks.data.read_curves", curves_of)
    section = own_test_set(experiment_of(runs))
    table = section.tables["own_test_set"].frame.set_index("recipe")
    assert section.values["own_test.resnet34_elr.test_acc_max"] == 0.75
    if (n_rows, rate) == (50_000, "0.1"):
        assert table["published (oracle)"][["resnet34", "resnet34_dividemix"]].tolist() == [0.777, 0.926]
    else:
        assert "published (oracle)" not in table
