# KdV to six digits, with a Gauss-Newton finish in four blocks of time
problem: kdv
steps: 6000
seed: 0
batch_size: 512
checkpoint_every: 6000
log_every: 200
march: 4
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
  steps: 160
  batch_size: 2048
  patience: 25
