description: CatBoost, with its rounds spread over the epochs. It needs the extra `catboost`.
estimator: catboost
arguments: {n_estimators: 300, depth: 6, learning_rate: 0.05, max_features: 24}
search:
  depth: [2, 7]
  learning_rate: {low: 0.01, high: 0.3, log: true}
