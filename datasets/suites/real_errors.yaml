description: Labels that people or rules got wrong. `truthgap data fetch real_errors` and `cifar10n` get them.
datasets:
  - real:agnews
  - real:appendicitis
  - real:commits
  - real:defects
  - real:hausa
  - real:leaves
  - real:mammographic
  - real:media_bias
  - real:medical_cause
  - real:movies
  - real:music
  - real:trec
  - real:triage
  # One of its label sets, since they share their images and would not be independent.
  - {images: "cifar10n:worst", embedding: facebook/dinov2-small, side: 112}
