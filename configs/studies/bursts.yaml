# Recovery after one gradient that is far too large
cases: [medium/burgers]
seeds: 8
set: {steps: 4000, log_every: 100}
bursts: [1, 1e2, 1e4, 1e6]
variants:
  acr: {optimizer.rectifier: acr}
  radam: {optimizer.rectifier: radam}
  none: {optimizer.rectifier: none}
  clipped: {optimizer.rectifier: none, optimizer.clip_norm: 1}
