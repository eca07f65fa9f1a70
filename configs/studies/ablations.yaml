# ACR without each of its parts, and with each alone (Tables 8, 9)
cases: [small/wave]
seeds: 6
# Without tracking the confidence is 1, so the safe length never acts. That makes the paper's
# "only gradient adjustment" the same as "no tracking", and its "only safe fallback" RAdam but for
# the first steps.
variants:
  acr:
  no tracking: {optimizer.acr.b_s: 1}
  no safe length: {optimizer.acr.rho_safe: 1e6}
  no gain: {optimizer.acr.gain: 0}
  only tracking: {optimizer.acr.rho_safe: 1e6, optimizer.acr.gain: 0}
  only safe length: {optimizer.acr.b_s: 1, optimizer.acr.gain: 0}
