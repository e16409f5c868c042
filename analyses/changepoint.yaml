study: changepoint
title: Learning rates around change points
order: 6
paper: >-
  Foucault and Meyniel (2024), "Two determinants of dynamic adaptive learning for magnitudes and probabilities",
  Open Mind 8, 615-638, doi:10.1162/opmi_a_00139
needs: truthgap data fetch ada-learn
command:
  help: "Learning rates around change points, in people and in the normative observer."
  path: "A table with a row an observation, or a folder of them. Default: the published data."
credit: Foucault and Meyniel (2024), doi:10.1162/opmi_a_00139 (CC BY 4.0).
main_claims:
  adaptive:
    text: People raise their learning rate after a change point, as an ideal observer does
  determinants:
    text: Change-point probability drives that rise for magnitudes, and prior uncertainty for probabilities
claims:
  - text: Estimates of the magnitude correlate with the observer's.
    where: Figure 1G
    result: magnitude.r
    published: "0.96"
  - text: Estimates of the probability correlate with the observer's.
    where: Figure 1H
    result: probability.r
    published: "0.80"
  - text: The learning rate rises after a change point in the magnitude task (cluster p).
    where: Figure 2A
    result: magnitude.cluster_p
    below: 0.05
    sampling: &p {statistic: p}
  - text: The learning rate rises after a change point in the probability task (cluster p).
    where: Figure 2B
    result: probability.cluster_p
    below: 0.05
    sampling: *p
  - text: In the probability task the rate is still raised at the eighth observation after a change.
    where: Figure 2B
    result: probability.last_raised_observation
    above: 7
  - text: The locked curve of the magnitude task correlates with the observer's.
    where: Results, on Figure 2
    result: magnitude.curve_r
    published: "0.99"
    decides: true
    measure: The correlation of people's learning rate with the observer's in the magnitude task
    sizes: {unit: people, ours: magnitude.n_subjects, paper: 96}
  - text: The locked curve of the probability task correlates with the observer's.
    where: Results, on Figure 2
    result: probability.curve_r
    published: "0.99"
    decides: true
    measure: The correlation of people's learning rate with the observer's in the probability task
    sizes: {unit: people, ours: probability.n_subjects, paper: 96}
  - text: The rise in the magnitude task remains on updates only (cluster p).
    where: Figure S4
    result: magnitude.updates_only.cluster_p
    below: 0.05
    sampling: *p
  - text: The rise in the probability task remains on updates only (cluster p).
    where: Figure S4
    result: probability.updates_only.cluster_p
    below: 0.05
    sampling: *p
  - text: Change-point probability follows the size of the error in the magnitude task (Spearman).
    where: Results, on Figure 3
    result: magnitude.cpp_error_rho
    above: 0.97
    substitute: the observer's own error, as the paper does not say whose
    supports: determinants
  - text: Change-point probability follows the size of the error in the probability task (Spearman).
    where: Results, on Figure 3
    result: probability.cpp_error_rho
    above: 0.97
    substitute: the observer's own error, as the paper does not say whose
    supports: determinants
  - text: For the observer, change-point probability outweighs uncertainty in the magnitude task.
    where: Figure 4A
    result: magnitude.observer.weight_difference
    above: 0
    supports: determinants
  - text: For the observer, uncertainty outweighs change-point probability in the probability task.
    where: Figure 4A
    result: probability.observer.weight_difference
    below: 0
    supports: determinants
  - text: Change-point probability raises people's rate in the magnitude task (weight).
    where: Figure 5A
    result: magnitude.cpp_weight
    published: "0.43"
    supports: determinants
  - text: Change-point probability raises people's rate in the probability task (weight).
    where: Figure 5B
    result: probability.cpp_weight
    published: "0.07"
    supports: determinants
  - text: Prior uncertainty raises people's rate in the magnitude task (weight).
    where: Figure 5A
    result: magnitude.uncertainty_weight
    published: "0.14"
    supports: determinants
  - text: Prior uncertainty raises people's rate in the probability task (weight).
    where: Figure 5B
    result: probability.uncertainty_weight
    published: "0.15"
    supports: determinants
  - text: In people, change-point probability outweighs uncertainty in the magnitude task (t).
    where: Figure 5A
    result: magnitude.weight_difference_t
    published: "17.1"
    supports: determinants
    decides: true
    measure: The t of the weight of change-point probability minus that of uncertainty in the magnitude task
    sizes: {unit: people, ours: magnitude.n_subjects, paper: 96}
  - text: In people, uncertainty outweighs change-point probability in the probability task (t).
    where: Figure 5B
    result: probability.weight_difference_t
    published: "-4.4"
    supports: determinants
    decides: true
    measure: The t of the weight of change-point probability minus that of uncertainty in the probability task
    sizes: {unit: people, ours: probability.n_subjects, paper: 96}
  - text: The two determinants interact in people as in the observer, in the magnitude task (r).
    where: Figure 5E
    result: magnitude.interaction_pattern_r
    above: 0.5
    substitute: the correlation of the two binned patterns, which the paper compares by eye
    supports: determinants
  - text: The two determinants interact in people as in the observer, in the probability task (r).
    where: Figure 5F
    result: probability.interaction_pattern_r
    above: 0.5
    substitute: the correlation of the two binned patterns, which the paper compares by eye
    supports: determinants
  - text: On updates only, change-point probability still outweighs uncertainty in the magnitude task.
    where: Figure S4
    result: magnitude.updates_only.weight_difference
    above: 0
    null_p: magnitude.updates_only.weight_difference_p
    supports: determinants
  - text: On updates only, uncertainty still outweighs change-point probability in the probability task.
    where: Figure S4
    result: probability.updates_only.weight_difference
    below: 0
    null_p: probability.updates_only.weight_difference_p
    supports: determinants
  - text: Bias is a small share of the deviation from the observer in the magnitude task.
    where: Figure 6A
    result: magnitude.bias_share
    published: "0.235"
  - text: Bias is a small share of the deviation from the observer in the probability task.
    where: Figure 6B
    result: probability.bias_share
    published: "0.173"
  - text: The bootstrap standard error of that share in the magnitude task.
    where: Figure 6A
    result: magnitude.bias_share_se
    published: "0.011"
  - text: The bootstrap standard error of that share in the probability task.
    where: Figure 6B
    result: probability.bias_share_se
    published: "0.007"
  - text: A delta rule with constant noise shows no rise in the magnitude task (cluster p).
    where: Results, on Figure S5
    result: magnitude.constant_noise.cluster_p
    above: 0.05
    substitute: each person's least-squares rate and noise; the paper's fit is in its supplement
    sampling: *p
  - text: A delta rule with constant noise shows no rise in the probability task (cluster p).
    where: Results, on Figure S5
    result: probability.constant_noise.cluster_p
    above: 0.05
    substitute: each person's least-squares rate and noise; the paper's fit is in its supplement
    sampling: *p
  - text: A delta rule with error-scaled noise shows no rise in the magnitude task (cluster p).
    where: Results, on Figure S5
    result: magnitude.scaled_noise.cluster_p
    above: 0.05
    substitute: each person's least-squares rate and noise; the paper's fit is in its supplement
    sampling: *p
  - text: A delta rule with error-scaled noise shows no rise in the probability task (cluster p).
    where: Results, on Figure S5
    result: probability.scaled_noise.cluster_p
    above: 0.05
    substitute: each person's least-squares rate and noise; the paper's fit is in its supplement
    sampling: *p
  - text: Learning noise does not explain people's rise in the magnitude task (p against the closer control).
    where: Results, on Figure S5
    result: magnitude.rise_beyond_noise_p
    below: 0.05
    substitute: each person's least-squares rate and noise; the paper's fit is in its supplement
    sampling: *p
  - text: Learning noise does not explain people's rise in the probability task (p against the closer control).
    where: Results, on Figure S5
    result: probability.rise_beyond_noise_p
    below: 0.05
    substitute: each person's least-squares rate and noise; the paper's fit is in its supplement
    sampling: *p
  - text: People update their probability estimate every 1.4 observations.
    where: Discussion; Figure S3
    result: probability.update_interval
    published: "1.4"
  - text: Most of those updates come after a single observation.
    where: Discussion; Figure S3
    result: probability.update_at_once_share
    published: "0.84"
  - text: Performance is stable over the sessions of the magnitude task (p of a trend).
    where: Methods, on Figure S6
    result: magnitude.error_trend_p
    above: 0.05
    substitute: a t-test of each person's linear trend in error; the paper's test is in its supplement
    sampling: *p
  - text: Performance is stable over the sessions of the probability task (p of a trend).
    where: Methods, on Figure S6
    result: probability.error_trend_p
    above: 0.05
    substitute: a t-test of each person's linear trend in error; the paper's test is in its supplement
    sampling: *p
  - text: Update frequency correlates between the tasks.
    where: Discussion
    result: between.update_frequency_r
    published: "0.63"
  - text: The weight of change-point probability does not correlate between the tasks.
    where: Discussion
    result: between.cpp_weight_r
    published: "-0.01"
    substitute: plain Pearson r, while the paper's method is in its supplement; compare the partial r in the table
    supports: determinants
  - text: The weight of prior uncertainty correlates weakly between the tasks.
    where: Discussion
    result: between.uncertainty_weight_r
    published: "0.26"
    substitute: plain Pearson r, while the paper's method is in its supplement; compare the partial r in the table
    supports: determinants
