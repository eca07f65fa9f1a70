"""A solution as VTK files, and the cells that a run folder keeps so that it can be exported."""

import contextlib
import html
import io
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from acr_optax.pinn._core import checks
from acr_optax.pinn._geometry import Box, Domain, is_extruded
from acr_optax.pinn._geometry.cells import ViewMesh, cells, corner_loss
from acr_optax.pinn._geometry.columns import SINGLE, without_time
from acr_optax.pinn._model.derivatives import TIME
from acr_optax.pinn._model.layout import Layout
from acr_optax.pinn._results.integrals import refuse_normal

PIECE = "piece"
MAX_TIMES = 10_000  # each is a file
_USUAL_TIMES = 11  # the start, and each tenth
_CELL_TYPES = ("vertex", "line", "triangle", "tetra")
_XYZ = ("x", "y", "z")

Values = Callable[[Mapping[str, Any]], Mapping[str, Any]]
"""From columns of coordinates, the arrays to write."""


def plain_box(description: str, layout: Layout) -> Box | None:
    """The domain whose `repr` this is, if the bounds describe it in full."""
    is_box = description.startswith("Box(") and len(layout.free) == len(layout.bounds)
    return Box(**layout.bounds) if is_box else None  # pyright: ignore[reportArgumentType]


def stored_cells(domain: Domain, layout: Layout) -> bytes | None:
    """The file from which a loaded run knows its shape. A box needs none, and 4-D has none.

    The cells are those of the first moment, unless the domain moves.
    """
    is_box = plain_box(repr(domain), layout) and not layout.materials
    is_steady = TIME in layout.bounds and layout.free != [TIME] and not _moves(domain, layout)
    start = {TIME: layout.bounds[TIME][0]} if is_steady else {}
    if is_box or len(set(layout.free) - set(start)) > 3:
        return None
    arrays = _cells(domain, layout, start, None)._asdict()
    loss = max(corner_loss(part) for part in _parts(domain, layout))
    content = io.BytesIO()
    np.savez_compressed(content, corner_loss=loss, **arrays)
    return content.getvalue()


def checked(quantities: Mapping[str, Any], layout: Layout) -> Mapping[str, Callable[..., Any]]:
    if not isinstance(quantities, Mapping) or not all(map(callable, quantities.values())):
        raise TypeError('quantities must map names to functions, as in {"flux": lambda u, x: ...}')
    for name, function in quantities.items():
        if not isinstance(name, str) or not name or not name.isprintable():
            raise ValueError(f"a quantity's name must be printable text, got {name!r}")
        if name in layout.fields:
            raise ValueError(f"{name!r} is a field, and is written anyway; name the quantity apart")
        refuse_normal(function, f"{name!r} is written inside the domain too, where there is none")
    return quantities


def export(
    file: str | os.PathLike[str],
    source: Domain | Path | None,
    layout: Layout,
    values: Values,
    at: Mapping[str, ArrayLike],
    resolution: int | None,
) -> Path:
    """Writes the VTK files. `source` is the domain, or the file of `stored_cells`."""
    file = Path(file).expanduser()
    if file.suffix.lower() not in (".vtu", ".pvd"):
        raise ValueError(
            f"export writes VTK, so the file must end in .vtu or .pvd, got {file.name!r}"
        )
    if resolution is not None:
        checks.whole("resolution", resolution)
    fixed, times = _fixed_and_times(layout, at)
    axes = [name for name in layout.free if name not in {*fixed, *([TIME] if times else [])}]
    if len(axes) > 3:
        low, high = layout.bounds[axes[-1]]
        raise ValueError(
            f"VTK holds three coordinates and time, and the run has {', '.join(axes)}; fix the "
            f"others, as in {axes[-1]}={(low + high) / 2:g}"
        )
    is_series = len(times) > 1 or file.suffix.lower() == ".pvd"
    names = [f"{file.stem}_{number:04}.vtu" for number in range(len(times) or 1)]
    grid = None
    for name, moment in zip(names, [{TIME: time} for time in times] or [{}], strict=True):
        if grid is None or (isinstance(source, Domain) and _moves(source, layout)):
            grid = _cells_from(source, layout, fixed, moment, resolution)
        columns = dict(zip(layout.coordinates, grid.inner.T, strict=True)) | moment
        path = file.with_name(name) if is_series else file
        arrays = {n: _as_vtk(_stacked(value), axes, layout) for n, value in values(columns).items()}
        _write(path, _positions(grid.points, layout.coordinates, axes), grid, arrays)
    return _write_index(file.with_suffix(".pvd"), names, times or [0.0]) if is_series else file


