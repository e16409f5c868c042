study: networks
title: Networks
order: 1
paper: Schonfeld and Wisnia, "Learning under noisy supervision is governed by a feedback–truth gap"
needs: make paper
command:
  help: "The gap in the stored runs of networks, truthgap's own or those of other code."
  path: "An experiment, or a store. Default: the paper's designs, else the latest."
reads_store: true
settings:
  # The experiments that it pulls. Of each it takes the runs that the config of that name plans, if all are there.
  pulls: [methods, breadth, noise_types, topology, prevalence, alpha_grid, cifar_synthetic, cifar_natural, cifar10n_small]
credit: >-
  OpenML (Vanschoren, van Rijn, Bischl and Torgo, SIGKDD Explorations 15(2), 2013), whose page of each dataset names
  its creators; most came through the UCI Machine Learning Repository. CIFAR-10 is by Krizhevsky, Nair and Hinton
  (2009), and CIFAR-10N's labels by the annotators of Wei, Zhu, Cheng, Liu, Niu and Liu (ICLR 2022; CC BY-NC 4.0).
main_claims:
  dense:
    text: Dense networks accumulate a gap as they memorise noisy labels
    caveat: &censored A run with no onset counts with its last epoch, so a T* here may be only a lower bound.
  noise:
    text: The gap grows with the noise, and disappears with clean labels
  accuracy:
    text: In networks, a larger gap means lower accuracy
    caveat: The gap contains validation accuracy, so part of this relation is by construction.
  sparse:
    text: Sparse-residual networks suppress the gap, as robust methods do, and beat dense ones under noise
    caveat: *censored
  alpha:
    text: The weight alpha of the sparse block tunes both the size and the onset of the gap
    caveat: *censored
  early:
    text: The first 15 epochs predict which networks memorise
