description: Dense, with smoothed labels.
architecture: dense
rule: label_smoothing
smoothing: 0.1
