# The lid-driven cavity at Reynolds number 100
problem: cavity
steps: 8000
seed: 0
batch_size: 512
checkpoint_every: 8000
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
