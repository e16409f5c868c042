name: leaderboard
description: Every recipe, ranked on equal terms (`truthgap leaderboard`). Its results come with truthgap.
datasets: [openml30, real_errors]
models:
  - all
  - {name: co_teaching, knows_noise: told}
  - {name: forward_correction, knows_noise: told}
noise: {types: [symmetric, pair, instance, natural], rates: [0.4]}
budget: 2
seeds: 3
epochs: 50
max_rows: 2000
