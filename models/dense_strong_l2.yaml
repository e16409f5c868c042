description: Dense, with a strong L2 penalty.
architecture: dense
rule: cross_entropy
l2: 0.01
