# The time of a step with each rectifier (Tables 13, 15)
cases: [small/wave]
seeds: 1
set: {steps: 400, log_every: 10, batch_size: 1024, model.width: 64}
variants:
  radam: {optimizer.rectifier: radam}
  acr: {optimizer.rectifier: acr}
  bootstrap: {optimizer.acr.bootstrap: true}
