# The study confidence at full size, for an accelerator
like: studies/confidence
cases: [paper/wave]
seeds: 2
set: {log_every: 100}
