# The study bootstrap at full size, for an accelerator
like: studies/bootstrap
cases: [paper/wave]
seeds: 10
