title: Cavanagh and Frank, cabergoline study (OpenNeuro ds004532), without the EEG signals
folder: ds004532
terms: Licence CC0. Cite doi:10.18112/openneuro.ds004532.v1.2.0.
openneuro:
  dataset: ds004532
  tag: 1.2.0
  include: [README, CHANGES, dataset_description.json, "participants.*", task-PST_events.json, "sub-*_events.tsv"]
