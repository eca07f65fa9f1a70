# Burgers' viscosity from 500 noisy measurements
problem: burgers_inverse
steps: 3000
seed: 0
batch_size: 512
checkpoint_every: 3000
model:
  name: mlp
  width: 16
  depth: 4
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-2
  precondition_1d: true
polish:
  steps: 120
  batch_size: 2048
