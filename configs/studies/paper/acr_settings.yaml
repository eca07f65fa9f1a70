# The study acr_settings at full size, for an accelerator
like: studies/acr_settings
cases: [paper/wave]
seeds: 5
variants:
  default:
  rho_safe 5: {optimizer.acr.rho_safe: 5}
  rho_safe 20: {optimizer.acr.rho_safe: 20}
  tau 0.05: {optimizer.acr.tau: 0.05}
  tau 0.2: {optimizer.acr.tau: 0.2}
  gain 0.05: {optimizer.acr.gain: 0.05}
  gain 0.2: {optimizer.acr.gain: 0.2}
  b_s 0.95: {optimizer.acr.b_s: 0.95}
  b_s 0.96: {optimizer.acr.b_s: 0.96}
  b_s 0.98: {optimizer.acr.b_s: 0.98}
