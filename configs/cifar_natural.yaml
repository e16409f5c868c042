name: cifar_natural
description: CIFAR-10's principal components with CIFAR-10N's human labels (72 runs).
datasets: ["cifar10n:aggregate", "cifar10n:random1", "cifar10n:worst"]
models: [dense, dense_label_smoothing, dense_strong_l2, dense_residual,
         sparse_residual, sparse_residual_wide, co_teaching, forward_correction]
noise: {types: [natural]}
seeds: 3
epochs: 50
