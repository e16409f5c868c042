study: eeg
title: EEG after feedback
order: 5
paper: Schonfeld and Wisnia, "Learning under noisy supervision is governed by a feedback–truth gap"
needs: truthgap analyze eeg "$(truthgap data fetch ds004295 --yes)"
command:
  help: "From EEG recordings to the neural gap between feedback and expectation, beside its null."
  path: "A BIDS dataset, recordings or epochs, or tables of features."
credit: Stolz, Pickering and Mueller, OpenNeuro ds004295, doi:10.18112/openneuro.ds004295.v1.0.0 (CC0).
main_claims:
  amplified:
    text: EEG after feedback has a small gap, which behaviour amplifies tenfold
    caveat: The two labels' base rates differ, so even features of pure noise have a neural gap.
claims:
  # Behaviour
  - text: Behavioural commitment, reward task
    where: Supplement Table 2
    result: reward.commitment_mean
    published: "0.567"
    restates: &summary participants.tsv
  - text: Behavioural commitment, punishment task
    where: Supplement Table 2
    result: punishment.commitment_mean
    published: "0.628"
    restates: *summary
  - text: Commitment against zero (t), reward task
    where: Results; Supplement Table 2
    result: reward.commitment_t
    published: "16.6"
    restates: *summary
  - text: Commitment against zero (t), punishment task
    where: Results; Supplement Table 2
    result: punishment.commitment_t
    published: "19.6"
    restates: *summary
  - text: Effect size of commitment (d), reward task
    where: Figure 5a
    result: reward.commitment_d
    published: "3.32"
    restates: *summary
  - text: Effect size of commitment (d), punishment task
    where: Figure 5a
    result: punishment.commitment_d
    published: "3.92"
    restates: *summary
  - text: Everyone's commitment is positive, reward task
    where: Results; Figure 5a
    result: reward.commitment_positive_share
    above: 0.999
    restates: *summary
  - text: Everyone's commitment is positive, punishment task
    where: Results; Figure 5a
    result: punishment.commitment_positive_share
    above: 0.999
    restates: *summary
  - text: Commitment is larger in the punishment task (d)
    where: Figure 5a
    result: commitment_difference_d
    published: "0.40"
    restates: *summary
  - text: Win-stay, reward task
    where: Supplement Table 2
    result: reward.win_stay
    published: "0.799"
    restates: *summary
  - text: Win-stay, punishment task
    where: Supplement Table 2
    result: punishment.win_stay
    published: "0.829"
    restates: *summary
  - text: Lose-shift, reward task
    where: Supplement Table 2
    result: reward.lose_shift
    published: "0.232"
    restates: *summary
  - text: Lose-shift, punishment task
    where: Supplement Table 2
    result: punishment.lose_shift
    published: "0.201"
    restates: *summary
  - text: Learning rate, reward task
    where: Supplement 3.2
    result: reward.learning_rate_mean
    published: "0.439"
    restates: *summary
  - text: Learning rate, punishment task
    where: Supplement 3.2
    result: punishment.learning_rate_mean
    published: "0.431"
    restates: *summary
  - text: Inverse temperature, reward task
    where: Supplement 3.2
    result: reward.inverse_temperature_mean
    published: "3.851"
    restates: *summary
  - text: Inverse temperature, punishment task
    where: Supplement 3.2
    result: punishment.inverse_temperature_mean
    published: "4.137"
    restates: *summary
  - text: Decay of the unchosen value, reward task
    where: Supplement 3.2
    result: reward.decay_mean
    published: "0.607"
    restates: *summary
  - text: Decay of the unchosen value, punishment task
    where: Supplement 3.2
    result: punishment.decay_mean
    published: "0.582"
    restates: *summary

  # The four truths
  - text: Expectation agrees with the other truths on about half the trials, reward task
    where: Extended Data Figure 10b
    result: reward.agreement_with_expectation
    published: "0.50"
    substitute: &truths the slow average and the switch probability are our own, and the choice markers give screen sides
  - text: The other three truths agree on 65 to 72% of trials, reward task
    where: Extended Data Figure 10b
    result: reward.agreement_among_others
    above: 0.645
    below: 0.725
    substitute: *truths
  - text: Reward rate when the HMM calls a choice correct, reward task
    where: Extended Data Figure 10h
    result: reward.hmm_reward_correct
    published: "0.86"
    null_p: reward.hmm_validation_p
    substitute: *truths
  - text: Reward rate when the HMM calls a choice wrong, reward task
    where: Extended Data Figure 10h
    result: reward.hmm_reward_wrong
    published: "0.28"
    null_p: reward.hmm_validation_p
    substitute: *truths

  # Decoders
  - text: Feedback is decoded above chance (p), reward task
    where: Discussion; Extended Data Figure 10c
    result: reward.feedback_auroc_t_p
    below: 0.05
    null_p: reward.feedback_auroc_p
    sampling: &p {statistic: p}
  - text: Feedback is decoded above chance (p), punishment task
    where: Discussion; Extended Data Figure 10c
    result: punishment.feedback_auroc_t_p
    below: 0.05
    null_p: punishment.feedback_auroc_p
    sampling: *p
  - text: AUROC of the expectation decoder, reward task
    where: Results; Extended Data Figure 10c
    result: reward.expectation_auroc
    published: "0.541"
    null_p: reward.expectation_auroc_p
    no_effect: 0.5
  - text: AUROC of the expectation decoder, punishment task
    where: Results; Extended Data Figure 10c
    result: punishment.expectation_auroc
    published: "0.545"
    null_p: punishment.expectation_auroc_p
    no_effect: 0.5
  - text: Expectation is decoded above chance (p), reward task
    where: Results; Extended Data Figure 10c
    result: reward.expectation_auroc_t_p
    below: 0.05
    null_p: reward.expectation_auroc_p
    sampling: *p
  - text: Expectation is decoded above chance (p), punishment task
    where: Results; Extended Data Figure 10c
    result: punishment.expectation_auroc_t_p
    below: 0.05
    null_p: punishment.expectation_auroc_p
    sampling: *p
  - text: The HMM's truth is not decoded (p), reward task
    where: Extended Data Figure 10c
    result: reward.hmm_auroc_t_p
    above: 0.05
    substitute: *truths
    sampling: *p
  - text: The HMM's truth is not decoded (p), punishment task
    where: Extended Data Figure 10c
    result: punishment.hmm_auroc_t_p
    above: 0.05
    substitute: *truths
    sampling: *p
  - text: The RL truth is not decoded (p), reward task
    where: Extended Data Figure 10c
    result: reward.rl_auroc_t_p
    above: 0.05
    substitute: &sides the choice markers give screen sides, not stimuli
    sampling: *p
  - text: The RL truth is not decoded (p), punishment task
    where: Extended Data Figure 10c
    result: punishment.rl_auroc_t_p
    above: 0.05
    substitute: *sides
    sampling: *p
  - text: Feedback's AUROC minus expectation's, reward task
    where: Extended Data Figure 10d
    result: reward.expectation_auroc_gap
    published: "0.006"
  - text: Feedback's AUROC minus expectation's, punishment task
    where: Extended Data Figure 10d
    result: punishment.expectation_auroc_gap
    published: "0.038"
  - text: Neither region decodes the HMM's truth (least p), reward task
    where: Extended Data Figure 10e
    result: reward.hmm_region_least_p
    above: 0.05
    substitute: *truths
    sampling: *p
  - text: Neither region decodes the HMM's truth (least p), punishment task
    where: Extended Data Figure 10e
    result: punishment.hmm_region_least_p
    above: 0.05
    substitute: *truths
    sampling: *p
  - text: No switch probability makes the HMM's truth decodable (least p), reward task
    where: Extended Data Figure 10f
    result: reward.hmm_switch_least_p
    above: 0.05
    substitute: *sides
    sampling: *p
  - text: No switch probability makes the HMM's truth decodable (least p), punishment task
    where: Extended Data Figure 10f
    result: punishment.hmm_switch_least_p
    above: 0.05
    substitute: *sides
    sampling: *p

  # The neural gap
  - text: Neural AUG_pos, reward task
    where: Supplement Table 2
    result: reward.neural_aug_pos
    published: "0.041"
    null_p: reward.neural_aug_pos_p
    decides: true
    measure: Neural AUG_pos in the reward task
    sizes: {unit: people, ours: reward.neural_n, paper: 25}
  - text: Neural AUG_pos, punishment task
    where: Supplement Table 2
    result: punishment.neural_aug_pos
    published: "0.059"
    null_p: punishment.neural_aug_pos_p
    decides: true
    measure: Neural AUG_pos in the punishment task
    sizes: {unit: people, ours: punishment.neural_n, paper: 25}
  - text: Effect size of neural AUG_pos (d), reward task
    where: Figure 5b
    result: reward.neural_aug_pos_d
    published: "1.03"
    null_p: reward.neural_aug_pos_p
  - text: Effect size of neural AUG_pos (d), punishment task
    where: Figure 5b
    result: punishment.neural_aug_pos_d
    published: "1.82"
    null_p: punishment.neural_aug_pos_p
  - text: Everyone's neural AUG_pos is positive, reward task
    where: Results; Figure 5b
    result: reward.neural_positive_share
    above: 0.999
    null_p: reward.neural_aug_pos_p
  - text: Everyone's neural AUG_pos is positive, punishment task
    where: Results; Figure 5b
    result: punishment.neural_positive_share
    above: 0.999
    null_p: punishment.neural_aug_pos_p
  - text: Neural AUG_pos is larger in the punishment task (d)
    where: Figure 5b
    result: neural_difference_d
    published: "0.39"
  - text: Feedback dominance, reward task
    where: Figure 2c
    result: reward.dominance
    published: "0.82"
    null_p: reward.dominance_p
    substitute: &dominance dominance is the positive share of the area between the decoders
  - text: Share of people in whom feedback dominates, reward task
    where: Figure 2c
    result: reward.dominant_share
    published: "0.95"
    null_p: reward.dominance_p
    substitute: *dominance
  - text: Split-half reliability of the neural gap (r), reward task
    where: Results
    result: reward.split_half_r
    published: "0.35"
    null_p: reward.split_half_r_p
    substitute: &halves the correlation over people of AUG_pos on odd and on even trials
  - text: Split-half reliability of the neural gap (r), punishment task
    where: Results
    result: punishment.split_half_r
    published: "0.45"
    null_p: punishment.split_half_r_p
    substitute: *halves
  - text: The neural gap declines over blocks (d), reward task
    where: Figure 3d
    result: reward.decline_d
    published: "0.36"
    null_p: reward.decline_p
    substitute: &decline the mean gap of the first of five blocks minus that of the last
  - text: The neural gap declines over blocks (d), punishment task
    where: Figure 3d
    result: punishment.decline_d
    published: "0.82"
    null_p: punishment.decline_p
    substitute: *decline
  - text: The early neural gap predicts the late one (ρ), reward task
    where: Extended Data Figure 4c
    result: reward.early_late_rho
    published: "0.45"
    null_p: reward.early_late_rho_p
    substitute: &thirds AUG_pos in the first and in the last third of the trials
  - text: The feedback effect is larger at frontal than at posterior sites (µV), reward task
    where: Supplement 2.3.5
    result: reward.scalp_difference
    above: 0
    null_p: reward.scalp_difference_p
  - text: The feedback effect is larger at frontal than at posterior sites (µV), punishment task
    where: Supplement 2.3.5
    result: punishment.scalp_difference
    above: 0
    null_p: punishment.scalp_difference_p
  - text: Feedback dominates in the frontal features, reward task
    where: Results
    result: reward.frontal_auroc_gap
    above: 0
    substitute: &regions feedback's AUROC minus expectation's, with theta and beta as frontal and the P300 as posterior
  - text: Feedback dominates in the frontal features, punishment task
    where: Results
    result: punishment.frontal_auroc_gap
    above: 0
    substitute: *regions
  - text: Expectation dominates in the posterior feature, reward task
    where: Results
    result: reward.posterior_auroc_gap
    below: 0
    substitute: *regions
  - text: Expectation dominates in the posterior feature, punishment task
    where: Results
    result: punishment.posterior_auroc_gap
    below: 0
    substitute: *regions

  # Brain against behaviour
  - text: Commitment is roughly ten times the neural gap, reward task
    where: Abstract; Figure 5
    result: reward.amplification
    above: 5
    below: 20
    null_p: reward.neural_aug_pos_p
    substitute: &tenfold roughly tenfold is read as 5 to 20; the two quantities have different units
    decides: true
    measure: The ratio of commitment to the neural gap in the reward task
    sizes: {unit: people, ours: reward.neural_n, paper: 25}
  - text: Commitment is roughly ten times the neural gap, punishment task
    where: Abstract; Figure 5
    result: punishment.amplification
    above: 5
    below: 20
    null_p: punishment.neural_aug_pos_p
    substitute: *tenfold
    decides: true
    measure: The ratio of commitment to the neural gap in the punishment task
    sizes: {unit: people, ours: punishment.neural_n, paper: 25}
  - text: The amplification is roughly tenfold in effect sizes too, reward task
    where: Extended Data Figure 3f
    result: reward.amplification_d
    above: 5
    below: 20
    null_p: reward.neural_aug_pos_p
    substitute: *tenfold
  - text: The amplification is roughly tenfold in effect sizes too, punishment task
    where: Extended Data Figure 3f
    result: punishment.amplification_d
    above: 5
    below: 20
    null_p: punishment.neural_aug_pos_p
    substitute: *tenfold
  - text: People with a larger neural gap commit more (ρ), reward task
    where: Figure 5c
    result: reward.commitment_rho
    published: "0.43"
    null_p: reward.commitment_rho_p
  - text: People with a larger neural gap commit more (ρ), punishment task
    where: Figure 5c
    result: punishment.commitment_rho
    published: "0.42"
    null_p: punishment.commitment_rho_p
  - text: People with a larger neural gap shift less after a loss (ρ), reward task
    where: Extended Data Figure 6d
    result: reward.lose_shift_rho
    published: "-0.48"
    null_p: reward.lose_shift_rho_p
  - text: The smoothed neural and behavioural gaps correlate by trial (r), reward task
    where: Supplement 2.3.6
    result: reward.trial_r
    published: "0.67"
    null_p: reward.trial_r_p
    substitute: &trial the behavioural gap of a trial is its feedback minus its expectation
  - text: The smoothed neural and behavioural gaps correlate by trial (r), punishment task
    where: Supplement 2.3.6
    result: punishment.trial_r
    published: "0.53"
    null_p: punishment.trial_r_p
    substitute: *trial
  - text: Least pooled ρ with commitment over exclusion thresholds
    where: Extended Data Figure 9
    result: sweep_least_rho
    published: "0.51"
    null_p: sweep_greatest_null_p
  - text: Greatest pooled ρ with commitment over exclusion thresholds
    where: Extended Data Figure 9
    result: sweep_greatest_rho
    published: "0.59"
    null_p: sweep_greatest_null_p
  - text: The pooled correlation is significant at every threshold (greatest p)
    where: Extended Data Figure 9
    result: sweep_greatest_zero_p
    below: 0.01
    null_p: sweep_greatest_null_p
    sampling: *p
