# RAdam, ACR and no rectifier on the four equations (Tables 1, 4)
cases: [small/allen_cahn, small/wave, small/kdv, small/burgers]
seeds: 8
variants:
  radam: {optimizer.rectifier: radam}
  acr: {optimizer.rectifier: acr}
  none: {optimizer.rectifier: none}
tune:
  optimizer.learning_rate: [5e-3, 1e-2, 2e-2]
