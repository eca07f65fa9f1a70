# ACR, RAdam and no rectifier on the four equations, trained below 1e-3 (Tables 1, 4)
cases: [medium/wave, medium/burgers, medium/allen_cahn, medium/kdv]
seeds: 8
variants:
  acr: {optimizer.rectifier: acr}
  radam: {optimizer.rectifier: radam}
  none: {optimizer.rectifier: none}
search: walk
tune:
  optimizer.learning_rate: [1.25e-3, 2.5e-3, 5e-3, 1e-2, 2e-2, 4e-2, 8e-2]
