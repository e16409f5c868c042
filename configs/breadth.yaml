name: breadth
description: Dense against both sparse-residual forms at three noise rates (2,700 runs).
datasets: [openml30]
models: [dense, sparse_residual, sparse_residual_wide]
noise: {types: [symmetric], rates: [0, 0.2, 0.4]}
seeds: 10
epochs: 50
