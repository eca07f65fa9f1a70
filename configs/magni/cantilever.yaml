# The MagniLearning paper's cantilever with its own rule, over 20 seeds
problem: cantilever
steps: 2000
seed: 0
batch_size: 36
checkpoint_every: 2000
seeds: 20
sampling: fixed
log_every: 50
model:
  name: mlp
  width: 50
  depth: 2
optimizer:
  name: adam
  rectifier: none
  learning_rate: 1e-2
  schedule: constant
  warmup: 0
  b1: 0.9
  b2: 0.999
parameters:
  load: 40000
weighting:
  regions: 9
