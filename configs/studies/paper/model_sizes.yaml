# The study model_sizes at full size, for an accelerator
like: studies/model_sizes
cases: [paper/allen_cahn, paper/wave, paper/kdv, paper/burgers]
seeds: 5
sweep:
  model.depth: [1, 3, 4]
