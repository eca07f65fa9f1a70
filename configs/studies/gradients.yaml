# Histograms of the gradient over the first 25 steps (Figure 1)
cases: [taylor_green]
seeds: 4
set: {steps: 25, log_every: 1, optimizer.warmup: 0, optimizer.schedule: constant}
record: [gradients]
variants:
  radam: {optimizer.rectifier: radam}
  acr: {optimizer.rectifier: acr}
  none: {optimizer.rectifier: none}
