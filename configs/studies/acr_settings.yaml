# ACR's hyperparameters, one at a time (Table 10)
cases: [small/wave]
seeds: 6
variants:
  default:
  rho_safe 20: {optimizer.acr.rho_safe: 20}
  tau 0.2: {optimizer.acr.tau: 0.2}
  gain 0.2: {optimizer.acr.gain: 0.2}
  b_s 0.95: {optimizer.acr.b_s: 0.95}
