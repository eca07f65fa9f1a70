# Burgers to seven digits, with a Gauss-Newton finish
problem: burgers
steps: 2000
seed: 0
batch_size: 512
checkpoint_every: 2000
model:
  name: mlp
  width: 16
  depth: 5
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-2
  precondition_1d: true
polish:
  steps: 250
  batch_size: 4608 # with fewer points the shock drifts from batch to batch
