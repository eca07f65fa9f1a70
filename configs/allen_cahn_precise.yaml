# Allen-Cahn to six digits, with a Gauss-Newton finish in three blocks of time
problem: allen_cahn
steps: 3000
seed: 0
batch_size: 512
checkpoint_every: 3000
march: 3
march_weight: 10
model:
  name: mlp
  width: 16
  depth: 5
  harmonics: 8
optimizer:
  name: soap
  rectifier: acr
  learning_rate: 1e-2
  precondition_1d: true
polish:
  steps: 300
  batch_size: 2560
  patience: 50
