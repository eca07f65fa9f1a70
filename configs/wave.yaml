# A vibrating string with two modes
problem: wave
steps: 1000
seed: 0
batch_size: 512
checkpoint_every: 1000
model:
  name: mlp
  width: 40
  depth: 1
  activation: sin
  fourier_scale: 4
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 3e-3
  precondition_1d: true
polish:
  steps: 30
  batch_size: 2048