def _parts(domain: Domain, layout: Layout) -> list[Domain]:
    return list(layout.materials.values()) or [domain]


def _moves(domain: Domain, layout: Layout) -> bool:
    return TIME in layout.bounds and not all(map(is_extruded, _parts(domain, layout)))


def _fixed_and_times(
    layout: Layout, at: Mapping[str, ArrayLike]
) -> tuple[dict[str, float], list[float]]:
    """Time gives a series, unless it is the only axis left."""
    fixed = {}
    for name, value in at.items():
        checks.one_of("coordinate", name, layout.coordinates)
        if name != TIME:
            if np.size(value) != 1:
                raise ValueError(f"only {TIME} may have several values; give one for {name}")
            fixed[name] = float(np.ravel(value)[0])
    if TIME in at:
        times = np.unique(np.asarray(at[TIME], float))
        if not 0 < len(times) <= MAX_TIMES:
            raise ValueError(f"{TIME} needs 1 to {MAX_TIMES:,} values, got {len(times):,}")
        low, high = layout.bounds[TIME]
        slack = SINGLE * max(abs(low), abs(high))
        if (outside := times[~((times >= low - slack) & (times <= high + slack))]).size:
            raise ValueError(f"{TIME} = {outside[0]:g} is outside the run's {low:g} to {high:g}")
        return fixed, times.clip(low, high).tolist()
    free = set(layout.free) - set(fixed)
    is_series = TIME in free and len(free) > 1
    return fixed, np.linspace(*layout.bounds[TIME], _USUAL_TIMES).tolist() if is_series else []


def _cells_from(
    source: Domain | Path | None,
    layout: Layout,
    fixed: Mapping[str, float],
    moment: Mapping[str, float],
    resolution: int | None,
) -> ViewMesh:
    if isinstance(source, Domain):
        return _cells(source, layout, {**fixed, **moment}, resolution)
    if source and source.is_file() and not (fixed or resolution):
        with np.load(source) as arrays:
            grid = ViewMesh(*(arrays[name] for name in ViewMesh._fields))
        if not (moment and np.ptp(grid.points[:, layout.time_axis])):
            return grid
    raise ValueError(
        "this export needs the domain's shape, which the folder lacks; give the problem, as in "
        "pinn.load(out, problem=...) or --problem FILE.py:NAME"
    )


def _cells(
    domain: Domain, layout: Layout, fixed: Mapping[str, float], resolution: int | None
) -> ViewMesh:
    sections = {}
    for number, part in enumerate(_parts(domain, layout)):
        with contextlib.suppress(ValueError):  # a section may miss a piece
            sections[number] = part.at(**fixed) if fixed else part
    if not sections:
        if TIME not in fixed or not _moves(domain, layout):
            domain.at(**fixed)  # raises, and says why
        nothing = np.zeros((0, len(layout.coordinates)))
        return ViewMesh(nothing, np.zeros((0, 1), int), np.zeros(0, int), nothing)
    found = cells(list(sections.values()), layout.coordinates, resolution)
    return found._replace(pieces=np.array(list(sections))[found.pieces])


