description: Dense, with numbers for each row that take up its label's error.
architecture: dense
rule: sop
u_rate: 10
v_rate: 10
search:
  u_rate: {low: 1, high: 100, log: true}
