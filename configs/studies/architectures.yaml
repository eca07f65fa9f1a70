# RAdam and ACR on ResNet and PirateNet (Table 2)
cases: [small/burgers]
seeds: 6
set: {model.width: 16, model.depth: 2}
sweep:
  model.name: [resnet, piratenet]
variants:
  radam: {optimizer.rectifier: radam}
  acr: {optimizer.rectifier: acr}
