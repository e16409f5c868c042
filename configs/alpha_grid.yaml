name: alpha_grid
description: The paper's four alphas for both sparse-residual forms (450 runs; Figure 4).
datasets: [core5]
models:
  - dense
  - {name: sparse_residual, alpha: 0.1}
  - {name: sparse_residual, alpha: 0.25}
  - {name: sparse_residual, alpha: 0.5}
  - {name: sparse_residual, alpha: 1.0}
  - {name: sparse_residual_wide, alpha: 0.1}
  - {name: sparse_residual_wide, alpha: 0.25}
  - {name: sparse_residual_wide, alpha: 0.5}
  - {name: sparse_residual_wide, alpha: 1.0}
noise: {types: [symmetric], rates: [0.4]}
seeds: 10
epochs: 50
