"""Least squares on the cells of an adaptive tiling: its rows, and their sparse factorisation."""
