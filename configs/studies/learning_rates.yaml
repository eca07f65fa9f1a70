# The learning rates at which each rectifier trains, with and without warm-up
cases: [medium/wave, medium/burgers]
seeds: 4
set: {steps: 3000}
sweep:
  optimizer.warmup: [0, 200]
  optimizer.learning_rate: [1e-3, 1e-2, 3e-2, 1e-1, 3e-1]
variants:
  acr: {optimizer.rectifier: acr}
  radam: {optimizer.rectifier: radam}
  none: {optimizer.rectifier: none}
