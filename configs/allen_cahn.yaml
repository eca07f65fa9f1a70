# The Allen-Cahn equation, whose two phases separate
problem: allen_cahn
steps: 4000
seed: 0
batch_size: 512
checkpoint_every: 4000
model:
  name: mlp
  width: 16
  depth: 4
  harmonics: 4
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-2
  precondition_1d: true
polish:
  steps: 60
  batch_size: 2048
