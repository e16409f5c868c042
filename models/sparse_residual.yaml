description: A sparse residual block on the features, then one hidden layer.
architecture: sparse_residual
rule: cross_entropy
alpha: 0.25
degree: 3
hidden: [64]
