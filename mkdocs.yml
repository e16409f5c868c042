site_name: truthgap
site_description: Measure how far a learner follows noisy feedback instead of the truth.
strict: true
use_directory_urls: false  # so that the site also opens from a folder
hooks: [tools/reference.py]

theme:
  name: material
  font: false  # nothing is fetched from elsewhere
  palette: {primary: teal}
  features: [navigation.sections, content.code.copy]

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [harness]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]

nav:
  - Start: index.md
  - Tutorials:
      - Benchmark your method: tutorials/benchmark-your-method.md
      - Benchmark on images: tutorials/benchmark-on-images.md
      - Audit your table: tutorials/audit-your-table.md
      - Watch your own training: tutorials/watch-your-own-training.md
      - Analyse your lab's trials: tutorials/analyse-your-trials.md
  - Results:
      - The leaderboard: leaderboard.md
      - The published claims: claims.md
      - Performance: performance.md
  - Networks:
      - Sweeps and configs: configs.md
      - Your own data: data.md
      - Recipes: recipes.md
      - Images: images.md
      - Your own method: own-method.md
      - Searching settings: search.md
      - Metrics and GapCallback: metrics.md
      - Training dynamics: dynamics.md
      - The network study: networks.md
      - Clusters and GPUs: cluster.md
  - Tables:
      - Reading tables: tables.md
      - The audit: audit.md
      - How well the audit works: audit-method.md
      - RobustClassifier: classifier.md
  - People:
      - Your lab's trials: trials.md
      - Reversal learning: reversal.md
      - Change points: changepoint.md
      - Drug studies: drug.md
      - EEG: eeg.md
      - The browser task: task.md
      - The two-timescale theory: theory.md
  - Reference:
      - Studies and the report: report.md
      - The store: store.md
      - Downloads: downloads.md
      - Commands: commands.md
      - Python: python.md
      - Glossary: glossary.md
      - Sources and credit: credit.md
      - Architecture: architecture.md
