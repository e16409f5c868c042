title: Foucault and Meyniel 2024, magnitude and probability learning in 96 people
folder: ada-learn
terms: >-
  CC BY 4.0. Cite doi:10.1162/opmi_a_00139. If the address fails, take the outcome-level table from
  https://github.com/cedricfoucault/ada-learn and give its path to `truthgap analyze changepoint`.
urls:
  # The file's place within the repository is unconfirmed, and no checksum of it is known. The study instead
  # recognises the published people by their data (datasets/mappings/changepoint/ada-learn.yaml).
  - url: https://raw.githubusercontent.com/cedricfoucault/ada-learn/main/data/ada-pos-prob_study/data_outcome-level.csv
    file: data_outcome-level.csv
