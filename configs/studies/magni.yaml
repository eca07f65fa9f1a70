# The MagniLearning paper's rod and beams at three loads, against PINN and DKNN
cases: [magni/rod, magni/simply_supported, magni/cantilever, magni/propped_cantilever]
seeds: 20
sweep:
  parameters.load: [40000, 60000, 80000]
record: [fresh_loss]
variants:
  PINN: {weighting: none}
  DKNN: {weighting: none, parameters.bounds: true}
  MagniLearning:
