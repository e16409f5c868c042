# Reiter et al. 2017, as published in the repository dimarkov/predchange: a file a person.
recognised_by: [S, A, R, C]
columns: {choice: A, best: S, reward: R}
identity:
  fingerprint: "6ae32322b209e045363d484c"
