# Burgers' equation, whose sine wave steepens into a shock
problem: burgers
steps: 1000
seed: 0
batch_size: 1024
log_every: 50
model:
  name: mlp
  width: 24
  depth: 4
optimizer:
  name: natural_soap
