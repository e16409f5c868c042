description: The baseline, with two hidden layers.
architecture: dense
rule: cross_entropy
hidden: [128, 64]
