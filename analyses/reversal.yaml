study: reversal
title: Reversal learning
order: 3
paper: Schonfeld and Wisnia, "Learning under noisy supervision is governed by a feedback–truth gap"
needs: truthgap data fetch eckstein2022
command:
  help: "The gap in people's choices around reversals, with its nulls and fitted learning models."
  path: "A table of trials, or a folder of them. Default: the public data at hand."
  printed: [design, gap, behaviour, models, predictions, group_comparison, condition_comparison,
            interaction_comparison, covariate_comparison]
credit: >-
  Eckstein and colleagues (2022), doi:10.1016/j.dcn.2022.101106. FitzGerald, Haemmerer, Friston, Li and Dolan (2017),
  OpenNeuro ds000222. Reiter and colleagues (2017).
main_claims:
  transient:
    text: After a reversal, people follow feedback more than the truth, and then recover
  recovery:
    text: In people the gap marks engagement, and a larger one goes with faster recovery
    caveat: The paper's own figure, +0.20 with recovery time, has the sign of slower recovery.
claims:
  - text: Mean AUG_pos after a reversal
    where: Results; Supplement Table 2
    result: aug_pos_mean
    published: "0.049"
    null_p: aug_pos_accuracy_null_p
    decides: true
    measure: Mean AUG_pos after a reversal
    sizes: {unit: people}
    sampling: {statistic: mean, units: aug_pos, paper_n: 292, least: 0, most: 1}
    no_effect: aug_pos_null_mean
  - text: Standard deviation of AUG_pos across people
    where: Results; Supplement Table 2
    result: aug_pos_sd
    published: "0.032"
    sampling: {statistic: sd, units: aug_pos, paper_n: 292}
  - text: Effect size (d) of AUG_pos against zero
    where: Results; Supplement Table 2
    result: aug_pos_d
    published: "1.55"
    null_p: aug_pos_accuracy_null_p
    sampling: &d {statistic: d, n: [aug_pos_n], paper_n: 292}
  - text: AUG_pos is significantly above zero (p)
    where: Results
    result: aug_pos_p
    below: 0.05
    null_p: aug_pos_accuracy_null_p
    sampling: &p {statistic: p}
  - text: Every person has a positive AUG_pos (share)
    where: Fig. 2b
    result: aug_pos_positive_share
    above: 0.999
    null_p: aug_pos_accuracy_null_p
    sampling: &share {statistic: share, n: [aug_pos_n], paper_n: 292}
    no_effect: 0.5
  - text: Median AUG_pos
    where: Fig. 2b
    result: aug_pos_median
    published: "0.043"
    null_p: aug_pos_accuracy_null_p
    sampling: {statistic: median, units: aug_pos, paper_n: 292}
  - text: Share of people with a near-zero gap
    where: Extended Data Fig. 2b
    result: aug_pos_near_zero_share
    published: "0.079"
    substitute: near zero is below 0.01, the paper's bound for networks
    sampling: *share
  - text: Empirical noise rate
    where: Methods
    result: noise_rate
    published: "0.171"
    sampling: {statistic: mean, units: noise_rate, paper_n: 292, least: 0, most: 1}
  - text: The gap peaks within about five trials (lag)
    where: Results; Fig. 1b
    result: peak_lag
    below: 6.5
  - text: The gap resolves over 15 to 20 trials (lag)
    where: Results
    result: closed_lag
    above: 14.5
    below: 20.5
    substitute: the first lag after the peak at which the mean gap is back at its baseline
  - text: Mean recovery time in trials
    where: Results; Supplement Table 2
    result: t_recovery_mean
    published: "9.9"
    sampling: {statistic: mean, units: t_recovery, paper_n: 292, least: 0}
  - text: Standard deviation of recovery time
    where: Supplement Table 2
    result: t_recovery_sd
    published: "13.9"
    sampling: {statistic: sd, units: t_recovery, paper_n: 292}
  - text: Share of people who recover
    where: Results; Supplement Table 2
    result: recovered_share
    published: "0.993"
    sampling: *share
    no_effect: 0.5
  - text: The gap holds for windows of 4 to 16 trials (smallest d)
    where: Supplementary Fig. 1
    result: sensitivity_min_d
    above: 0.8
    null_p: sensitivity_max_accuracy_null_p
    substitute: qualitatively consistent is read as a large effect under every smoother
    sampling: *d
  - text: Correlation of AUG_pos with recovery time, among those who recover
    where: Fig. 3b
    result: paper_gap_recovery_rho
    published: "0.20"
    null_p: paper_gap_recovery_null_p
    supports: recovery
    sampling: &recovered {statistic: correlation, n: [paper_gap_recovery_n], paper_n: 288}
  - text: A larger gap goes with faster recovery (rho with recovery time)
    where: Results; Fig. 3b
    result: gap_recovery_rho
    below: 0
    null_p: gap_recovery_null_p
    supports: recovery
    decides: true
    measure: Spearman's rho of AUG_pos and recovery time
    sizes: {unit: people}
    sampling: {statistic: correlation, n: [gap_recovery_n], paper_n: 288}
  - text: Correlation of AUG_pos with recovery time given noise rate, among those who recover
    where: Extended Data Fig. 6b
    result: paper_gap_recovery_partial_rho
    published: "0.18"
    null_p: paper_gap_recovery_partial_null_p
    supports: recovery
    sampling: *recovered
  - text: Correlation of AUG_pos with recovery speed given noise rate
    where: Extended Data Fig. 6b
    result: gap_slope_partial_rho
    published: "0.14"
    substitute: gap slope is the least-squares slope of the locked gap over lags 0 to 25
    supports: recovery
    sampling: &correlation {statistic: correlation, n: [aug_pos_n], paper_n: 292}
  - text: Correlation of noise rate with AUG_pos
    where: Extended Data Fig. 6a
    result: gap_noise_rho
    published: "0.20"
    null_p: gap_noise_null_p
    supports: recovery
    sampling: *correlation
  - text: Share of the variance of AUG_pos that noise rate explains
    where: Extended Data Fig. 6a
    result: gap_noise_r2
    published: "0.006"
    supports: recovery
  - text: Early gap predicts later perseveration (rho)
    where: Extended Data Fig. 4b
    result: early_perseveration_rho
    published: "0.85"
    null_p: early_perseveration_null_p
    substitute: early is lags 0 to 7; perseveration is choosing the old option from lag 8
    supports: recovery
    sampling: *correlation
  - text: Early gap does not predict recovery time (p)
    where: Extended Data Fig. 4b
    result: early_recovery_p
    above: 0.05
    substitute: early is lags 0 to 7
    supports: recovery
    sampling: *p
  - text: Regulation phenotypes differ in their gap (d)
    where: Extended Data Fig. 6c
    result: phenotype_aug_pos_d
    published: "0.25"
    substitute: a median split on recovery time, slow minus fast
    supports: recovery
    sampling: {statistic: d, n: [phenotype_aug_pos_n_first, phenotype_aug_pos_n_second], paper_n: 73}  # 146 and 146
  - text: AUG_pos does not differ between minors and adults (p)
    where: Extended Data Fig. 8b
    result: minors_aug_pos_p
    above: 0.05
    sampling: *p
  - text: Win-stay of minors minus adults (d)
    where: Extended Data Fig. 8c
    result: minors_win_stay_d
    published: "-0.42"
    sampling: {statistic: d, n: [minors_win_stay_n_first, minors_win_stay_n_second], paper_n: 69.5}  # 178 and 114
  - text: Correlation of win-stay with age
    where: Extended Data Fig. 8d
    result: development_win_stay_rho
    published: "0.32"
    sampling: {statistic: correlation, n: [age_win_stay_n], paper_n: 292}
  - text: Correlation of AUG_pos with the learning rate
    where: Extended Data Table 4
    result: aug_pos_alpha_rho
    published: "0.291"
    supports: recovery
    sampling: *correlation
  - text: Residualised correlation of AUG_pos with the learning rate
    where: Extended Data Table 4
    result: aug_pos_alpha_residual_rho
    published: "0.057"
    supports: recovery
    sampling: *correlation
  - text: Correlation of AUG_pos with perseveration
    where: Extended Data Table 4
    result: aug_pos_perseveration_rho
    published: "-0.264"
    supports: recovery
    sampling: *correlation
  - text: Residualised correlation of AUG_pos with perseveration
    where: Extended Data Table 4
    result: aug_pos_perseveration_residual_rho
    published: "-0.083"
    supports: recovery
    sampling: *correlation
  - text: Correlation of AUG_pos with the rate for losses
    where: Extended Data Table 4
    result: aug_pos_alpha_loss_rho
    published: "0.291"
    supports: recovery
    sampling: *correlation
  - text: Correlation of AUG_pos with the asymmetry of rates
    where: Extended Data Table 4
    result: aug_pos_asymmetry_rho
    published: "-0.222"
    supports: recovery
    sampling: *correlation
  - text: Correlation of gap slope with the learning rate
    where: Extended Data Table 4
    result: gap_slope_alpha_rho
    published: "0.333"
    substitute: gap slope is the least-squares slope of the locked gap over lags 0 to 25
    supports: recovery
    sampling: *correlation
  - text: Residualised correlation of gap slope with the learning rate
    where: Extended Data Table 4
    result: gap_slope_alpha_residual_rho
    published: "0.367"
    substitute: gap slope is the least-squares slope of the locked gap over lags 0 to 25
    supports: recovery
    sampling: *correlation
  - text: Correlation of gap slope with perseveration
    where: Extended Data Table 4
    result: gap_slope_perseveration_rho
    published: "-0.149"
    substitute: gap slope is the least-squares slope of the locked gap over lags 0 to 25
    supports: recovery
    sampling: *correlation
  - text: Residualised correlation of gap slope with perseveration
    where: Extended Data Table 4
    result: gap_slope_perseveration_residual_rho
    published: "-0.207"
    substitute: gap slope is the least-squares slope of the locked gap over lags 0 to 25
    supports: recovery
    sampling: *correlation
  - text: Correlation of gap slope with the rate for losses
    where: Extended Data Table 4
    result: gap_slope_alpha_loss_rho
    published: "0.314"
    substitute: gap slope is the least-squares slope of the locked gap over lags 0 to 25
    supports: recovery
    sampling: *correlation
  - text: Correlation of gap slope with the asymmetry of rates
    where: Extended Data Table 4
    result: gap_slope_asymmetry_rho
    published: "-0.129"
    substitute: gap slope is the least-squares slope of the locked gap over lags 0 to 25
    supports: recovery
    sampling: *correlation
  - text: Residualised correlation of gap slope with the asymmetry of rates
    where: Extended Data Table 4
    result: gap_slope_asymmetry_residual_rho
    published: "-0.113"
    substitute: gap slope is the least-squares slope of the locked gap over lags 0 to 25
    supports: recovery
    sampling: *correlation
