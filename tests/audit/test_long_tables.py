"""What the audit does for a long table, on short simulated ones with the thresholds lowered."""

import numpy as np
import pandas as pd
import pytest
from refusals import noted

import truthgap
from truthgap.audit import csv_files, model, training
from truthgap.audit.countdown import Countdown, Size, guess_size
from truthgap.audit.settings import AuditSettings
from truthgap.audit.training import FoldedRows, train_folds
from truthgap.label_quality.base_models import ModelInputs
from truthgap.models.recipes import load_recipe
from truthgap.tables import read_table
from truthgap.tables.editing import content_set_aside, edited_copy
from truthgap.tables.scaling import Scaling


def test_a_long_file_is_read_and_corrected_as_a_short_one_is(tmp_path, monkeypatch):
    rows = [f"{n}.5,{n % 7},oak" for n in range(450)]
    rows[300:300] = ["size,age,kind", "", "North plot", '1.25,,"elm,\nwych"', "2.25,3"]
    (tmp_path / "t.csv").write_text("\n".join(["size,age,kind", *rows]))
    short = read_table(tmp_path / "t.csv")
    monkeypatch.setattr("truthgap.tables.csv.PACKED_FROM_LINE", 5)
    monkeypatch.setattr("truthgap.tables.layout._CELLS_A_PASS", 1)
    monkeypatch.setattr("truthgap.tables.table.MAX_KEPT_DISTINCT", 1)
    long = read_table(tmp_path / "t.csv")
    assert (long.cells.dtypes == "str").all()
    assert long.cells.to_numpy().tolist() == short.cells.to_numpy().tolist()
    assert (list(long.lines), long.notes, long.kind("size")) == (short.lines, short.notes, "number")
    assert long.numbers("size")[299:303].tolist() == [299.5, 1.25, 2.25, 300.5]
    assert edited_copy(long, "kind", {301: "ash"}) == edited_copy(short, "kind", {301: "ash"})


def test_a_long_files_copy_is_of_what_was_read_though_its_bytes_waited_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("truthgap.tables.editing._MAX_BYTES_HELD", 4)
    (tmp_path / "t.csv").write_bytes(b"size,kind\n1,oak\n2,elm\n")
    table = read_table(tmp_path / "t.csv")
    with content_set_aside(table):
        (tmp_path / "t.csv").unlink()
        assert not table.source.content
    assert edited_copy(table, "kind", {0: "ash"}) == b"size,kind\n1,ash\n2,elm\n"


def test_scaling_in_passes_changes_no_bit(monkeypatch):
    values, numeric = np.random.default_rng(0).normal(size=(300, 7)), np.arange(7) != 2
    values[::9, 5] = np.nan
    whole = Scaling.fit(values, numeric)
    scaled = whole.apply(values)
    monkeypatch.setattr("truthgap.tables.scaling.VALUES_A_PASS", 100)
    np.testing.assert_equal(vars(Scaling.fit(values, numeric)), vars(whole))
    np.testing.assert_array_equal(whole.apply(values), scaled)


def test_networks_of_a_sample_predict_every_row_as_they_did_the_watched_ones(monkeypatch):
    monkeypatch.setattr(training, "MAX_ROWS", 90)
    monkeypatch.setattr(training, "ROWS_A_PASS", 40)
    rng = np.random.default_rng(0)
    whole = ModelInputs(rng.normal(size=(300, 3)).astype(np.float32), np.arange(300), rng.integers(3, size=300))
    rows = FoldedRows.of(whole, (whole.features[:, 0] > 0) * 1, 2)
    watched, every = (train_folds(rows, load_recipe("dense"), 4, whole=each).probabilities for each in (None, whole))
    assert (len(watched), len(every)) == (90, 300)
    np.testing.assert_allclose(every[rows.sample], watched, atol=1e-5)


@pytest.mark.usefixtures("no_figures")
def test_every_row_of_a_long_table_is_scored_and_written_once(simulate, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "MAX_ROWS", 100)
    monkeypatch.setattr(csv_files, "CELLS_A_PASS", 1)
    for name, rows in {"EXACT_ROWS": 50, "LANDMARKS": 30, "MAX_ROWS": 100, "TREES": 10}.items():
        monkeypatch.setattr(f"truthgap.label_quality.base_models.{name}", rows)
    frame, true = simulate(1100, noise=0.1)
    result = truthgap.audit(frame, "kind", epochs=2, folds=2, models="logistic", review=0, out=tmp_path)
    assert noted(result.notes, "networks_on_a_sample")
    written = pd.read_csv(tmp_path / "suspects.csv").sort_values("row", ignore_index=True)
    assert written["row"].tolist() == list(range(1100))
    assert (written["suggested_label"] == true).mean() > 0.98


def test_a_long_tables_model_is_judged_on_a_sample_and_every_checked_row(simulate, monkeypatch):
    monkeypatch.setattr(model, "JUDGED_ROWS", 150)
    monkeypatch.setattr(model, "SAMPLE_ROWS", 30)
    frame, true = simulate(600, noise=0.2)
    frame["verified"] = pd.Series(true).where(np.arange(600) % 10 == 0)
    result = truthgap.audit(frame, "kind", verified="verified", recipe="logistic", epochs=2, folds=2)
    low, high = result.values["model_accuracy_low"], result.values["model_accuracy_high"]
    assert 0.85 < low < np.mean(result.model.predict(frame) == true) <= high


def test_the_time_left_is_told_before_reading_and_follows_the_pace(tmp_path):
    (tmp_path / "t.csv").write_text("1.5,2.5,oak\n" * 100_000)
    assert guess_size(tmp_path / "t.csv") == pytest.approx((100_000, 3, True), rel=0.01)
    lines, now = [], [0]
    countdown = Countdown(lines.append, AuditSettings(), Size(0, 0), lambda: now[0])
    countdown.start("reading", "Unsaid, since it is short.")
    countdown.expected = {"reading": 100, "scores": 200}
    countdown("Reading.")
    now[0] = 340  # three times as slow, with the 20 seconds that the guess counts for
    countdown.start("scores", "Scoring.")
    assert lines == ["Reading. About 5 minutes left.", "Scoring. About 10 minutes left."]
