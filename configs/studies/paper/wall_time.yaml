# The study wall_time at full size, for an accelerator
like: studies/wall_time
cases: [paper/allen_cahn, paper/wave, paper/kdv, paper/burgers]
seeds: 1
set: {steps: 20000}
sweep:
  model.depth: [1, 3, 4]
