# The decays and learning rate of SOAP with RAdam (Tables 11, 12)
cases: [small/wave]
seeds: 6
set: {optimizer.rectifier: radam}
variants:
  default:
  b1 0.96: {optimizer.b1: 0.96}
  b2 0.98: {optimizer.b2: 0.98}
  learning_rate 1e-3: {optimizer.learning_rate: 1e-3}
