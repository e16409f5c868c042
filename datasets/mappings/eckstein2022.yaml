# Eckstein et al. 2022 (OSF 7wuh4). Its column "correct" is always empty.
recognised_by: [sID, TrialID, selected_box, correct_box, reward]
columns: {subject: sID, trial: TrialID, choice: selected_box, best: correct_box, reward: reward, age: PreciseYrs}
identity:
  fingerprint: "53ceb20d823144176e4e200f"
  of_subjects: [11, 30, 38, 40, 44, 48, 49, 52, 96, 98, 99, 100, 103, 104, 130, 131, 160, 161, 162, 194, 195,
                300, 301, 309, 330, 331, 332, 360, 409, 439, 440]
  n_in_paper: 292
  first_adult_id: 300  # the paper's rule, Extended Data Fig. 8
