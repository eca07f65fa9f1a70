# The rectifiers on shallower and deeper networks (Tables 1, 4)
cases: [small/burgers]
seeds: 6
sweep:
  model.depth: [2, 5]
variants:
  radam: {optimizer.rectifier: radam}
  acr: {optimizer.rectifier: acr}
  none: {optimizer.rectifier: none}
