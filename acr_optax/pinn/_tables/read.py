"""Opens a source and hands it to the reader for its format."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from acr_optax.pinn._core import checks
from acr_optax.pinn._tables.archives import read_mat, read_npz
from acr_optax.pinn._tables.arrays import flatten, select
from acr_optax.pinn._tables.limits import check_bytes
from acr_optax.pinn._tables.names import ColumnRequest
from acr_optax.pinn._tables.sheets import read_workbook
from acr_optax.pinn._tables.text import read_text
from acr_optax.pinn._tables.times import origin_of

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

_ARCHIVES = {".npz": read_npz, ".mat": read_mat}


def read_table(
    source: Source,
    required: Iterable[str] | None,
    optional: Iterable[str] = (),
    *,
    columns: Mapping[str, str] | None = None,
    axes: Iterable[str] | None = None,
    decimal: str | None = None,
    gaps: Iterable[str] = (),
    spans: Mapping[str, float] | None = None,
    origin: Any = None,
) -> dict[str, np.ndarray]:
    """Reads finite float64 columns of equal length. `Data` and `ColumnRequest` tell the options.

    Args:
        required: The coordinates, which must be there. `None` takes every column of numbers.
        optional: The fields. Those that are absent are left out of the result.
    """
    renames = {name: str(header) for name, header in (columns or {}).items()}
    required = None if required is None else _names(required)
    start = None if origin is None else origin_of(origin)
    request = ColumnRequest(required, _names(optional), renames, _names(gaps), spans or {}, start)
    known = (*(request.required or ()), *request.optional)
    for name, header in renames.items():
        if request.required is not None and name not in known:
            raise ValueError(
                f"columns= maps {name!r} to {header!r}, but its keys must be among "
                f"{known}. The source's own name goes on the right."
            )
    order = None if axes is None else _names(axes)
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")

    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "keys"):
            raise TypeError(
                f"Expected a path or a mapping of names to arrays, got {type(source).__name__}."
            )
        return flatten(select(source, request), request, order)

    with checks.existing_file(source) as path:
        if path.suffix.lower() in (".msh", ".stl", ".vtk", ".vtu"):
            raise ValueError("It is a mesh, not a table. Open it with pinn.Mesh.")
        if path.suffix.lower() in (".xls", ".xlsb", ".ods"):
            raise ValueError("Of workbooks, only .xlsx is read. Save it as that, or as CSV.")
        check_bytes(path.stat().st_size)
        if read_archive := _ARCHIVES.get(path.suffix.lower()):
            return flatten(read_archive(path, request), request, order)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return read_workbook(path, request, decimal)
        return read_text(path, request, decimal)


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
