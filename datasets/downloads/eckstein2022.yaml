title: Eckstein et al. 2022, probabilistic switching task, with ages
folder: prl/eckstein2022
terms: Cite doi:10.1016/j.dcn.2022.101106. The licence is unconfirmed, so ask the authors before passing the files on.
osf:
  - project: 7wuh4
    include: ["PS_*.csv"]
  - project: h4qr6
    include: [EcksteinEtAl_eLife2022_Demographics.csv]
