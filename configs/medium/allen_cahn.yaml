# Allen-Cahn at a small size at which SOAP alone ends below 1e-3
problem: allen_cahn
steps: 5000
batch_size: 256
march: 3
log_every: 1000
model:
  width: 16
  depth: 4
  fourier_scale: 2
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 2e-2
  b1: 0.95
  eps: 1e-12
  precondition_frequency: 5
  precondition_1d: true
