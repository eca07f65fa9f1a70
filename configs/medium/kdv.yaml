# KdV at a small size at which SOAP alone ends below 1e-3
problem: kdv
steps: 4500
batch_size: 256
march: 4
log_every: 1500
model:
  width: 32
  depth: 3
  activation: sin
  fourier_scale: 3
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-2
  b1: 0.95
  eps: 1e-12
  precondition_1d: true
