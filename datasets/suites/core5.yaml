description: The five datasets of the paper's core experiments.
datasets:
  - openml:59    # ionosphere
  - openml:41    # glass
  - openml:40    # sonar
  - openml:1510  # wdbc
  - openml:54    # vehicle
