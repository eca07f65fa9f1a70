"""Columns of numbers from the files and arrays that people have."""

from acr_optax.pinn._tables.limits import MAX_BYTES, MAX_ROWS
from acr_optax.pinn._tables.names import match_names
from acr_optax.pinn._tables.read import Source, read_table

__all__ = ["MAX_BYTES", "MAX_ROWS", "Source", "match_names", "read_table"]
