"""Files of meshes, read into points and simplices."""

from acr_optax.pinn._meshes.curved import Bends
from acr_optax.pinn._meshes.drawing import Drawing, check_count
from acr_optax.pinn._meshes.read import read_mesh

__all__ = ["Bends", "Drawing", "check_count", "read_mesh"]
