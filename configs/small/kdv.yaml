# KdV at the size of the studies that run on a CPU
problem: kdv
steps: 3000
seed: 0
batch_size: 256
checkpoint_every: 3000
model:
  name: mlp
  width: 24
  depth: 3
  harmonics: 2
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-2
  eps: 1e-12
  precondition_1d: true
