import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from processes import config_file
from toys import blobs, config, dataset_of, tabular_recipes

import truthgap
from truthgap.analyses.networks.analysis import search_results
from truthgap.datasets.noise import Noise
from truthgap.store.results import read_result
from truthgap.store.selection import select_runs
from truthgap.sweeps import train as job
from truthgap.sweeps.config import LeaderboardConfig, read_config
from truthgap.sweeps.leaderboard.gap import gap_and_accuracy
from truthgap.sweeps.leaderboard.outcome import get_conditions, make_outcome
from truthgap.sweeps.leaderboard.plan import REAL_ERRORS, Task, make_methods, plan_tasks
from truthgap.sweeps.leaderboard.run import leaderboard, leaderboard_among, leaderboard_files
from truthgap.sweeps.train import NoisyView, SeedView

BOARD = config(models=["gce"], seeds=1, budget=2)
ODD_NAME = "[my] 100% <b>a|b</b> & $x_#{~^\\ λΩéж"
FIELD = ["dense", "gce", "elr", "mixup", "logistic", ODD_NAME, "co_teaching (told)", "majority"]


def methods(**changes):
    return {each.name: each for each in make_methods(LeaderboardConfig(**{**BOARD, **changes}), Path())}


def simulated(accuracy, gap=lambda dataset, place: 0.1, n_datasets=14, balanced=None, n_seeds=2):
    """The arguments of `make_outcome` for made-up scores, which are functions of a dataset's and a recipe's number."""
    chosen = LeaderboardConfig(**BOARD)
    field = methods(models=[*FIELD[:5], "nce_rce", {"name": "co_teaching", "knows_noise": "told"}]).values()
    field = [replace(each, name=name) for each, name in zip(field, FIELD, strict=True)]
    (first,) = plan_tasks(chosen, [dataset_of(blobs())], field)
    tasks = [Task(first.condition, replace(first.dataset, name=f"d{n}"), first.noise, 0) for n in range(n_datasets)]
    rng = np.random.default_rng(0)
    scores = pd.DataFrame(
        {"condition": first.condition.key, "dataset": f"d{n}", "seed": seed, "recipe": name, "setting": "default"}
        | dict.fromkeys(["test_acc", "test_acc_last"], accuracy(n, place) + (seed - (n_seeds - 1) / 2) / 50)
        | {"balanced_acc": (balanced or accuracy)(n, place), "collapsed": float(name == "majority"), "ceiling": np.nan}
        | dict.fromkeys(["aug_norm", "matched_aug_norm"], gap(n, place))
        | {"noisy_val_acc": rng.random(), "cpu_seconds": 1 + place, "n_runs": 2, "n_failed": 0, "cause": None}
        | {"n_published": 0}
        for n in range(n_datasets)
        for place, name in enumerate(FIELD)
        for seed in range(n_seeds)
    )
    return scores, chosen, tasks, field, []


def planted(dataset, place):
    """gce, and still more the told recipe, beat dense everywhere; elr loses everywhere; the rest go up and down."""
    return 0.7 + (1 + dataset) / 1000 * [0, 5, -5, (-1) ** dataset, -((-1) ** dataset), 0, 9, -12][place]


@pytest.mark.parametrize("name", ["leaderboard", "leaderboard_cluster"])
def test_every_shipped_recipe_gets_the_same_budget_and_only_marked_rows_are_told(name):
    chosen, base = read_config(LeaderboardConfig, name, {})
    field = {each.name: each for each in make_methods(chosen, base)}
    assert set(tabular_recipes()) <= set(field)
    assert len(chosen.seeds) == 3
    for row, method in field.items():
        distinct = {json.dumps(recipe.settings) for recipe in method.settings}
        assert len(distinct) == {"auto": 1, "majority": 1}.get(row, chosen.budget), row  # which have nothing to choose
        if not method.settings[0].is_estimator:
            rates = [recipe.training.learning_rate for recipe in method.settings]
            assert len(set(rates[:2])) == 2, row
            assert chosen.budget == 2 or min(rates) < 0.001 < max(rates), row
        assert {recipe.settings.get("knows_noise") == "told" for recipe in method.settings} == {"(told)" in row}


