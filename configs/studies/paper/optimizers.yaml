# The study optimizers at full size, for an accelerator
like: studies/optimizers
cases: [paper/allen_cahn, paper/wave, paper/kdv, paper/burgers]
seeds: 5
sweep:
  optimizer.name: [soap, adam, sophia, adahessian]
tune:
  optimizer.learning_rate: [3e-4, 1e-3, 3e-3]
