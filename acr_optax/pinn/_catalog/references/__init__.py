"""Classical solvers in float64, to score the networks against."""