def _directions(axes: Sequence[str]) -> list[str]:
    """The coordinate along each of VTK's: `x`, `y` and `z` keep theirs, and others fill in."""
    others = iter(name for name in axes if name not in _XYZ)
    return [name if name in axes else next(others, name) for name in _XYZ]


def _positions(points: np.ndarray, names: Sequence[str], axes: Sequence[str]) -> np.ndarray:
    columns = dict(zip(names, points.T, strict=True))
    return np.column_stack([columns.get(n, np.zeros(len(points))) for n in _directions(axes)])


def _write(file: Path, positions: np.ndarray, grid: ViewMesh, arrays: Mapping[str, Any]) -> None:
    try:
        import meshio
    except ImportError as error:
        raise ImportError("export needs meshio: pip install 'acr-optax[mesh]'") from error

    corners = _right_handed(positions, grid.corners)
    mesh = meshio.Mesh(
        positions,
        [(_CELL_TYPES[corners.shape[1] - 1], corners)],
        point_data={_as_xml(name): array for name, array in arrays.items()},
        cell_data={PIECE: [grid.pieces]} if grid.pieces.any() else {},
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    mesh.write(file, "vtu")


def _right_handed(positions: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """VTK gives a tetrahedron a signed volume, and lights a triangle by its winding."""
    edges = positions[corners[:, 1:]] - positions[corners[:, :1]]
    if edges.shape[1] < 2:
        return corners
    normals = np.cross(edges[:, 0], edges[:, 1])
    is_mirrored = (normals * edges[:, 2] if edges.shape[1] == 3 else normals).sum(axis=1) < 0
    return np.where(is_mirrored[:, None], corners[:, [1, 0, *range(2, corners.shape[1])]], corners)


def _as_vtk(array: np.ndarray, axes: Sequence[str], layout: Layout) -> np.ndarray:
    """Turns the components of a vector or a tensor to VTK's directions, and adds zeros."""
    if array.shape[1:] in ((2,), (2, 2), (3,), (3, 3)):
        directions = _directions(axes)
        names = _components(array.shape[1], axes, layout)
        taken = [names.index(name) for name in directions if name in names]
        spare = (number for number in range(3) if number not in taken)
        order = [names.index(name) if name in names else next(spare) for name in directions]
        array = np.pad(array, [(0, 0), *[(0, 3 - array.shape[1])] * (array.ndim - 1)])
        for axis in range(1, array.ndim):
            array = array.take(order, axis)
    return array.reshape(len(array), math.prod(array.shape[1:])) if array.ndim > 1 else array


def _components(count: int, axes: Sequence[str], layout: Layout) -> Sequence[str]:
    """The coordinates along which the components of a vector run, in order."""
    space = without_time(layout.coordinates)
    if count == 2 < len(space):
        space = [name for name in space if name in axes]
    if len(cartesian := sorted(set(space) & set(_XYZ))) > 1:
        return cartesian[:2] if count == 2 else _XYZ
    return space[:count] if len(space) >= count else _directions(axes)[:count]


def _as_xml(name: str) -> str:
    """meshio does not escape names."""
    return html.escape(name).encode("ascii", "xmlcharrefreplace").decode()


def _write_index(file: Path, names: Sequence[str], times: Sequence[float]) -> Path:
    root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(root, "Collection")
    for name, time in zip(names, times, strict=True):
        ElementTree.SubElement(collection, "DataSet", timestep=repr(time), file=name)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(file, "utf-8", xml_declaration=True)
    return file


def _stacked(result: Any) -> np.ndarray:
    """What `Run.evaluate` gave: a tuple is a vector, and a tuple of tuples a tensor."""
    if isinstance(result, tuple | list) and result:
        return np.stack([_stacked(part) for part in result], axis=1)
    if not isinstance(result, np.ndarray) or np.iscomplexobj(result):
        raise ValueError("a quantity must return a real number, or a tuple of them")
    return result