def test_settings_start_at_the_default_spread_evenly_and_grow_without_changing():
    def values(budget, search):
        field = methods(models=[{"name": "gce", "search": search}], budget=budget)
        return [recipe.value_of(next(iter(search))) for recipe in field["gce"].settings]

    assert values(4, {"q": [0.2, 1]}) == [0.7, 0.8, 0.4, 0.6] == values(9, {"q": [0.2, 1]})[:4]
    assert values(3, {"l2": {"low": 1e-5, "high": 0.1, "log": True}}) == [0, 0.01, 0.0001]
    assert values(9, {"q": {"values": [0.3, 0.7, 0.9]}, "learning_rate": {"values": [0.001]}}) == [0.7, 0.9, 0.3]
    fixed = methods(models=[{"name": "gce", "q": 0.5}])["gce q=0.5"]
    assert {recipe.value_of("q") for recipe in fixed.settings} == {0.5}


def test_every_network_tries_the_same_learning_rates_whatever_else_it_searches():
    rate_first = {"name": "gce", "search": {"learning_rate": {"low": 1e-4, "high": 0.01, "log": True}, "q": [0.2, 1]}}
    field = methods(models=["elr", "dividemix", rate_first], budget=3)
    for name in ("dense", "elr", "dividemix", "gce"):
        assert [each.training.learning_rate for each in field[name].settings] == [0.001, 0.0003162, 0.003162], name


def test_a_recipe_file_given_by_keyword_counts_from_the_current_folder(tmp_path, monkeypatch):
    def q_of_mine(board, **changes):
        field = make_methods(*read_config(LeaderboardConfig, board, changes))
        return next(each.settings[0].value_of("q") for each in field if each.name == "mine")

    monkeypatch.chdir(tmp_path)
    Path("other").mkdir()
    Path("other/board.yaml").write_text("datasets: [core5]\n")
    Path("other/mine.yaml").write_text("rule: gce\nq: 0.2\n")
    assert q_of_mine("other/board.yaml", models="mine.yaml") == 0.2
    Path("mine.yaml").write_text("rule: gce\nq: 0.3\n")
    assert q_of_mine("other/board.yaml", models=[{"name": Path("mine.yaml")}]) == 0.3
    assert q_of_mine("leaderboard", models=["elr"], add=["mine.yaml"]) == 0.3


def test_noises_that_share_their_runs_do_draw_the_same_labels():
    two, three = dataset_of(blobs(n_classes=2)), replace(dataset_of(blobs()), name="three")
    chosen = LeaderboardConfig(**BOARD, noise={"types": ["pair", "instance"], "rates": [0, 0.4]})
    tasks = plan_tasks(chosen, [two, three], [])
    assert [each.noise.type for each in tasks] == ["symmetric"] * 2 + ["instance", "symmetric", "pair", "instance"]
    asked = {"clean": Noise("instance", 0), "pair_40": Noise("pair", 0.4), "instance_40": Noise("instance", 0.4)}
    for each in tasks:
        used, meant = (NoisyView(SeedView(each.dataset, 0), noise) for noise in (each.noise, asked[each.condition.key]))
        assert np.array_equal(used.given, meant.given)
        assert np.array_equal(used.val_given, meant.val_given)
    both = plan_tasks(LeaderboardConfig(**BOARD, noise={"types": ["symmetric", "pair"]}), [two, three], [])
    assert [each.dataset.name for each in both if each.condition.key == "pair_40"] == ["three"]


@pytest.mark.usefixtures("no_figures")
def test_setting_and_epoch_are_those_of_the_best_noisy_validation_whatever_the_test_rows(store, tmp_path, monkeypatch):
    board = {**BOARD, "models": [{"name": "gce", "search": {"learning_rate": {"values": [1e-7, 0.03]}}}], "seeds": 3}
    honest = leaderboard(board, budget=3).scores.query("recipe == 'gce'")
    runs = truthgap.load_runs("toy").query("model == 'gce'")
    for row in honest.itertuples():
        curves = {}
        for run in runs[runs["seed"] == row.seed].itertuples():
            train, gap = (store.client.get_metric_history(run.run_id, key) for key in ("train_acc", "matched_gap"))
            curves[run.variant] = {a.step: a.value - b.value for a, b in zip(train, gap, strict=True)}
        variant = f"gce {row.setting}".removesuffix(" default")
        assert len(curves) == 3
        assert curves[variant][row.epoch] == pytest.approx(max(max(curve.values()) for curve in curves.values()))
        assert row.test_acc == runs.set_index(["variant", "seed"]).at[(variant, row.seed), "test_acc_best"]
        of_seed = runs[runs["seed"] == row.seed]
        by_balanced = of_seed[
            of_seed["noisy_val_balanced_acc_best"] > of_seed["noisy_val_balanced_acc_best"].max() - 1e-9
        ]
        assert row.balanced_acc in by_balanced["test_balanced_acc_best"].tolist()

    def with_useless_test_rows(dataset, seed):
        view = SeedView(dataset, seed)
        view.test = replace(view.test, features=np.zeros_like(view.test.features))
        return view

    monkeypatch.setattr(job, "SeedView", with_useless_test_rows)
    monkeypatch.setattr("truthgap.sweeps.plan.PROTOCOL", -1)  # so that the runs are trained anew
    spoiled = leaderboard(board, budget=3).scores.query("recipe == 'gce'")
    assert spoiled[["setting", "epoch"]].equals(honest[["setting", "epoch"]])
    assert spoiled["test_acc"].mean() == pytest.approx(1 / 3) != honest["test_acc"].mean()


