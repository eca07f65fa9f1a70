# Confidence from replicas against the moving average (Table 15)
cases: [small/wave]
seeds: 6
variants:
  acr:
  bootstrap: {optimizer.acr.bootstrap: true}
