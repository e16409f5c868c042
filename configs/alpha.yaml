name: alpha
description: A search (`truthgap tune`) for the wide sparse-residual form's alpha on the five core datasets.
datasets: [core5]
models: [sparse_residual_wide]
noise: {types: [symmetric], rates: [0.4]}
seeds: 5
epochs: 50
search:
  alpha: {low: 0.01, high: 1.0, log: true}
trials: 32
