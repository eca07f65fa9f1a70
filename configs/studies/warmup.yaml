# Whether a rectifier can take the place of a warm-up
cases: [medium/wave, medium/burgers, medium/allen_cahn, medium/kdv]
seeds: 8
set: {optimizer.warmup: 0}
variants:
  acr: {optimizer.rectifier: acr}
  radam: {optimizer.rectifier: radam}
  none: {optimizer.rectifier: none}
