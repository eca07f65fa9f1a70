# The Korteweg-de Vries equation, whose cosine breaks up into solitons
problem: kdv
steps: 5000
seed: 0
batch_size: 512
checkpoint_every: 5000
log_every: 200
march: 2
march_weight: 10
model:
  name: mlp
  width: 16
  depth: 5
  activation: sin
  harmonics: 3
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 5e-3
  eps: 1e-12
  precondition_1d: true
polish:
  steps: 40
  batch_size: 2048