@pytest.mark.usefixtures("no_figures")
def test_a_users_recipe_joins_with_one_flag_trains_alone_and_is_not_hidden_by_a_smaller_board(
    store, truthgap_cli, tmp_path
):
    (tmp_path / "loss.py").write_text(
        "def mine(logits, labels, power=1.0):\n"
        "    return (1 - logits.softmax(1)[range(len(labels)), labels]).clamp(min=1e-6) ** power\n"
    )
    (tmp_path / "mine.yaml").write_text("rule: loss.py:mine\nsearch: {power: [0.5, 2.0]}\n")
    board = config_file(tmp_path, BOARD)
    assert leaderboard(board).values["n_trained"] == 5
    status, out, _ = truthgap_cli("leaderboard", board, "--add", tmp_path / "mine.yaml", "--json")
    values = json.loads(out)
    assert (status, values["n_runs"], values["n_trained"]) == (0, 7, 2)
    assert sum(values[f"symmetric_40.{name}.rank"] for name in ("dense", "gce", "mine", "majority")) == 10
    assert values["symmetric_40.mine.cpu_seconds"] > 0

    smaller = leaderboard(board)
    assert (smaller.values["n_trained"], "mine" in smaller.page.read_text(encoding="utf-8")) == (0, False)
    assert "mine" in (store.folder / "leaderboards" / "toy" / "index.html").read_text(encoding="utf-8")
    (summary,) = store.search([store.experiment("toy")], kind="summary")
    assert leaderboard_among(store.search([store.experiment("toy")])) == summary
    assert set(read_result(store, summary).tables["overview"].frame["recipe"]) == {"dense", "gce", "mine", "majority"}
    assert "True labels only score the result" in summary.tags["mlflow.note.content"]

    def reported():
        return search_results(store, select_runs(store, store.experiment("toy")))

    assert "Outdated" not in reported().findings[0]
    with (tmp_path / "loss.py").open("a") as file:
        file.write("# edited\n")
    assert reported().findings[0].startswith("Outdated: this result is from before an edit of loss.py")


@pytest.mark.usefixtures("no_figures")
def test_failures_are_shown_rank_last_and_are_tried_again(store, truthgap_cli, tmp_path):
    (tmp_path / "loss.py").write_text(
        "import os, torch\n"
        "def fragile(logits, labels):\n"
        f"    if len(labels) == 26 and not os.path.exists({str(tmp_path / 'mended')!r}):  # iris's last batch\n"
        "        raise MemoryError('no room')\n"
        "    return torch.nn.functional.cross_entropy(logits, labels, reduction='none')\n"
    )
    wild = {"name": "gce", "search": {"learning_rate": {"values": [1e30]}}}
    board = config_file(tmp_path, {**BOARD, "models": [wild, {"name": "fragile", "rule": "loss.py:fragile"}]})
    status, out, _ = truthgap_cli("leaderboard", board, "--out", tmp_path / "out")
    failures = pd.read_csv(tmp_path / "out" / "failures.csv").set_index("recipe")
    table = pd.read_csv(tmp_path / "out" / "standings.csv").set_index("recipe")
    assert (status, "no room" in out, "no room" in failures.at["fragile", "cause"]) == (1, True, True)
    assert failures.loc["gce", ["cause", "counted as 0"]].tolist() == ["diverged", 0]
    assert table.loc["fragile", ["rank", "test_acc", "n_failed"]].tolist() == [4, 0, 2]
    assert table["test_acc"][["dense", "gce"]].min() > 0

    (tmp_path / "mended").touch()
    again = leaderboard(board)
    assert (again.values["n_trained"], again.values["n_failed"], again.failures) == (2, 1, {})


