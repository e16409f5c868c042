description: The four classification sets that come with scikit-learn. They need no download.
datasets:
  - sklearn:iris
  - sklearn:wine
  - sklearn:breast_cancer
  - sklearn:digits
