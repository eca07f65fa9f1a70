# The study gradients at full size, for an accelerator
like: studies/gradients
seeds: 5
set:
  steps: 25
  log_every: 1
  batch_size: 4096
  model: {width: 256, depth: 4}
  optimizer: {warmup: 0, schedule: constant, learning_rate: 1e-3}
