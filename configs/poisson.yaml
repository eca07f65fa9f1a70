# Poisson's equation on the unit square
problem: poisson
steps: 6000
seed: 0
batch_size: 512
checkpoint_every: 6000
model:
  name: mlp
  width: 32
  depth: 3
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-2
  eps: 1e-12
  precondition_1d: true
