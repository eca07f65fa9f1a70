# The same rod and beams at 40 kN/m, with a learning rate that decays
like: studies/magni
set: {optimizer.schedule: cosine, optimizer.hold: 0}
sweep:
variants:
  PINN: {weighting: none}
  MagniLearning:
