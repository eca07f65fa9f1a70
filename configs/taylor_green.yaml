# The Taylor-Green vortex: Navier-Stokes in a periodic square
problem: taylor_green
steps: 8000
seed: 0
batch_size: 512
checkpoint_every: 8000
model:
  name: mlp
  width: 32
  depth: 3
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-2
  eps: 1e-12
  precondition_1d: true
