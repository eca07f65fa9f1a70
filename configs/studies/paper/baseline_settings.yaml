# The study baseline_settings at full size, for an accelerator
like: studies/baseline_settings
cases: [paper/allen_cahn, paper/wave, paper/kdv, paper/burgers]
seeds: 5
set: {optimizer.rectifier: radam}
variants:
  default:
  b1 0.96: {optimizer.b1: 0.96}
  b1 0.97: {optimizer.b1: 0.97}
  b1 0.98: {optimizer.b1: 0.98}
  b1 0.995: {optimizer.b1: 0.995}
  b2 0.98: {optimizer.b2: 0.98}
  b2 0.99: {optimizer.b2: 0.99}
  b2 0.995: {optimizer.b2: 0.995}
  learning_rate 1e-4: {optimizer.learning_rate: 1e-4}
  learning_rate 2e-4: {optimizer.learning_rate: 2e-4}
  learning_rate 4e-4: {optimizer.learning_rate: 4e-4}
  learning_rate 8e-4: {optimizer.learning_rate: 8e-4}
  learning_rate 2e-3: {optimizer.learning_rate: 2e-3}
