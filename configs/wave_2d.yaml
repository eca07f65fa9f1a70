# A vibrating square membrane
problem: wave_2d
steps: 300
seed: 0
batch_size: 1024
model:
  name: mlp
  width: 24
  depth: 4
optimizer:
  name: natural_soap
