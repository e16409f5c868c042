name: prevalence
description: The 90 conditions of the paper's Figure 2a (900 runs).
datasets: [core5]
models: [dense, dense_label_smoothing, dense_strong_l2, dense_residual, sparse_residual, sparse_residual_wide]
noise: {types: [symmetric], rates: [0, 0.2, 0.4]}
seeds: 10
epochs: 50
