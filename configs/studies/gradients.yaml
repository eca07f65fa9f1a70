# Histograms of the gradient over the first 25 steps (Figure 1)
cases: [taylor_green]
seeds: 4
set:
  steps: 25
  log_every: 1
  model.width: 32
  optimizer:
    name: soap
    learning_rate: 1e-2
    eps: 1e-12
    precondition_1d: true
    warmup: 0
    schedule: constant
record: [gradients]
variants:
  radam: {optimizer.rectifier: radam}
  acr: {optimizer.rectifier: acr}
  none: {optimizer.rectifier: none}
