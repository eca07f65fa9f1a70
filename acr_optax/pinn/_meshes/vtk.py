"""VTK's files. meshio skips the cells that it does not know, and all pieces but the last."""

import re
import tempfile
from pathlib import Path
from typing import Any

from acr_optax.pinn._meshes.drawing import Drawing, drawing_of, explained

_KIND = "an unstructured grid of VTK"


def read_vtu(path: Path) -> Drawing:
    import meshio

    content = path.read_bytes()
    if b"vtkLZ4DataCompressor" in content:
        raise ValueError("It is compressed with LZ4. Save it with ZLib, LZMA or no compressor.")
    counts = re.findall(rb"<Piece\b[^>]*\bNumberOfCells\s*=\s*[\"']\s*(\d+)", content)
    if len(counts) > 1:
        raise ValueError(
            f"It has {len(counts)} pieces. Save it as one: in ParaView, open it and use Save Data."
        )
    with explained(_KIND):
        mesh = meshio.vtu.read(path)
    return _whole(mesh, counts)


def read_vtk(path: Path) -> Drawing:
    import meshio

    # Without the results, and with the last newline that Gmsh leaves out.
    content = re.split(rb"\n(?:CELL|POINT)_DATA \d", path.read_bytes(), maxsplit=1)[0] + b"\n"
    with explained(_KIND), tempfile.TemporaryDirectory() as folder:
        (grid := Path(folder, "grid.vtk")).write_bytes(content)
        mesh = meshio.vtk.read(grid)
    return _whole(mesh, re.findall(rb"\nCELL_TYPES +(\d+)", content))


def _whole(mesh: Any, counts: list[bytes]) -> Drawing:
    declared = sum(map(int, counts))
    if (read := sum(map(len, mesh.cells))) < declared:
        raise ValueError(
            f"{declared - read:,} of its {declared:,} cells are of a kind that is not read, such "
            "as voxels. In ParaView, apply Tetrahedralize before saving it."
        )
    return drawing_of(mesh, {})
