# The outcome-level table of Foucault and Meyniel (2024). Recordings of the browser task use the same column names.
file: data_outcome-level.csv
columns:
  subject: subject
  task: task
  session: session_idx
  trial: outcome_idx
  outcome: outcome
  estimate: estimate
  hidden: hidden_parameter
  change: did_change_point_occur
tasks:
  ada-pos: magnitude
  ada-prob: probability
# A hash for each person and task (truthgap.analyses.changepoint.published.fingerprints). They tell the published
# data, or a part of it, from other data in the same layout, which must not be held against the paper's claims.
fingerprints: >-
  00d10cd9 02a6fa2f 02edc52f 046054d6 05c65725 06e999ae 080b0bdb 080ba0f8 08b05878 0b365a8f 0ba76152 0cc32379 0ed3adc7
  11064045 11288da5 1217f59d 1219a4ef 12a7d94f 15ef8ceb 16293f8c 174aa7c7 18f8e7da 1b7b06ab 1df27ba0 1e3d0774 1f64a95e
  20759f4d 22d88d60 22ee20a7 26e6bafb 271084b3 27d1accc 2a0f24a2 2c4204e6 2c5dfc4a 2d191216 2d273e47 2f3aeaa3 2f69e07d
  2fea2439 3042b9e0 30d85db1 30fda608 34ae08e7 357fad3d 3a972dff 3b0f039d 3d9eb8ff 3ebce7aa 41ca3c8b 44472ef2 45e2164f
  4623778e 46efdbbd 47fc9861 49fa6bfb 4a9ed988 4bad8fad 4d94e19f 4f5fb1fe 5097289f 50a9186e 50cb0993 5203ec63 529beb30
  544dad56 549c68f0 55ba6706 56282ee2 58010de6 5d537180 5eb984b5 5fe8ecd2 60020b27 605acf4c 608b2607 6188fcc4 648eb0df
  64b14b6a 6529eb78 6795b57e 6b716a12 6e9e2c4a 6eeaaa33 6f4554b6 74e35c87 75fc0bc6 76af1fee 76fe216e 7bfd4fec 7d60d7bd
  7df92091 7fd4fc86 82607ce5 8382bb2b 84c143cb 85f10ee7 8622323e 87ea7588 8920817e 8ecebc08 8fe5dfeb 90863aaa 90a7e860
  9108c0dc 9163263d 91f44714 942a3d77 9468f1b7 9611c922 989655d3 98c6671f 9b5586f5 9bc4d5d2 9c1d57da 9c6dd2fa 9c934a2f
  a056c861 a18c3314 a34864dc a3584816 a37c1a16 a4be6252 a4bf9bfc a77cb5a6 a829c5b4 a992a9a5 aafb975e aeadaedf aeb9e7c2
  af937a61 b01339ae b039e4f8 b25285eb b3e8fb5d b7f37fb5 b8ab3f29 b8fabfef ba4a4b55 ba80ab5d bb70d382 bc071720 bd498f24
  bf8a220a c15dba63 c398ee20 c4670550 c6d3e28d c8091968 c841ed55 c875e052 c90c020a c96445ad c9b8d67e cc992906 d190f307
  d1acf260 d296a249 d31ade79 d5dea0be d6c37e1b d8b04743 d8e5659f db6c4f03 ddf1be62 de374825 dec21417 e535829b e76beee2
  e7c6d4f7 e9574b95 e9673ea4 ea56f4fe eb5df841 eb625051 ec202646 f122920d f14ac850 f1d45b45 f326361b f36c03c2 f36df781
  f4b5f632 f64f2afe f6be0a46 f7c3482b f89dc833 f8d2cf68 f938c703 fcca4eef fccd9918 fe5b10ad
