# Burgers at a small size at which SOAP alone ends below 1e-3
problem: burgers
steps: 16000
batch_size: 384
log_every: 1000
checkpoint_every: 16000
model:
  width: 16
  depth: 5
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-2
  eps: 1e-12
  precondition_frequency: 5
  precondition_1d: true
