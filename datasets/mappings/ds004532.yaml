# Cavanagh and Frank (OpenNeuro ds004532), the training phase of Study 2.
# Codes are matched, not the words of "trial_type": "incorrect" contains "correct".
events:
  column: value
  correct: [S101, S102]
  wrong: [S103, S104]
  missed: [S105]
  reward: [S 8]
  no_reward: [S 9]
  pairs: {AB: [S116, S161], CD: [S125, S152], EF: [S134, S143]}
conditions: {"01": sess1_Drug, "02": sess2_Drug}
names: {Cab: cabergoline, Placebo: placebo}
fingerprint: "46a521434a5a233597ad811e"
