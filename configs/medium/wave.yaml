# Wave at a small size at which SOAP alone ends below 1e-3
problem: wave
steps: 12000
batch_size: 256
sampling: uniform
balance: grad_norm
balance_every: 100
log_every: 1000
checkpoint_every: 12000
model:
  width: 48
  depth: 1
  activation: sin
  fourier_scale: 5
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-2
  b1: 0.95
  eps: 1e-12
  precondition_1d: true
