study: drug
title: A treatment against its control
order: 4
paper: Schonfeld and Wisnia, "Learning under noisy supervision is governed by a feedback–truth gap"
needs: truthgap data fetch ds004532
command:
  help: "The gap under a drug against placebo within people, with a specification curve."
  path: "A BIDS folder, a table of trials or a folder of them. Default: ds004532, if at hand."
credit: Cavanagh and Frank, OpenNeuro ds004532, doi:10.18112/openneuro.ds004532.v1.2.0 (CC0).
main_claims:
  cabergoline:
    text: The dopamine agonist cabergoline flattens the decline of the gap
    caveat: The paper calls this preliminary, and it depends on how the gap is smoothed.
claims:
  - text: Cabergoline flattens the slope of the gap (t)
    where: Discussion
    result: slope_t
    published: "2.31"
    null_p: slope_accuracy_null_p
  - text: Effect size (d) of cabergoline on the slope
    where: Extended Data Fig. 7a
    result: slope_d
    published: "0.44"
    null_p: slope_accuracy_null_p
    decides: true
    measure: Cohen's d of cabergoline on the gap's slope
    sizes: {unit: people, ours: n_subjects, paper: 27}
  - text: One-sided p of the effect on the slope
    where: Extended Data Fig. 7a
    result: slope_p
    published: "0.015"
    null_p: slope_accuracy_null_p
  - text: The effect on the slope is significant by Wilcoxon's test (p, published as 0.016)
    where: Extended Data Fig. 7a
    result: slope_wilcoxon_p
    below: 0.05
    null_p: slope_accuracy_null_p
  - text: Under placebo the gap declines (slope)
    where: Extended Data Fig. 7b
    result: slope_control_mean
    below: 0
  - text: Effect size (d) of cabergoline on AUG_pos
    where: Extended Data Fig. 7c
    result: aug_d
    published: "-0.32"
    null_p: aug_accuracy_null_p
  - text: One-sided p of the effect on AUG_pos
    where: Extended Data Fig. 7c
    result: aug_p
    published: "0.053"
    null_p: aug_accuracy_null_p
