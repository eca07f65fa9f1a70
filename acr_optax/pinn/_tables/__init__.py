"""Columns of numbers from the files and arrays that people have."""

from acr_optax.pinn.tables._limits import MAX_BYTES, MAX_ROWS
from acr_optax.pinn.tables._names import match_names
from acr_optax.pinn.tables._read import Source, read_table

__all__ = ["MAX_BYTES", "MAX_ROWS", "Source", "match_names", "read_table"]
