title: OpenNeuro ds004295 without its EEG signals, for the behavioural results
folder: ds004295
terms: Licence CC0. Cite doi:10.18112/openneuro.ds004295.v1.0.0.
openneuro:
  dataset: ds004295
  tag: 1.0.0
  include: [README, CHANGES, "*.json", "*.tsv"]