@pytest.mark.usefixtures("no_figures")
def test_real_errors_are_one_condition_and_missing_tables_are_said_to_be(store, tmp_path):
    def write(frame, name):
        (path := tmp_path / "real-noise/sources" / name).parent.mkdir(parents=True)
        frame.to_csv(path, index=False)

    # Simulated, in the layout of two of the sources.
    rng, true = np.random.default_rng(0), np.arange(120) % 2
    given, size = true ^ (np.arange(120) < 24), true + rng.normal(0, 0.3, 120)
    write(pd.DataFrame({"buggy_B2": given, "buggy_AG": true, "buggy_RA": true, "ns": size}), "commits/activemq.csv")
    masses = {"BI-RADS assessment": 4 + given, "Age": size, "Shape": 1, "Margin": 2, "Density": "?", "Severity": true}
    write(pd.DataFrame(masses), "mammographic/mammographic_masses.data")
    board = {**BOARD, "datasets": ["sklearn:iris", "real_errors"], "noise": {"types": ["pair", "natural"]}}
    result = leaderboard(board, data=tmp_path, budget=1, real_error_seeds=2)
    assert result.scores.query("recipe == 'gce'").groupby(["condition", "dataset"]).size().to_dict() == {
        ("pair_40", "iris"): 1,
        ("real_errors", "commits"): 2,
        ("real_errors", "mammographic"): 2,
    }
    assert result.failures == {}
    clean = truthgap.load_runs("toy").query("noise_rate == 0 and model == 'gce'")
    ceilings = result.study.tables["ceilings"].frame
    assert ceilings.iloc[0, :3].tolist() == ["commits", "a rule", "20%"]
    assert set(clean.query("dataset == 'commits'")["n_features"]) == {1}  # no other column of labels
    assert result.values["real_errors.gce.ceiling"] == pytest.approx(clean["test_acc_best"].mean())
    assert "real:movies" in result.study.notes[-1]
    assert "cifar10n:worst" in result.study.notes[-1]


@pytest.mark.usefixtures("no_figures")
def test_the_findings_name_what_was_planted_and_a_told_recipe_cannot_win():
    result = make_outcome(*simulated(planted))
    assert result.values["symmetric_40.best"] == "gce"
    assert result.values["symmetric_40.gce.holm_p"] == pytest.approx(7 * 2 / 2**14)
    assert "ahead by accuracy: co_teaching (told)" in result.findings[0]
    assert result.findings[0].endswith("better than dense by both: co_teaching (told), gce. Reliably worse: elr.")
    assert result.values["symmetric_40.gce.test_acc_sd"] == pytest.approx(0.02 / 2**0.5)
    assert [result.values[f"symmetric_40.{name}.n_collapsed"] for name in ("gce", "majority")] == [0, 14]


@pytest.mark.usefixtures("no_figures")
def test_a_recipe_that_leads_by_accuracy_alone_neither_wins_nor_beats_dense():
    result = make_outcome(*simulated(planted, balanced=lambda n, place: planted(n, {1: 2, 2: 1}.get(place, place))))
    values = result.values
    assert "best mean rank by accuracy goes to gce (2.0 of 8, scoring 0.73" in result.findings[0]
    assert [values[key] for key in ("best", "best_by_accuracy", "best_by_balanced_acc")] == [None, "gce", "elr"]
    assert [values[f"symmetric_40.gce.{key}"] for key in ("rank", "balanced_rank")] == [2, 7]
    assert values["symmetric_40.n_beat_dense"] == 1  # the told recipe


@pytest.mark.usefixtures("no_figures")
def test_the_headline_counts_each_dataset_of_each_condition_once():
    scores, chosen, tasks, field, _ = simulated(planted)
    few, _, real, _, _ = simulated(lambda dataset, place: 0.5 + (FIELD[place] == "elr") / 10, n_datasets=2)
    both = pd.concat([scores, few.assign(condition=REAL_ERRORS.key)])
    result = make_outcome(both, chosen, [*tasks, *(replace(each, condition=REAL_ERRORS) for each in real)], field, [])
    # gce is second on 14 datasets, by 0.0375 on average, and shares the places 2 to 8 on two more.
    rank, score = f"{(14 * 2 + 2 * 5) / 16:.1f}", f"{(14 * 0.7375 + 2 * 0.5) / 16:.3f}"
    assert result.findings[0].startswith("Over 14 datasets and 2 conditions, gce has the best mean rank")
    assert (
        f"({rank} and {rank} of 8), and scores {score} and {score}; dense stopped early has 0.675" in result.findings[0]
    )
    assert result.findings[0].endswith("reliably better than dense in 1 of 1 tested condition.")
    overview = result.tables["overview"]
    assert overview.frame.set_index("recipe").loc[["gce", "majority"], "collapsed"].tolist() == [0, 14]
    assert "too few for a mark under real errors." in overview.caption


