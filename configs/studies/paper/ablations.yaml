# The study ablations at full size, for an accelerator
like: studies/ablations
cases: [paper/wave]
seeds: 5
