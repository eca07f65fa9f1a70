"""What large shapes cost: a million triangles against a box, and the rims of long polygons.

python tests/benchmarks/shapes.py [polygons] [stl] [gmsh] [formats]

The last two need `pip install gmsh`. Seconds are the process's, summed over its threads.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import trimesh

import acr_optax
from acr_optax import pinn


def timed(label, work):
    began = time.process_time()
    result = work()
    print(f"{label}: {time.process_time() - began:.2f} s", flush=True)
    return result


def polygons(_):
    angle = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    reach = 1 + 0.2 * np.cos(5 * angle)
    star = pinn.Polygon(x=reach * np.cos(angle), y=reach * np.sin(angle))
    bite = pinn.Polygon(x=0.8 + 0.6 * np.cos(angle), y=0.6 * np.sin(angle))
    timed("the rim of a difference, less edges", lambda: (star - bite).boundary - bite.boundary)
    timed("the rim of a union, less edges", lambda: (star | bite).boundary - bite.boundary)
    timed("edges, less the rim of a union", lambda: bite.boundary - (star | bite).boundary)


def step(domain):
    """The median seconds of a step of `train` with its defaults, and those before the first."""

    def heat(u, **at):
        point = [at[name] for name in domain.coordinates]
        return sum(u.d(name, name)(*point) for name in domain.coordinates) + 1

    def cooling(u, normal, **at):
        point = [at[name] for name in domain.coordinates]
        slopes = [u.d(name)(*point) for name in domain.coordinates]
        return sum(n * slope for n, slope in zip(normal, slopes, strict=True)) + u(*point)

    terms = {"heat": pinn.Term(heat, domain), "cooling": pinn.Term(cooling, domain.boundary)}
    clock = [time.process_time()]
    options = {"steps": 200, "log_every": 20, "progress": False}
    problem = pinn.Problem(domain, terms)
    pinn.train(
        problem,
        pinn.MLP(),
        acr_optax.soap(1e-3),
        callback=lambda _: clock.append(time.process_time()),
        **options,
    )
    return statistics.median(np.diff(clock[1:])) / 20, clock[1] - clock[0]


def against_a_box(path):
    mesh = timed(f"loading {path.name}", lambda: pinn.Mesh(path))
    (box, box_start), (ours, start) = step(pinn.Box(**mesh.bounds)), step(mesh)
    print(f"{mesh}: a step takes {1e3 * ours:.1f} ms, {ours / box:.2f} times one on a box")
    print(f"the first steps come after {start:.0f} s, and on a box after {box_start:.0f} s")


def ring(path, **options):
    trimesh.creation.torus(1, 0.4, major_sections=1000, minor_sections=500).export(path, **options)
    return path


def square(path, version=4.1, binary=1):
    import gmsh

    gmsh.initialize()
    for name, value in [
        ("General.Terminal", 0),
        ("Mesh.MshFileVersion", version),
        ("Mesh.Binary", binary),
    ]:
        gmsh.option.setNumber(name, value)
    gmsh.model.occ.addRectangle(0, 0, 0, 1, 1)
    gmsh.model.occ.synchronize()
    for _, curve in gmsh.model.getEntities(1):
        gmsh.model.mesh.setTransfiniteCurve(curve, 709)
    gmsh.model.mesh.setTransfiniteSurface(1)
    gmsh.model.addPhysicalGroup(2, [1], name="plate")
    gmsh.model.mesh.generate(2)
    gmsh.write(str(path))
    gmsh.finalize()
    return path


def formats(folder):
    for path in [
        ring(folder / "ascii.stl", file_type="stl_ascii"),
        square(folder / "4.1-ascii.msh", binary=0),
        square(folder / "2.2-ascii.msh", 2.2, binary=0),
        square(folder / "2.2-binary.msh", 2.2),
    ]:
        timed(f"loading {path.name}", lambda path=path: pinn.Mesh(path))


PARTS = {
    "polygons": polygons,
    "stl": lambda folder: against_a_box(ring(folder / "binary.stl")),
    "gmsh": lambda folder: against_a_box(square(folder / "4.1-binary.msh")),
    "formats": formats,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or PARTS:
            PARTS[name](Path(scratch))
