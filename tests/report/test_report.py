import html
from types import SimpleNamespace

import pandas as pd
import pytest
from refusals import refused
from toys import blobs, config

import truthgap
from truthgap.analyses.run import Origin, archive, archived
from truthgap.analyses.study import get_study_code, read_study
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
from truthgap.results.result import Section, StudyResult

HOSTILE = "<script>alert(1)</script> $x^$"


def test_the_report_of_a_users_own_sweep_is_one_offline_page(store, tmp_path, browser, truthgap_cli):
    blobs().to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "mine.yaml").write_text(f"name: '{HOSTILE}'")
    datasets = [{"path": tmp_path / "t.csv", "label": "species", "name": HOSTILE}]
    truthgap.sweep(config(name=HOSTILE, datasets=datasets, models=["dense", str(tmp_path / "mine.yaml")]))
    store.client.set_terminated(store.client.create_run(store.experiment("of other code")).info.run_id)
    status, _, err = truthgap_cli("report", "--out", tmp_path / "report.html", "--claims", tmp_path / "claims.csv")
    assert (status, "could not" in err) == (0, False), err

    page, requests = browser.new_page(viewport={"width": 360, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("h2").all_inner_texts() == ["Your results", "The papers", "Details"]
    opening = page.locator("#findings")
    assert (HOSTILE in opening.inner_text(), opening.locator("img").count()) == (True, 2)
    assert len(opening.inner_text().split()) <= 300
    assert page.locator("details[open]").count() == 0
    assert {HOSTILE, "of other code"} < set(page.locator(".chapter > summary").all_inner_texts())
    opening.get_by_role("link", name=HOSTILE).click()
    assert page.locator("details[open] > summary").all_inner_texts() == [HOSTILE]
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.locator("script").count() == 0
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "report.html").as_uri()]
    assert page.evaluate("document.images.length > 3 && [...document.images].every(image => image.naturalWidth)")
    beyond = "[...document.querySelectorAll('main *')].filter(each => each.getBoundingClientRect().right > innerWidth)"
    assert page.evaluate(f"{beyond}.map(each => each.outerHTML.slice(0, 80))") == []
    assert page.locator(f"a[href*='/experiments/{store.experiment(HOSTILE)}/runs']").count() == 1

    claims = pd.read_csv(tmp_path / "claims.csv")
    assert set(claims.loc[claims["study"] != "theory", "verdict"]) == {"needs data"}
    assert claims.loc[claims["verdict"] == "needs data", "command"].notna().all()


@pytest.mark.usefixtures("no_figures")
def test_a_leaderboard_opens_the_report_with_its_own_ranking(store, tmp_path):
    board = truthgap.leaderboard(config(models=["gce"], seeds=1, budget=2))
    truthgap.write_report(tmp_path / "report.html")
    opening, _ = (tmp_path / "report.html").read_text(encoding="utf-8").split('id="claims"')
    assert board.study.findings[0] in html.unescape(opening)
    assert [each.origin.study for each in archived(store)] == ["theory"]


@pytest.mark.usefixtures("no_figures")
def test_stored_results_are_used_until_their_input_changes(store, tmp_path):
    def computed():
        truthgap.write_report(tmp_path / "report.html")
        return {each.origin.study: each.run.run_id for each in archived(store)}

    assert list(computed()) == ["theory"]
    truthgap.sweep(config())
    first = computed()
    assert computed() == first
    truthgap.sweep(config(seeds=3))
    assert computed()["networks"] != first["networks"]


@pytest.mark.usefixtures("no_figures")
def test_a_damaged_artifact_costs_only_itself_and_results_of_deleted_runs_go(store, tmp_path):
    def page():
        truthgap.write_report(tmp_path / "report.html")
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    accuracy = f"{truthgap.sweep(config()).comparison['test_acc_best'][0]:.3f}"
    truthgap.tune(config(name="search", models=["sparse_residual"], search={"alpha": [0.1, 1]}, trials=2))
    truthgap.analyze("networks", settings={"experiment": "toy"})
    page()
    files = sorted(file for file in (store.folder / "artifacts").rglob("*") if file.is_file())
    for place, file in enumerate(files):
        content = file.read_bytes()
        file.unlink()
        if place % 3:
            file.write_bytes(b"" if place % 3 == 1 else content[:4] + bytes(len(content) // 2) + content[-8:])
    text = page()
    assert text.count(f"dense has a test accuracy of {accuracy}") == 3  # the opening, the study and the experiment
    assert ("is lost until it is run again" in text, "is left out: analyse it again" in text) == (True, True)

    store.client.delete_experiment(store.experiment("toy"))
    assert "dense has a test accuracy" not in page()


@pytest.mark.usefixtures("no_figures")
def test_a_read_only_store_is_reported_and_one_that_does_not_exist_is_refused(store, tmp_path, monkeypatch):
    with refused("missing_store"):
        truthgap.write_report(tmp_path / "report.html", store=tmp_path / "typo")
    assert not (tmp_path / "typo").exists()
    truthgap.sweep(config())
    monkeypatch.setattr("truthgap.store.folder.is_read_only", lambda database: True)  # root may write anywhere
    claims = truthgap.write_report(tmp_path / "report.html")
    assert ("reproduced" in set(claims["verdict"]), archived(store)) == (True, [])
    assert "Networks: toy" in (tmp_path / "report.html").read_text(encoding="utf-8")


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
    (chapter,) = study_chapters(store, [old])
    assert ({verdict.outcome for verdict in old.verdicts}, chapter.is_outdated) == ({"needs data"}, True)
    assert "reproduced" in {verdict.outcome for verdict in section_after(version).verdicts}


def test_a_large_report_keeps_each_chapters_first_figure_and_says_what_it_left_out():
    figure = Figure("", "x" * 3000, b"")
    chapters = [Chapter(name, "", Section(figures=dict.fromkeys("abc", figure))) for name in ("new", "old")]
    fitted = within_room(chapters, 3 * figure.pictures.size)
    assert [list(each.content.figures) for each in fitted] == [["a", "b"], ["a"]]
    assert "2 of its figures" in fitted[1].content.notes[0]
    assert len(chapters[1].content.figures) == 3


def test_seeds_that_only_some_datasets_have_are_given_as_a_range():
    pairs = [("iris", "0"), ("iris", "0"), ("wine", "0"), ("wine", "1"), ("wine", "2")]
    runs = [SimpleNamespace(params={"dataset": name, "seed": seed}, tags={}) for name, seed in pairs]
    assert "with 1 to 3 seeds on iris" in _made_from("5 runs", runs)
    assert "with 3 seeds on wine" in _made_from("3 runs", runs[2:])
