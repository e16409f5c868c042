description: Dense, with the loss corrected by the transition matrix.
architecture: dense
rule: forward_correction
knows_noise: told
