# The study learning_rates at full size, for an accelerator
like: studies/learning_rates
cases: [paper/wave]
seeds: 5
set: {steps: 50000}
sweep:
  optimizer.warmup: [0, 5000]
  optimizer.learning_rate: [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1]
