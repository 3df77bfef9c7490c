_target_: marl_support.envs.conflictbench.ConflictBench
train_mix: [0.8, 0.2]         # weights of difficulties 1 and 2; 3 is for evaluation only
eval_difficulties: [1, 2, 3]  # held-out episodes take these in turn
instructions: [8, 28]         # a count or a range; difficulty 2 has at least 12, and 3 at least 16
notes: false                  # a line of notes for each instruction comes before the JSON
