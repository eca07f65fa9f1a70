"""Whether each notebook's install cell leaves Colab's packages as they are.

python tests/benchmarks/colab.py pip-freeze.gpu.txt --python python3.13

The list comes from the repository googlecolab/backend-info, whose `os-info.txt` names the Python.
Of its packages, those that acr-optax or IPython can reach are installed. Needs `uv`.
"""

import argparse
import json
import re
import subprocess
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
RUN_CELL = """
import sys, IPython, numpy
IPython.InteractiveShell.instance().run_cell(sys.argv[1]).raise_error()
import jax, acr_optax.pinn
print("jax", jax.__version__, "numpy", numpy.__version__, jax.devices())
"""


def uv(*arguments):
    return subprocess.check_output(["uv", *map(str, arguments)], text=True)


def name_of(requirement):
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


def rebuild(freeze, python, scratch):
    pins = [line for line in freeze.read_text().splitlines() if re.fullmatch(r"\S+==\S+", line)]
    (scratch / "pins.txt").write_text("\n".join(pins))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = [*project["dependencies"], *project["optional-dependencies"]["pinn"], "ipython", "pip"]
    present = set(map(name_of, needed)) & set(map(name_of, pins))
    uv("venv", "--quiet", "--python", python, scratch / "venv")
    uv("pip", "install", "--quiet", "-p", scratch / "venv", "-c", scratch / "pins.txt", *present)
    return scratch / "venv" / "bin" / "python"


def install_cell(notebook, wheel):
    cells = json.loads(notebook.read_bytes())["cells"]
    (cell,) = (cell for cell in cells if "install" in cell["metadata"].get("tags", []))
    return "".join(cell["source"]).replace('SOURCE = ""', f"SOURCE = {wheel.as_uri()!r}")


def check(freeze, python, scratch):
    python = rebuild(freeze, python, scratch)
    uv("build", "--quiet", "--wheel", "--out-dir", scratch, ROOT)
    (wheel,) = scratch.glob("*.whl")
    before = set(uv("pip", "freeze", "--quiet", "-p", python).splitlines())
    for notebook in sorted((ROOT / "notebooks").glob("*.ipynb")):
        command = [python, "-I", "-c", RUN_CELL, install_cell(notebook, wheel)]
        subprocess.run(command, cwd=scratch, check=True)
        after = set(uv("pip", "freeze", "--quiet", "-p", python).splitlines())
        if replaced := sorted(before - after):
            raise SystemExit(f"{notebook.name} replaced {replaced}")
        added = sorted(map(name_of, after - before))
        print(f"{notebook.name} kept all {len(before)} packages, and added {added}", flush=True)
        uv("pip", "uninstall", "--quiet", "-p", python, *added)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("freeze", type=Path)
    parser.add_argument("--python", default="python3.13")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        check(arguments.freeze, arguments.python, Path(scratch))
