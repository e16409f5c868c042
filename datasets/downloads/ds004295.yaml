title: Stolz, Pickering and Mueller, reward and punishment learning with EEG (OpenNeuro ds004295, 33.8 GB in all)
folder: ds004295
terms: Licence CC0. Cite doi:10.18112/openneuro.ds004295.v1.0.0.
openneuro:
  dataset: ds004295
  tag: 1.0.0
