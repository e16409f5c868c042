import html
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from phone import labels_of, unreadable
from planted_runs import draw_nothing
from refusals import refused
from toys import blobs, config

import truthgap
from truthgap.analyses import theory
from truthgap.analyses.run import Origin, archive, archived
from truthgap.analyses.study import get_study_code, read_study
from truthgap.base.outputs import write_folder
from truthgap.report.chapters import (
    WORDS,
    Chapter,
    Refreshed,
    _made_from,
    make_opening,
    study_chapters,
    study_sections,
    within_room,
)
from truthgap.results.figures import Figure
from truthgap.results.result import ResultTable, Section, StudyResult
from truthgap.store.outdated import hash_files, record_sources, why_outdated
from truthgap.sweeps.config import SweepConfig, read_config
from truthgap.sweeps.plan import hash_data_files

HOSTILE = "<script>alert(1)</script> $x^$"
_SIMULATED = {}


@pytest.fixture(autouse=True)
def _theory_simulated_once(monkeypatch):
    """Every report computes the theory, whose simulations are the same each time."""
    simulate = theory.simulate

    def remembered(alpha, ratios, noise, reading, *, n_seeds, rng):
        if (key := (alpha, tuple(ratios), noise, reading, n_seeds)) not in _SIMULATED:
            _SIMULATED[key] = simulate(alpha, ratios, noise, reading, n_seeds=1, rng=rng)
        return _SIMULATED[key]

    monkeypatch.setattr(theory, "simulate", remembered)


@pytest.fixture
def report(store, tmp_path, monkeypatch, no_figures):
    """Writes the report without its figures, and gives its text."""
    draw_nothing(monkeypatch)

    def write():
        truthgap.write_report(tmp_path / "report.html")
        return html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))

    return write


def opening_of(page):
    return page.split('id="findings"')[1].split('id="claims"')[0]


def test_a_stored_study_opens_on_its_comparison_and_keeps_its_counts_whole(store):
    figures = {name: Figure(name, "<svg></svg>", b"") for name in ("session", "curves", "by_group")}
    tables = {"groups": ResultTable(pd.DataFrame({"Never ended": pd.array([None, 4], dtype="Int64")}), "")}
    origin = Origin("reversal", get_study_code(read_study("reversal")).version, "settings", "", "input")
    for comparison, shown in (((), "curves"), (("groups", "by_group"), "by_group")):
        result = StudyResult("lab", "own", {}, ["Found."], tables, figures, design=("session",), comparison=comparison)
        archive(store, origin, {}, result, any_input=False)
        chapters = study_chapters(store, study_sections(store, {}, Refreshed()))
        opening = make_opening(chapters, [])
        assert opening.figure.caption == shown
    assert str(chapters[opening.lead].content.tables["groups"].frame["Never ended"][1]) == "4"


def archive_curve(store, study, basis, version=None):
    """A made-up result with the tables from which systems are set side by side."""
    curve = pd.DataFrame({"x": range(6), "mean": [0, 0.2, 0.15, 0.1, 0.05, 0], "low": -0.1, "high": 0.3})
    units = pd.DataFrame({"unit": list("abcde"), "gap": range(5), "null": 0, "outcome": range(5)})
    tables = {"system_curve": ResultTable(curve, "", False), "system_units": ResultTable(units, "", False)}
    origin = Origin(study, version or get_study_code(read_study(study)).version, "settings", "", "input")
    archive(store, origin, {}, StudyResult("made up", basis, {}, ["A finding."], tables), any_input=False)


