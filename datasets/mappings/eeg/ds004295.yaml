# Stolz, Pickering and Mueller (2022), OpenNeuro ds004295. The codes are those of its task-task_events.json.
tasks:
  reward:
    positive: [S 61]
    negative: [S 60]
    expected: [S 55, S 56]    # ratings 2 and 3
    unexpected: [S 53, S 54]  # ratings 0 and 1
    choices: [S 51, S 52]
    participant_columns:
      win_stay: REW_winstay
      lose_shift: REW_loseshift
      learning_rate: M5_REW_alpha
      inverse_temperature: M5_REW_beta
      decay: M5_REW_decay
  punishment:
    positive: [S 81]
    negative: [S 80]
    expected: [S 75, S 76]
    unexpected: [S 73, S 74]
    choices: [S 71, S 72]
    participant_columns:
      win_stay: PUN_winstay
      lose_shift: PUN_loseshift
      learning_rate: M5_PUN_alpha
      inverse_temperature: M5_PUN_beta
      decay: M5_PUN_decay
# The markers give the side of the screen, not the stimulus that stood there.
choices_are_sides: true
remark_columns: [Comments, Excluded]
