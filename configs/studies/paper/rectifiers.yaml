# The study rectifiers at full size, for an accelerator
like: studies/rectifiers
cases: [paper/allen_cahn, paper/wave, paper/kdv, paper/burgers]
seeds: 5
tune:
  optimizer.learning_rate: [5e-4, 1e-3, 2e-3]
