# The study architectures at full size, for an accelerator
like: studies/architectures
cases: [paper/allen_cahn, paper/wave, paper/kdv, paper/burgers]
seeds: 5
set: {model.depth: 3}
sweep:
  model.name: [mlp, resnet, piratenet]
