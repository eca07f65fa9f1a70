# Confidence, variation and target length over training (Figures 8 to 10)
cases: [small/wave]
seeds: 2
set: {log_every: 5}
record: [confidence]
variants:
  acr:
