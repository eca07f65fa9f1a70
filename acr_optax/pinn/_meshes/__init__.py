"""Files of meshes, read into points and simplices."""

from acr_optax.pinn._meshes.drawing import Drawing
from acr_optax.pinn._meshes.read import read_mesh

__all__ = ["Drawing", "read_mesh"]