claims:
  # Noise-robust methods
  - text: Dense at 40% noise, median AUG_norm
    where: Extended Data Table 1
    result: methods.dense.aug_norm
    published: "0.121"
    null_p: breadth.dense.excess_p
    needs: truthgap sweep methods
    decides: true
    measure: The median AUG_norm of dense networks at 40% noise
    sizes: {unit: datasets}
    other_data: &our30 our own 30 datasets
    sampling: &median {statistic: median, paper_n: 30}
  - text: Dense at 40% noise, median T*
    where: Extended Data Table 1
    result: methods.dense.t_star
    published: "24.0"
    needs: truthgap sweep methods
    other_data: *our30
    sampling: *median
    no_effect: 50
  - text: Dense at 40% noise, share of datasets with a gap
    where: Extended Data Table 1
    result: methods.dense.has_gap
    published: "0.73"
    needs: truthgap sweep methods
    other_data: *our30
    sampling: &share {statistic: share, paper_n: 30}
  - text: Dense at 40% noise, median validation accuracy
    where: Extended Data Table 1
    result: methods.dense.val_acc
    published: "0.646"
    needs: truthgap sweep methods
    other_data: *our30
    sampling: *median
  - text: Sparse-residual (wide) at 40% noise, median AUG_norm
    where: Extended Data Table 1
    result: methods.sparse_residual_wide.aug_norm
    published: "0.000"
    null_p: breadth.sparse_residual_wide.excess_p
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *median
    no_effect: methods.dense.aug_norm
  - text: Sparse-residual (wide) at 40% noise, median T*
    where: Extended Data Table 1
    result: methods.sparse_residual_wide.t_star
    published: "50.0"
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *median
    no_effect: methods.dense.t_star
  - text: Sparse-residual (wide) at 40% noise, share of datasets with a gap
    where: Extended Data Table 1
    result: methods.sparse_residual_wide.has_gap
    published: "0.30"
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *share
    no_effect: methods.dense.has_gap
  - text: Sparse-residual (wide) at 40% noise, median validation accuracy
    where: Extended Data Table 1
    result: methods.sparse_residual_wide.val_acc
    published: "0.770"
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *median
    no_effect: methods.dense.val_acc
  - text: Co-teaching at 40% noise, median AUG_norm
    where: Extended Data Table 1
    result: methods.co_teaching.aug_norm
    published: "0.000"
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *median
    no_effect: methods.dense.aug_norm
    told_noise: true
  - text: Co-teaching at 40% noise, median T*
    where: Extended Data Table 1
    result: methods.co_teaching.t_star
    published: "50.0"
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *median
    no_effect: methods.dense.t_star
    told_noise: true
  - text: Co-teaching at 40% noise, share of datasets with a gap
    where: Extended Data Table 1
    result: methods.co_teaching.has_gap
    published: "0.23"
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *share
    no_effect: methods.dense.has_gap
    told_noise: true
  - text: Co-teaching at 40% noise, median validation accuracy
    where: Extended Data Table 1
    result: methods.co_teaching.val_acc
    published: "0.806"
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *median
    no_effect: methods.dense.val_acc
    told_noise: true
  - text: Forward correction at 40% noise, median AUG_norm
    where: Extended Data Table 1
    result: methods.forward_correction.aug_norm
    published: "0.009"
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *median
    no_effect: methods.dense.aug_norm
    told_noise: true
  - text: Forward correction at 40% noise, median T*
    where: Extended Data Table 1
    result: methods.forward_correction.t_star
    published: "48.8"
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *median
    no_effect: methods.dense.t_star
    told_noise: true
  - text: Forward correction at 40% noise, share of datasets with a gap
    where: Extended Data Table 1
    result: methods.forward_correction.has_gap
    published: "0.57"
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *share
    no_effect: methods.dense.has_gap
    told_noise: true
  - text: Forward correction at 40% noise, median validation accuracy
    where: Extended Data Table 1
    result: methods.forward_correction.val_acc
    published: "0.705"
    needs: truthgap sweep methods
    supports: sparse
    other_data: *our30
    sampling: *median
    no_effect: methods.dense.val_acc
    told_noise: true
  # Breadth
  - text: With clean labels, sparse-residual (wide) beats dense on this share of datasets
    where: Extended Data Fig. 5
    result: breadth.sparse_residual_wide.wins_at_0
    published: "0.57"
    needs: truthgap sweep breadth
    supports: sparse
    other_data: *our30
    sampling: *share
    no_effect: 0.5
  - text: At 40% noise it beats dense on this share
    where: Extended Data Fig. 5
    result: breadth.sparse_residual_wide.wins_at_40
    published: "0.93"
    needs: truthgap sweep breadth
    supports: sparse
    decides: true
    measure: The share of datasets on which sparse-residual (wide) beats dense at 40% noise
    sizes: {unit: datasets}
    other_data: *our30
    sampling: *share
    no_effect: 0.5
  - text: Its median gain in test accuracy at 40% noise
    where: Extended Data Fig. 5
    result: breadth.sparse_residual_wide.gain_at_40
    published: "0.0328"
    needs: truthgap sweep breadth
    supports: sparse
    other_data: *our30
    sampling: *median
  # Noise types
  - text: Sparse-residual against dense at 20% noise, median change of AUG_norm
    where: Extended Data Table 2
    result: noise_types.all.aug_change_at_20
    published: "-0.055"
    needs: truthgap sweep noise_types
    supports: sparse
    other_data: *our30
    substitute: &types our own three noise types
    sampling: *median
  - text: Sparse-residual against dense at 20% noise, share of datasets with less gap
    where: Extended Data Table 2
    result: noise_types.all.less_gap_at_20
    published: "0.80"
    needs: truthgap sweep noise_types
    supports: sparse
    other_data: *our30
    substitute: *types
    sampling: *share
    no_effect: 0.5
  - text: Sparse-residual against dense at 20% noise, median gain in accuracy
    where: Extended Data Table 2
    result: noise_types.all.acc_change_at_20
    published: "0.052"
    needs: truthgap sweep noise_types
    supports: sparse
    other_data: *our30
    substitute: *types
    sampling: *median
  - text: Sparse-residual against dense at 20% noise, share of datasets more accurate
    where: Extended Data Table 2
    result: noise_types.all.better_at_20
    published: "0.87"
    needs: truthgap sweep noise_types
    supports: sparse
    other_data: *our30
    substitute: *types
    sampling: *share
    no_effect: 0.5
  - text: Sparse-residual against dense at 20% noise, share of datasets with a later onset
    where: Extended Data Table 2
    result: noise_types.all.delayed_at_20
    published: "0.80"
    needs: truthgap sweep noise_types
    supports: sparse
    other_data: *our30
    substitute: *types
    sampling: *share
    no_effect: 0.5
  - text: Sparse-residual against dense at 40% noise, median change of AUG_norm
    where: Extended Data Table 2
    result: noise_types.all.aug_change_at_40
    published: "-0.119"
    needs: truthgap sweep noise_types
    supports: sparse
    other_data: *our30
    substitute: *types
    sampling: *median
  - text: Sparse-residual against dense at 40% noise, share of datasets with less gap
    where: Extended Data Table 2
    result: noise_types.all.less_gap_at_40
    published: "0.97"
    needs: truthgap sweep noise_types
    supports: sparse
    other_data: *our30
    substitute: *types
    sampling: *share
    no_effect: 0.5
  - text: Sparse-residual against dense at 40% noise, median gain in accuracy
    where: Extended Data Table 2
    result: noise_types.all.acc_change_at_40
    published: "0.081"
    needs: truthgap sweep noise_types
    supports: sparse
    other_data: *our30
    substitute: *types
    sampling: *median
  - text: Sparse-residual against dense at 40% noise, share of datasets more accurate
    where: Extended Data Table 2
    result: noise_types.all.better_at_40
    published: "0.93"
    needs: truthgap sweep noise_types
    supports: sparse
    other_data: *our30
    substitute: *types
    sampling: *share
    no_effect: 0.5
  - text: Sparse-residual against dense at 40% noise, share of datasets with a later onset
    where: Extended Data Table 2
    result: noise_types.all.delayed_at_40
    published: "0.91"
    needs: truthgap sweep noise_types
    supports: sparse
    other_data: *our30
    substitute: *types
    sampling: *share
    no_effect: 0.5
  - text: Sparse-residual needs this share of dense's multiply-accumulates
    where: Extended Data Table 2
    result: noise_types.macs_ratio
    published: "0.052"
    needs: truthgap sweep noise_types
    supports: sparse
    other_data: *our30
    sampling: *median
    no_effect: 1
  # Wiring
  - text: Random wiring changes the median AUG_norm by
    where: Extended Data Table 3
    result: topology.sparse_residual.aug_change
    published: "0.000"
    needs: truthgap sweep topology
    supports: sparse
    other_data: *our30
    sampling: *median
  - text: Share of datasets on which wiring moves AUG_norm by under 0.01
    where: Extended Data Table 3
    result: topology.sparse_residual.within_0.01
    published: "1.00"
    needs: truthgap sweep topology
    supports: sparse
    other_data: *our30
    sampling: *share
    no_effect: 0.5
  - text: Random wiring changes the median test accuracy by
    where: Extended Data Table 3
    result: topology.sparse_residual.acc_change
    published: "-0.0004"
    needs: truthgap sweep topology
    supports: sparse
    other_data: *our30
    sampling: *median
  # Prevalence, accuracy and early prediction
  - text: Share of the 90 conditions with a measurable gap
    where: Fig. 2a
    result: prevalence.share
    published: "0.86"
    needs: truthgap sweep prevalence
  - text: At 40% noise, over 90% of conditions have a gap
    where: Fig. 2a
    result: prevalence.share_at_40
    above: 0.9
    needs: truthgap sweep prevalence
  - text: The gap grows with each step of noise (the smaller rise of mean AUG_norm)
    where: Results; Extended Data Fig. 2a
    result: prevalence.smallest_rise_with_noise
    above: 0
    needs: truthgap sweep prevalence
    supports: noise
    decides: true
    measure: The smaller rise of mean AUG_norm from one noise rate to the next
    sizes: {unit: datasets, ours: prevalence.n_datasets, paper: 5}
  - text: The gap disappears with clean labels (mean AUG_norm)
    where: Results; Extended Data Fig. 2a
    result: prevalence.clean_aug_norm
    below: 0.005
    needs: truthgap sweep prevalence
    supports: noise
    decides: true
    measure: The mean AUG_norm with clean labels
    sizes: {unit: datasets, ours: prevalence.n_datasets, paper: 5}
  - text: Validation accuracy falls with AUG_norm (fixed-effects slope)
    where: Results
    result: methods.gap_slope
    published: "-0.641"
    needs: truthgap sweep methods
    supports: accuracy
    decides: true
    measure: The slope of validation accuracy on AUG_norm
    sizes: {unit: datasets}
    other_data: *our30
    substitute: eight recipes
    sampling: {statistic: estimate, n: [methods.dense.datasets], paper_n: 30}
  - text: Dense runs, final gap against validation accuracy (Spearman)
    where: Fig. 3a
    result: prevalence.dense_gap_accuracy_r
    published: "-0.74"
    needs: truthgap sweep prevalence
    supports: accuracy
  - text: Sparse-residual runs, the same
    where: Fig. 3c
    result: prevalence.sparse_gap_accuracy_r
    published: "-0.37"
    substitute: the 100 runs with noise
    needs: truthgap sweep prevalence
    supports: accuracy
  - text: Epochs 1 to 15 predict the late regime (AUC)
    where: Extended Data Fig. 4a
    result: prevalence.early_auc
    published: "0.96"
    substitute: our own 14 features and late-regime threshold
    needs: truthgap sweep prevalence
    supports: early
    decides: true
    measure: The AUC of that prediction
    sizes: {unit: runs, ours: prevalence.early_n, paper: 100}
    no_effect: 0.5
  - text: Brier score of that prediction
    where: Extended Data Fig. 4a
    result: prevalence.early_brier
    published: "0.064"
    substitute: our own 14 features and late-regime threshold
    needs: truthgap sweep prevalence
    supports: early
  - text: The gap's slope alone (AUC)
    where: Extended Data Fig. 4a
    result: prevalence.early_auc_slope
    published: "0.88"
    substitute: our own 14 features and late-regime threshold
    needs: truthgap sweep prevalence
    supports: early
    no_effect: 0.5
  # The alpha grid
  - text: 'Sparse-residual: median AUG_norm rises with alpha (Spearman)'
    where: Fig. 4a
    result: alpha_grid.sparse_residual.aug_rho
    published: "1.0"
    needs: truthgap sweep alpha_grid
    supports: alpha
    decides: true
    measure: Spearman's rho of alpha and median AUG_norm
    sizes: {unit: datasets, ours: alpha_grid.n_datasets, paper: 5}
  - text: 'Sparse-residual: median T* rises with alpha (Spearman)'
    where: Fig. 4b
    result: alpha_grid.sparse_residual.t_star_rho
    published: "1.0"
    needs: truthgap sweep alpha_grid
    supports: alpha
    decides: true
    measure: Spearman's rho of alpha and median T*
    sizes: {unit: datasets, ours: alpha_grid.n_datasets, paper: 5}
  - text: 'Sparse-residual: share of the datasets with a gap in which it rises at every step'
    where: Results
    result: alpha_grid.sparse_residual.monotonic_share
    published: "1.00"
    needs: truthgap sweep alpha_grid
    supports: alpha
  - text: 'Sparse-residual: test accuracy peaks at an alpha of 0.1 to 0.25'
    where: Fig. 4c
    result: alpha_grid.sparse_residual.best_alpha
    below: 0.3
    needs: truthgap sweep alpha_grid
    supports: alpha
  - text: 'Sparse-residual: dense has a larger gap than any alpha'
    where: Fig. 4a
    result: alpha_grid.sparse_residual.dense_excess
    above: 0
    needs: truthgap sweep alpha_grid
    supports: alpha
  - text: 'Wide form: median AUG_norm rises with alpha (Spearman)'
    where: Fig. 4a
    result: alpha_grid.sparse_residual_wide.aug_rho
    published: "1.0"
    substitute: the wide form in place of the one that the Supplement describes
    needs: truthgap sweep alpha_grid
    supports: alpha
  - text: 'Wide form: median T* rises with alpha (Spearman)'
    where: Fig. 4b
    result: alpha_grid.sparse_residual_wide.t_star_rho
    published: "1.0"
    substitute: the wide form in place of the one that the Supplement describes
    needs: truthgap sweep alpha_grid
    supports: alpha
  - text: 'Wide form: share of the datasets with a gap in which it rises at every step'
    where: Results
    result: alpha_grid.sparse_residual_wide.monotonic_share
    published: "1.00"
    substitute: the wide form in place of the one that the Supplement describes
    needs: truthgap sweep alpha_grid
    supports: alpha
  - text: 'Wide form: test accuracy peaks at an alpha of 0.1 to 0.25'
    where: Fig. 4c
    result: alpha_grid.sparse_residual_wide.best_alpha
    below: 0.3
    substitute: the wide form in place of the one that the Supplement describes
    needs: truthgap sweep alpha_grid
    supports: alpha
  - text: 'Wide form: dense has a larger gap than any alpha'
    where: Fig. 4a
    result: alpha_grid.sparse_residual_wide.dense_excess
    above: 0
    substitute: the wide form in place of the one that the Supplement describes
    needs: truthgap sweep alpha_grid
    supports: alpha
  # Natural noise
  - text: With human labels, T* goes with accuracy (r)
    where: Results
    result: cifar_natural.t_star_r
    published: "0.672"
    needs: truthgap sweep cifar_natural
    supports: accuracy
    other_data: &images principal components of 10,000 images, not the paper's network
    sampling: {statistic: correlation, n: [cifar_natural.t_star_n], paper_n: 9}  # the paper's r and p imply 9
  - text: With human labels and a convolutional network, T* goes with accuracy (r)
    where: Results
    result: cifar10n_small.t_star_r
    published: "0.672"
    needs: truthgap sweep cifar10n_small
    supports: accuracy
    other_data: four recipes of a small network on 10,000 images, for 12 epochs
    sampling: {statistic: correlation, n: [cifar10n_small.t_star_n], paper_n: 9}
  - text: With human labels, AUG_norm goes with accuracy less strongly than with synthetic noise (difference of |r|)
    where: Results
    result: natural_minus_synthetic_strength
    below: 0
    supports: accuracy
    other_data: *images
    sampling: {statistic: estimate, n: [cifar_natural.t_star_n], paper_n: 9, least: -1, most: 1}
