"""The stages that lower a loss, and their linear solvers."""
