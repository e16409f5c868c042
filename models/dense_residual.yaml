description: The residual block with a full matrix, so that only sparsity differs.
architecture: dense_residual
rule: cross_entropy
alpha: 0.25
hidden: [64]
