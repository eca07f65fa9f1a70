# The Taylor-Green vortex: Navier-Stokes in a periodic square
problem: taylor_green
steps: 300
seed: 0
batch_size: 512
model:
  name: mlp
  width: 24
  depth: 3
optimizer:
  name: natural_soap
