study: theory
title: The two-timescale theory
order: 2
paper: Schonfeld and Wisnia, "Learning under noisy supervision is governed by a feedback–truth gap"
needs: truthgap analyze theory
command:
  help: "The two-timescale learner: its closed forms, simulations, and fits to measured gaps."
  path: "A table with a gap curve to fit. Default: the stored curves."
reads_store: true
main_claims:
  inevitable:
    text: A learner with two different learning rates must show a gap
claims:
  # The model
  - text: Closed form and simulation agree over 40 ratios (R²)
    where: Results
    result: peak_r2
    above: 0.99
    substitute: log-spaced ratios from 1 to 50, without noise
    decides: true
    measure: R² between the closed form and the simulated peak gap
    sizes: {unit: ratios of the rates, ours: 40, paper: 40}
  - text: The gap is positive whenever the rates differ (the least simulated peak)
    where: Results; Supplement 1.3
    result: least_peak_at_unequal_rates
    above: 0
    decides: true
    measure: The least simulated peak gap at unequal rates
    sizes: {unit: ratios of the rates, ours: 39}
  - text: Equal rates leave no gap at 20% noise, if both channels see the feedback
    where: Results; Fig. 2d
    result: peak_at_equal_rates.slow_sees_feedback
    below: 1.0e-05
    substitute: one of two readings of the model
  - text: Equal rates leave no gap at 20% noise, if the slow channel sees the truth
    where: Results; Supplement equations 1 and 2
    result: peak_at_equal_rates.slow_sees_truth
    below: 1.0e-05
  - text: The model's gap grows with the noise rate (change of the mean curve's peak)
    where: Discussion
    result: peak_change_with_noise
    above: 0
    substitute: both channels see the feedback
  # Where the systems lie
  - text: Dense networks have a ratio of 10 to 20
    where: Results; Fig. 2d
    result: dense.ratio
    above: 10
    below: 20
    requires: dense.fits
    substitute: our fit of equation 5 to the mean curve, for a change of size 1
    needs: truthgap sweep breadth
    other_data: our own 30 datasets
  - text: People have a ratio of 3 to 5
    where: Results; Fig. 2d
    result: people.ratio
    above: 3
    below: 5
    requires: people.fits
    substitute: our fit of equation 5 to the mean curve, for a change of size 1
    needs: truthgap data fetch eckstein2022
    other_data: the people at hand
