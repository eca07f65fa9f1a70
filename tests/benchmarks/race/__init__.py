"""Optimizers side by side, in equal CPU time."""
