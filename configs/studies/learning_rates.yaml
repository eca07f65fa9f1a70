# The learning rates at which each rectifier trains, with and without warm-up
cases: [small/wave]
seeds: 4
set: {steps: 1500}
sweep:
  optimizer.warmup: [0, 200]
  optimizer.learning_rate: [1e-3, 1e-2, 1e-1]
variants:
  radam: {optimizer.rectifier: radam}
  acr: {optimizer.rectifier: acr}
  none: {optimizer.rectifier: none}
