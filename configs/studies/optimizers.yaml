# The rectifiers on Sophia, AdaHessian and Adam (Tables 3, 5, 14)
cases: [small/burgers]
seeds: 6
sweep:
  optimizer.name: [adam, sophia, adahessian]
variants:
  radam: {optimizer.rectifier: radam}
  acr: {optimizer.rectifier: acr}
  none: {optimizer.rectifier: none}
tune:
  optimizer.learning_rate: [2e-3, 2e-2]
