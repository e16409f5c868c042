# FitzGerald et al. 2017 (OpenNeuro ds000222). On a missed trial only "chose_old" is empty.
recognised_by: [condchosen, truecond, outcome, chose_old]
columns: {choice: condchosen, best: truecond, reward: outcome, answered: chose_old}
identity:
  fingerprint: "2b48604c1bc0fff0cc1b6d9d"
