# Paths down Rosenbrock's valley for three values of b1 (Figure 2)
cases: [rosenbrock]
seeds: 8
set:
  steps: 1000
  log_every: 1
  optimizer: {b2: 0.999, precondition_1d: true, warmup: 0, schedule: constant}
sweep:
  optimizer.b1: [0.5, 0.9, 0.99]
variants:
  radam: {optimizer.rectifier: radam}
  acr: {optimizer.rectifier: acr}
  none: {optimizer.rectifier: none}
tune:
  optimizer.learning_rate: [1e-3, 1e-2, 1e-1]
