# KdV at the ACR paper's size, for an accelerator
problem: kdv
steps: 200000
seed: 0
batch_size: 4096
checkpoint_every: 10000
log_every: 1000
sampling: uniform
causal: 1.0
model:
  name: mlp
  width: 256
  depth: 4
  fourier_scale: 2.0
  factorize: true
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-3
  schedule: exponential
  warmup: 5000
  hold: 0
  final_fraction: 1e-4
