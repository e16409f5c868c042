name: cifar_synthetic
description: CIFAR-10's principal components with synthetic noise (72 runs).
datasets: [cifar10]
models: [dense, dense_label_smoothing, dense_strong_l2, dense_residual,
         sparse_residual, sparse_residual_wide, co_teaching, forward_correction]
noise: {types: [symmetric], rates: [0, 0.2, 0.4]}
seeds: 3
epochs: 50
