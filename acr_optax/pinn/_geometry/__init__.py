"""Where a term holds: shapes, the algebra that combines them, and low-discrepancy sampling."""

from acr_optax.pinn.domain._base import Domain, Sample
from acr_optax.pinn.domain._box import Box
from acr_optax.pinn.domain._disk import Disk
from acr_optax.pinn.domain._points import Points
from acr_optax.pinn.domain._polygon import Polygon
from acr_optax.pinn.domain._unit_map import UnitMap, unit_map

__all__ = ["Box", "Disk", "Domain", "Points", "Polygon", "Sample", "UnitMap", "unit_map"]