def test_the_report_of_a_users_own_sweep_is_one_offline_page(store, tmp_path, browser, truthgap_cli):
    blobs().to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "mine.yaml").write_text(f"name: '{HOSTILE}'")
    datasets = [{"path": tmp_path / "t.csv", "label": "species", "name": HOSTILE}]
    truthgap.sweep(config(name=HOSTILE, datasets=datasets, models=["dense", str(tmp_path / "mine.yaml")]))
    store.client.set_terminated(store.client.create_run(store.experiment("of other code")).info.run_id)
    archive_curve(store, "reversal", "own")
    archive_curve(store, "eeg", "simulated")
    truthgap.sweep(config(name=HOSTILE, datasets=datasets, models=["dense"]))  # so that it is the latest
    status, _, err = truthgap_cli("report", "--out", tmp_path / "report.html", "--claims", tmp_path / "claims.csv")
    assert (status, "could not" in err) == (0, False), err

    page, requests = browser.new_page(viewport={"width": 360, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("h2").all_inner_texts() == ["Your results", "The papers", "Details"]
    opening = page.locator("#findings")
    assert (HOSTILE in opening.inner_text(), opening.locator("img").count()) == (True, 2 + 3)
    assert len(opening.inner_text().split()) <= 300
    assert page.locator("details[open]").count() == 0
    assert {HOSTILE, "of other code"} < set(page.locator(".chapter > summary").all_inner_texts())
    opening.get_by_role("link", name=HOSTILE).first.click()
    assert page.locator("details[open] > summary").all_inner_texts() == [HOSTILE]
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.locator("script").count() == 0
    dead = "[...document.querySelectorAll('a[href^=\"#\"]')].filter(link => !document.querySelector(link.hash))"
    assert page.evaluate(f"{dead}.map(link => link.hash)") == []
    assert page.locator("article:not(:has(> p > a)), .claim:not(:has(a))").count() == 0
    chapter = page.locator(
        f".chapter:has({page.get_by_role('link', name='The two-timescale theory').first.get_attribute('href')})"
    )
    assert chapter.locator("> summary").inner_text().startswith("The two-timescale theory: closed forms")
    labels = labels_of(browser, (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert unreadable(labels) == []
    assert {"Networks", "People's choices", "EEG (simulated)"} <= {label["text"] for label in labels}
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "report.html").as_uri()]
    assert page.evaluate("document.images.length > 3 && [...document.images].every(image => image.naturalWidth)")
    beyond = "[...document.querySelectorAll('main *')].filter(each => each.getBoundingClientRect().right > innerWidth)"
    assert page.evaluate(f"{beyond}.map(each => each.outerHTML.slice(0, 80))") == []
    assert page.locator(f"a[href*='/experiments/{store.experiment(HOSTILE)}/runs']").count() == 1

    claims = pd.read_csv(tmp_path / "claims.csv")
    assert set(claims.loc[claims["study"] != "theory", "verdict"]) == {"needs data"}
    assert claims.loc[claims["verdict"] == "needs data", "command"].notna().all()


def test_a_leaderboard_opens_the_report_with_its_own_ranking_and_the_theory_is_computed_once(store, report):
    board = truthgap.leaderboard(config(models=["gce"], seeds=1, budget=2))
    page, (first,) = report(), archived(store)
    assert board.study.findings[0] in opening_of(page)
    assert f"{board.scores.set_index('recipe').at['gce', 'test_acc']:.3f}" in page.split("<summary>iris")[1]
    assert "% symmetric noise</td>" in page.split("<summary>iris")[1]
    report()
    assert archived(store) == [first]


def test_each_sweep_and_dataset_keeps_its_result_and_a_file_is_not_pooled_with_a_shipped_config(report, tmp_path):
    blobs(60).to_csv(tmp_path / "mine.csv", index=False)
    shipped = config(name="bundled", datasets=["sklearn:iris", "sklearn:wine"])
    runs = truthgap.sweep(shipped).runs
    own = truthgap.sweep(shipped | {"datasets": [{"path": tmp_path / "mine.csv", "label": "species"}]}).runs
    page = report()
    assert "<b>bundled on mine</b>" in opening_of(page)
    assert ("median over 2 datasets" in page, "over 3 datasets" in page) == (True, False)
    assert page.count("stopping dense early on noisy validation changes") == 3  # the opening, and both chapters
    for name, accuracies in pd.concat([runs, own]).groupby("dataset")["test_acc_best"]:
        entry = page.split(f"<summary>{name}</summary>")[1].split("</details>")[0]
        assert f">{sum(accuracies) / 2:.3f} [" in entry


def test_whatever_rests_on_an_edited_file_or_an_earlier_recipe_is_outdated_until_run_again(
    report, tmp_path, monkeypatch
):
    def outdated():
        return re.findall(r'<summary>([^<]*?)\s*<span class="badge bad">outdated', report())

    recipe, table, curve = (tmp_path / name for name in ("mine.yaml", "mine.csv", "curve.csv"))
    recipe.write_text("hidden: [4]")
    blobs(60).to_csv(table, index=False)
    curve.write_text("gap\n0\n0.3\n0.2\n0.1\n0.05\n0\n")
    swept = config(models=[str(recipe)], seeds=1)
    searched = config(name="search", datasets=[{"path": table, "label": "species"}], models=["gce"], trials=1)
    truthgap.tune(searched, search={"q": [0.1, 1]}, fresh_seeds=2)
    truthgap.analyze("theory", curve)
    truthgap.sweep(swept)
    recipe.write_text("hidden: [5]")
    for file in (table, curve):
        file.write_text(file.read_text().replace("0.3", "0.4"))
    assert outdated() == ["toy", "search", "The two-timescale theory: curve.csv"]
    truthgap.sweep(swept)
    assert "toy" not in outdated()
    monkeypatch.setattr("truthgap.models.rules.cross_entropy.VERSION", 99)
    assert "toy" in outdated()


def test_a_folder_is_edited_by_its_data_alone(store, tmp_path):
    data = tmp_path / "data"
    (data / "day1").mkdir(parents=True)
    (data / "day1" / "p1.csv").write_text("1")
    record_sources(store, "key", hash_files([data]))

    os.utime(data / "day1" / "p1.csv", (0, 0))  # as a copy of the project does
    (data / "script.py").write_text("")
    write_folder(data / "results", {"people.csv": "1"}, kind="study")
    assert why_outdated(store, ["key"]) is None
    for name in ("p2.csv", "day1/p1.csv"):
        record_sources(store, "key", hash_files([data]))
        (data / name).write_text("2")
        assert why_outdated(store, ["key"]).fields["names"] == ["data"]


def test_a_sweep_rests_on_its_test_sets_its_code_and_its_noise_matrix(tmp_path):
    names = ["train.csv", "test.csv", "iris_test.csv", "load.py", "noise.csv"]
    for name in names:
        (tmp_path / name).write_text("0.8,0.2\n0.3,0.7\n")
    (tmp_path / "photos").mkdir()
    (tmp_path / "mine.yaml").write_text(
        "datasets: [{path: train.csv, label: y, test: test.csv}, {sklearn: iris, test: iris_test.csv},"
        " {source: 'load.py:rows'}, {images: photos}]\nnoise: {types: [{name: mine, matrix: noise.csv}]}"
    )
    watched = hash_data_files(*read_config(SweepConfig, tmp_path / "mine.yaml", {}))
    assert {Path(path).name for path in watched} == {*names, "photos"}


def test_the_theory_is_not_fitted_to_an_outdated_curve(store, no_figures):
    archive_curve(store, "reversal", "subset", version=1)
    assert "people.ratio" not in truthgap.analyze("theory").values
    archive_curve(store, "reversal", "subset")
    assert "people.ratio" in truthgap.analyze("theory").values


def test_a_damaged_artifact_costs_only_itself_and_results_of_deleted_runs_go(store, report):
    accuracy = f"{truthgap.sweep(config()).comparison['test_acc_best'][0]:.3f}"
    truthgap.tune(config(name="search", models=["sparse_residual"], search={"alpha": [0.1, 1]}, trials=2))
    truthgap.analyze("networks", settings={"experiment": "toy"})
    report()
    files = sorted(file for file in (store.folder / "artifacts").rglob("*") if file.is_file())
    for place, file in enumerate(files):
        content = file.read_bytes()
        file.unlink()
        if place % 3:
            file.write_bytes(b"" if place % 3 == 1 else content[:4] + bytes(len(content) // 2) + content[-8:])
    text = report()
    assert text.count(f"dense has a test accuracy of {accuracy}") == 2  # the opening and its chapter
    assert ("is lost until it is run again" in text, "is left out: analyse it again" in text) == (True, True)

    store.client.delete_experiment(store.experiment("toy"))
    assert "dense has a test accuracy" not in report()


@pytest.mark.usefixtures("no_figures")
def test_a_read_only_store_is_reported_and_one_that_does_not_exist_is_refused(store, tmp_path, monkeypatch):
    with refused("missing_store"):
        truthgap.write_report(tmp_path / "report.html", store=tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    truthgap.sweep(config())
    monkeypatch.setattr("truthgap.store.folder.is_read_only", lambda database: True)  # root may write anywhere
    claims = truthgap.write_report(tmp_path / "report.html")
    assert ("reproduced" in set(claims["verdict"]), archived(store)) == (True, [])
    assert "dense has a test accuracy" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_stored_result_reads_back_as_it_was(store):
    result = truthgap.analyze("theory", settings={"seeds": 2})
    (stored,) = archived(store)
    read = stored.result(store)
    assert (read.values, read.findings, read.figures) == (result.values, result.findings, result.figures)
    pd.testing.assert_frame_equal(read.tables["phase_diagram"].frame, result.tables["phase_diagram"].frame)
    assert (stored.run.metrics["peak_r2"], stored.run.params["seeds"]) == (result.values["peak_r2"], "2")
    assert stored.origin.changed_settings == "seeds"


@pytest.mark.usefixtures("no_figures")
def test_data_at_hand_is_analysed_and_set_beside_the_other_systems(store, tmp_path, shared_data):
    (tmp_path / "mirror/prl").mkdir(parents=True)
    (tmp_path / "mirror/prl/eckstein2022").symlink_to(shared_data / "prl/eckstein2022")
    claims = truthgap.write_report(tmp_path / "report.html", data=tmp_path / "mirror")
    settled = claims[(claims["study"] == "reversal") & (claims["verdict"] != "needs data")]
    assert set(settled["verdict"]) == {"reproduced", "differs", "inconclusive"}
    mean = settled.set_index("claim").loc["Mean AUG_pos after a reversal"]
    # From the reference mean and SD of these 31, beside the paper's 292.
    assert mean["high"] == pytest.approx(0.03568 + 2.042 * 0.01437 * (1 / 31 + 1 / 292) ** 0.5, abs=1e-4)
    assert settled["stand_in"].str.startswith("subset").all()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "31 people (eckstein2022)" in page
    assert "EEG: needs data" in page
    assert "After a reversal, people follow feedback more than the truth" in opening_of(page)  # which differs
    assert re.search(r"Mean AUG_pos after a reversal is 0.036 in our sample \(31 people\).* \(292 people\)", page)


def test_the_users_latest_result_leads_and_many_stay_within_the_words():
    def chapter(title, made, **more):
        return Chapter(title, "", Section(findings=["word " * 40] * 5), made_by_user=made, **more)

    chapters = [chapter("breadth", 9), chapter("methods", 8), chapter("example", 7, basis="simulated")]
    assert make_opening(chapters, ["methods", "breadth"]).lead == 1
    chapters += [chapter("theory", None), chapter("mine", 2), *(chapter(f"old {n}", 1) for n in range(200))]
    opening = make_opening(chapters, ["methods", "breadth"])
    shown = [*opening.findings, *(f"{chapters[place].title} {finding}" for place, finding in opening.others)]
    assert (opening.lead, len(opening.others) + opening.n_unnamed) == (4, 203)
    assert WORDS - 10 < len(" ".join(shown).split()) <= WORDS


def test_a_studys_result_of_an_earlier_version_is_shown_as_outdated_and_settles_no_claim(store):
    def section_after(version):
        result = StudyResult("ds004532", "paper", {"slope_t": 2.31}, ["The slope rose."])
        archive(store, Origin("drug", version, "settings", "", "input"), {}, result, any_input=False)
        return next(each for each in study_sections(store, {}, Refreshed()) if each.declaration.study == "drug")

    version = get_study_code(read_study("drug")).version
    old = section_after(version - 1)
    _, chapter = study_chapters(store, [old])  # after the one that says what is needed
    assert ({verdict.outcome for verdict in old.verdicts}, chapter.is_outdated) == ({"needs data"}, True)
    assert "reproduced" in {verdict.outcome for verdict in section_after(version).verdicts}


def test_a_large_report_keeps_each_chapters_first_figure_and_says_what_it_left_out():
    def section(signs, **more):
        return Section(
            figures={name: Figure("", sign * 3000, b"") for name, sign in zip("abcd", signs, strict=False)}, **more
        )

    chapters = [Chapter("new", "", section("uvw")), Chapter("old", "", section("xyz"))]
    size = max(figure.pictures.size for each in chapters for figure in each.content.figures.values())
    fitted = within_room(chapters, 3 * size)
    assert [list(each.content.figures) for each in fitted] == [["a", "b"], ["a"]]
    assert "2 of its figures" in fitted[1].content.notes[0]
    assert len(chapters[1].content.figures) == 3
    study = Chapter("study", "", section("xuyz", design=["a"]), basis="paper")  # its second figure is a repeat
    assert [list(each.content.figures) for each in within_room([chapters[0], study], 3 * size)] == [["a"], ["c", "d"]]


def test_seeds_that_only_some_datasets_have_are_given_as_a_range():
    pairs = [("iris", "0"), ("iris", "0"), ("wine", "0"), ("wine", "1"), ("wine", "2")]
    runs = [SimpleNamespace(params={"dataset": name, "seed": seed}, tags={}) for name, seed in pairs]
    assert "with 1 to 3 seeds on iris" in _made_from("5 runs", runs)
    assert "with 3 seeds on wine" in _made_from("3 runs", runs[2:])
