import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

import truthgap
from truthgap.analyses.reversal.analysis import VERSION as REVERSAL_VERSION
from truthgap.analyses.run import Origin, archive
from truthgap.analyses.theory import area, fit_rates, gap_at, peak_gap, peak_time, simulate
from truthgap.results.result import StudyResult

RATES, RATIOS = st.floats(0.005, 0.5), st.floats(1.001, 200)


@given(RATES, RATIOS)
def test_the_peak_is_the_curves_maximum(alpha_slow, ratio):
    time = peak_time(alpha_slow, ratio)
    before, at, after = gap_at(time * np.array([0.99, 1, 1.01]), alpha_slow, ratio)
    assert 0 < max(before, after) < at == pytest.approx(peak_gap(ratio))
    assert at == pytest.approx(ratio ** (-1 / (ratio - 1)) * (1 - 1 / ratio))


@given(RATES, RATIOS)
def test_the_area_is_the_curves_integral(alpha_slow, ratio):
    peak = float(peak_time(alpha_slow, ratio))
    integral, _ = quad(gap_at, 0, 40 / alpha_slow, args=(alpha_slow, ratio), points=[peak, 5 * peak])
    assert area(alpha_slow, ratio) == pytest.approx(integral, rel=1e-5)


@given(RATES)
def test_the_closed_forms_are_continuous_at_equal_rates(alpha_slow):
    assert (peak_gap(1), area(alpha_slow, 1)) == (0, 0)
    assert peak_time(alpha_slow, [1, 1 + 1e-12]) == pytest.approx([1 / alpha_slow] * 2)


def test_noise_leaves_a_gap_at_equal_rates_only_if_the_slow_channel_sees_the_truth():
    same, apart = (
        simulate(0.02, [1], 0.2, seen, n_seeds=200, rng=np.random.default_rng(0)) for seen in ("feedback", "truth")
    )
    assert not same.any()
    assert (apart[..., 0].mean(), apart[..., -1].mean()) == pytest.approx((0.2, -0.2), abs=0.01)


def test_planted_rates_are_recovered_and_bad_fits_are_named():
    time = np.arange(60)
    fit = fit_rates(time, gap_at(time, 0.08, 4) + np.random.default_rng(0).normal(0, 0.005, 60))
    assert (fit.alpha_slow, fit.ratio, fit.problem) == (pytest.approx(0.08, rel=0.05), pytest.approx(4, rel=0.05), None)
    assert "R²" in fit_rates(time, 0.1 * np.sin(time)).problem
    assert "never positive" in fit_rates(time, -0.01 * time).problem
    assert "before its peak" in fit_rates(time, gap_at(time, 0.002, 3)).problem


def test_the_study_gives_the_reference_values_fits_a_table_and_exports(store, tmp_path):
    pd.DataFrame({"Epoch": range(50), "Gap": gap_at(range(50), 0.1, 3)}).to_csv(
        tmp_path / "curve.csv", sep=";", decimal=",", index=False
    )
    result = truthgap.analyze("theory", tmp_path / "curve.csv")
    assert (result.values["peak_r2"], result.values["peak_r2_linear"]) == pytest.approx((0.992, 0.965), abs=0.0005)
    assert (result.values["fit.ratio"], result.values["fit.fits"]) == (pytest.approx(3, rel=1e-3), True)
    truthgap.export_result(result, tmp_path / "out")
    assert (tmp_path / "out/placement.pdf").read_bytes().startswith(b"%PDF")
    assert r"\begin{tabular}" in (tmp_path / "out/fits.tex").read_text()
    assert len(pd.read_csv(tmp_path / "out/phase_diagram.csv")) == 2 * 20 * 20


def test_a_damaged_stored_result_costs_the_theory_only_its_curve(store, no_figures):
    current = Origin("reversal", REVERSAL_VERSION, "", "", "")  # an outdated result is not read at all
    archive(store, current, {}, StudyResult("trials.csv", "own", {}, []), any_input=False)
    next(store.folder.rglob("result.json")).write_text("")
    result = truthgap.analyze("theory", settings={"seeds": 1})
    assert ("peak_r2" in result.values, "run the reversal study again" in result.notes[0]) == (True, True)
