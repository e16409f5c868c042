# One task with events named in words. The simulated example uses it; copy it for your own experiment.
tasks:
  reward:
    positive: [win]
    negative: [loss]
    expected: [sure]              # optional: the person expects to be correct
    unexpected: [unsure]
    choices: [choose A, choose B] # optional: one code for each of the two options