@pytest.mark.usefixtures("no_figures")
def test_a_winner_that_shares_the_first_place_of_one_ranking_is_said_to():
    elr_as_gce = simulated(planted, n_datasets=2, balanced=lambda n, place: planted(n, {2: 1}.get(place, place)))
    assert "(2.0 and 2.5 of 8), level with elr by balanced accuracy, and" in make_outcome(*elr_as_gce).findings[0]


@pytest.mark.usefixtures("no_figures")
def test_too_few_datasets_or_seeds_give_no_verdict_and_ties_no_winner():
    few = make_outcome(*simulated(planted, n_datasets=4))
    one_seed = make_outcome(*simulated(planted, n_seeds=1))
    for result, caveat in ((few, "at least 9 datasets"), (one_seed, "at least 2 seeds")):
        assert (caveat in result.findings[0], result.values["symmetric_40.n_beat_dense"]) == (True, None)
        assert caveat in result.tables["overview"].caption
        assert "eliably" not in " ".join([*result.findings, *(each.caption for each in result.figures.values())])
    assert "tie for the best mean rank" in make_outcome(*simulated(lambda *_: 1.0, n_datasets=1)).findings[0]


@pytest.mark.parametrize(
    ("gap", "says"),
    [
        (lambda dataset, place: 0.3 - place / 100, "strongly predicts its accuracy at the last epoch (a smaller gap"),
        (lambda dataset, place: place / 100, "the wrong way"),
        # Hard datasets have large gaps, which says nothing of the recipes.
        (lambda dataset, place: 0.5 - dataset / 30 + (-1) ** dataset * place / 1000, "is not shown to predict its"),
        (lambda dataset, place: 0, "cannot be held against"),
    ],
)
@pytest.mark.usefixtures("no_figures")
def test_the_gap_is_said_to_predict_accuracy_only_if_it_does_within_datasets(gap, says):
    scores, _, tasks, field, _ = simulated(lambda dataset, place: 0.5 + dataset / 30 + place / 1000, gap)
    assert says in gap_and_accuracy(scores, get_conditions(tasks), field).findings[0]


@pytest.fixture(scope="module")
def files():
    arguments = simulated(planted, lambda dataset, place: place / 100)
    return leaderboard_files(make_outcome(*arguments), get_conditions(arguments[2]))


def test_a_users_name_stays_text_in_the_page_and_in_markdown(files):
    assert "<b>a" not in files["index.html"]
    assert files["index.html"].index("gce has the best mean rank") < files["index.html"].index("<table")
    rows = [line for line in files["symmetric_40.md"].splitlines() if line.startswith("|")]
    assert (len(rows), {row.replace("\\|", "").count("|") for row in rows}) == (2 + len(FIELD), {10})
    assert {"symmetric_40_ranks.pdf", "symmetric_40_time.svg", "gap.svg"} <= set(files)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
def test_the_latex_tables_compile(files, tmp_path):
    caption, _, table = files["symmetric_40.tex"].removeprefix("% ").partition("\n")
    assert all(part in files["leaderboard.tex"] for part in (caption, table.strip(), "True labels only score"))
    (tmp_path / "leaderboard.tex").write_text(files["leaderboard.tex"], encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "leaderboard.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout[-2000:]
    assert "Overfull" not in compiled.stdout
    assert (tmp_path / "leaderboard.pdf").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"models": ["dense"]}, "a recipe besides dense"),
        ({"add": [{"name": "gce", "search": {"q": [0.1, 0.2]}}]}, 'both called "gce"'),
        ({"models": [{"name": "gce", "search": {"q": [1, 0]}}]}, 'Recipe "gce": search.q: .*low below high'),
        ({"models": [{"name": "gce", "knows_noise": "told"}]}, 'no setting "knows_noise"'),
        ({"noise": {"types": ["natural"]}}, "own given and true labels"),
    ],
)
def test_a_bad_config_is_refused_before_anything_trains(changes, message):
    with pytest.raises(truthgap.UserError, match=message):
        leaderboard({**BOARD, **changes}, dry_run=True)
