description: Always the commonest of the given labels. What a recipe must beat to have learnt anything.
estimator: majority
