description: One hidden layer, trained by sharpness-aware minimisation.
module: sam.py:SharpnessAware
arguments: {radius: 0.05}
search:
  radius: {low: 0.01, high: 1, log: true}
