# Burgers' equation, whose sine wave steepens into a shock
problem: burgers
steps: 20000
seed: 0
batch_size: 1024
checkpoint_every: 10000
log_every: 250
model:
  name: mlp
  width: 32
  depth: 4
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-2
  eps: 1e-12
  precondition_1d: true
