"""The gallery's pages as they stand: each figure's relative error, and the seconds.

python tests/benchmarks/gallery.py [inclusion ...]
"""

import contextlib
import io
import re
import sys
import time
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "docs" / "gallery"
TOLERANCE = re.compile(r"tolerance=([\d.e-]+)")


def figures_of(page, tolerance=None):
    """Runs a page's example, and gives each number that it prints beside the known one."""
    (code,) = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    code = TOLERANCE.sub(f"tolerance={tolerance}", code) if tolerance else code
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, page.name, "exec"), {"__name__": "example"})
    pairs = re.findall(r": (\S+) .*known: (\S+)", printed.getvalue())
    assert pairs, printed.getvalue()
    return [(float(found), float(known)) for found, known in pairs]


if __name__ == "__main__":
    for page in [FOLDER / f"{name}.md" for name in sys.argv[1:]] or sorted(FOLDER.glob("*.md")):
        began = time.perf_counter()
        with contextlib.chdir(FOLDER):
            errors = [f"{abs(found / known - 1):.0e}" for found, known in figures_of(page)]
        print(page.stem, *errors, f"{time.perf_counter() - began:.0f} s", flush=True)
