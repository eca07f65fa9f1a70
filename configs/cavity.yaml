# The lid-driven cavity at Reynolds number 100
problem: cavity
steps: 400
seed: 0
batch_size: 512
model:
  name: mlp
  width: 24
  depth: 4
optimizer:
  name: natural_soap
