"""The `acr-pinn` command."""

import contextlib
import os
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import jax
import platformdirs
import psutil
import typer

from acr_optax.pinn import _catalog
from acr_optax.pinn._config import presets
from acr_optax.pinn._config.config import NATURAL, Config, anchored, config_for, parse_changes
from acr_optax.pinn._config.curriculum import train_config
from acr_optax.pinn._config.loading import load
from acr_optax.pinn._core import progress
from acr_optax.pinn._results.run import plain_members
from acr_optax.pinn._results.summary import of_work
from acr_optax.pinn._solve.driver import Settings, Solving
from acr_optax.pinn._solve.verdict import AccuracyWarning
from acr_optax.pinn._study.plan import is_study, read_plan
from acr_optax.pinn._tables import read_table

_MOST_CPU_DEVICES = 4  # the default batch has that many chunks
_CACHE_BYTES = 2**30  # of compiled programs on disk
_EXPECTED = (
    ValueError,
    TypeError,
    OSError,
    MemoryError,
    FloatingPointError,
    SyntaxError,
    ImportError,
)

app = typer.Typer(
    help="Solve differential equations with physics-informed neural networks.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Out = Annotated[Path | None, typer.Option(help="The folder to save in; runs/NAME by default.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, as in model.width=64."),
]


@app.callback()
def _use_compilation_cache() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = platformdirs.user_cache_path("acr-pinn")
        # A killed write leaves an entry without an access time, which breaks JAX's eviction.
        for entry in cache.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink(missing_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@app.command()
def solve(
    problem: Annotated[str, typer.Argument(help="FILE.py:NAME, or a built-in problem.")],
    out: Out = None,
    tolerance: Annotated[
        float, typer.Option(help="The relative error to reach.")
    ] = Settings.tolerance,
    max_seconds: Annotated[float, typer.Option(help="When to stop.")] = Settings.max_seconds,
    robust: Annotated[
        bool, typer.Option("--robust", help="Fit without readings that the others contradict.")
    ] = Settings.robust,
    seed: Annotated[int, typer.Option(help="Fixes points and weights.")] = Settings.seed,
) -> None:
    """Solve a problem with no settings. Exits with 3 if the tolerance is missed; resumes too."""
    with _errors_in_one_line():
        settings = Settings(tolerance=tolerance, max_seconds=max_seconds, robust=robust, seed=seed)
        config = anchored({"problem": problem if ".py" in problem else problem.lower()}, Path.cwd())
        out = out or Path("runs", _problem_name(problem))
        warnings.simplefilter("ignore", AccuracyWarning)  # its text is the last line below
        solving = Solving(_catalog.resolve(config["problem"], {}), settings, out, config)
        run = solving.run(None, True)
    lines = [*_results(run.summary), f"saved in {out}", progress.printable(run.message or "")]
    progress.say("\n".join(lines), sys.stdout)
    raise typer.Exit(0 if run.success else 3)


@app.command()
def train(
    name_or_file: Annotated[str, typer.Argument(help="A preset or a YAML file.")],
    out: Out = None,
    changes: Changes = None,
    seeds: Annotated[int | None, typer.Option(help="Train an ensemble of this size.")] = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join the other hosts of a cluster job.")
    ] = False,
) -> None:
    """Train a preset or a config. The same command resumes a run that was stopped."""
    with _errors_in_one_line():
        if is_study(presets.locate(name_or_file)):
            raise ValueError(f"{name_or_file!r} is a study; run it with acr-pinn study")
        ensemble = {} if seeds is None else {"seeds": seeds}
        out = out or Path("runs", _run_name(name_or_file))
        config = config_for(name_or_file, parse_changes(changes or []) | ensemble, out)
        _share_cpu([config])
        if distributed:
            jax.distributed.initialize()
        run = train_config(config, out)
    if jax.process_index() == 0:
        progress.say("\n".join([*_results(run.summary), f"saved in {out}"]), sys.stdout)


@app.command()
def predict(
    run_folder: Folder,
    points: Annotated[Path, typer.Argument(help="A CSV, .xlsx, .npz or .mat file of points.")],
    decimal: Annotated[str | None, typer.Option(help="The file's decimal mark: . or ,")] = None,
    origin: Annotated[str | None, typer.Option(help="For dates in t: the one that is 0.")] = None,
) -> None:
    """Print the solution at the points of a file, as CSV."""
    with _errors_in_one_line(resumes=False):
        run = load(run_folder)
        columns = read_table(points, run.coordinates, decimal=decimal, origin=origin)
        members = plain_members(run, columns)
        columns = {name: columns[name] for name in run.coordinates}
    columns |= {name: values.mean(0) for name, values in members.items()}
    columns |= {f"{n}_std": v.std(0, ddof=1) for n, v in members.items() if len(v) > 1}
    progress.say(",".join(columns), sys.stdout)
    # NumPy prints the shortest text that reads back as the same float32 or float64.
    sys.stdout.writelines(
        ",".join(map(str, row)) + "\n" for row in zip(*columns.values(), strict=True)
    )


@app.command()
def export(
    run_folder: Folder,
    file: Annotated[Path, typer.Argument(help="The .vtu file to write.")],
    add: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:NAME", help="A function to write too, or a dict of them."),
    ] = None,
    at: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Fix a coordinate; repeat it for several times."),
    ] = None,
    resolution: Annotated[int | None, typer.Option(help="Cells along each axis.")] = None,
    problem: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="The run's problem, if asked for.")
    ] = None,
) -> None:
    """Write the solution as VTK, for ParaView."""
    with _errors_in_one_line(resumes=False):
        fixed = _coordinates(at or [])
        quantities = {n: f for source in add or [] for n, f in _catalog.quantities(source).items()}
        run = load(run_folder, problem=_catalog.resolve(problem, {}) if problem else None)
        written = run.export(file, quantities, resolution=resolution, **fixed)
    progress.say(progress.printable(f"saved {written}"), sys.stdout)


@app.command()
def study(
    name_or_file: Annotated[str, typer.Argument(help="A study that ships, or a YAML file.")],
    out: Out = None,
    changes: Changes = None,
    seeds: Annotated[int | None, typer.Option(help="The number of paired seeds.")] = None,
) -> None:
    """Compare variants over paired seeds. The same command resumes a study that was stopped."""
    from acr_optax.pinn._study.runner import Study  # its pictures take a second to import

    with _errors_in_one_line():
        if f"studies/{name_or_file.lower()}" in presets.files():
            name_or_file = f"studies/{name_or_file}"
        plan = read_plan(name_or_file, parse_changes(changes or []), seeds)
        out = out or Path("runs", _run_name(name_or_file))
        _share_cpu(entry.candidates[0].config for entry in plan.entries)
        table = Study(plan, out).run()
    progress.say(f"{table}saved in {out}", sys.stdout)


@app.command()
def benchmark(
    problem: Annotated[
        str, typer.Argument(help="A built-in problem, or FILE.py:NAME with a reference.")
    ] = "burgers",
    seconds: Annotated[float, typer.Option(help="Training time for each optimizer.")] = 10.0,
    width: Annotated[int, typer.Option(help="Of the MLP's four hidden layers.")] = 32,
    batch_size: Annotated[
        int | None, typer.Option(help="Points a step; by default, what suits a CPU.")
    ] = None,
    picture: Annotated[Path | None, typer.Option(help="A file for error against time.")] = None,
) -> None:
    """Race Adam, SOAP + ACR and natural SOAP on this device, for equal times."""
    from acr_optax.pinn._study import race  # its picture takes a second to import

    with _errors_in_one_line(resumes=False):
        if picture:
            race.check_picture(picture)
        curves = race.run(_catalog.resolve(problem, {}), seconds, width, batch_size)
        title = progress.printable(f"{problem}, MLP 4 x {width}, on {of_work(0)['device']}")
        progress.say(f"{title}\n{race.table(curves)}", sys.stdout)
        if picture:
            race.draw(curves, title, picture)


@app.command("list")
def list_presets() -> None:
    """List the presets and studies."""
    files = presets.files()
    width = max(map(len, files))
    for name, path in files.items():
        typer.echo(f"{name:{width}}  {presets.description(path)}")


def _coordinates(settings: Iterable[str]) -> dict[str, list[float]]:
    values = dict[str, list[float]]()
    for setting in settings:
        name, _, number = setting.partition("=")
        try:
            values.setdefault(name.strip(), []).append(float(number))
        except ValueError:
            raise ValueError(f"--at takes one number, as in t=0.5, got {setting!r}") from None
    return values


def _share_cpu(configs: Iterable[Config]) -> None:
    """XLA keeps small products on one thread, so each core becomes a device with its own points.

    The large products of natural SOAP and of a Gauss-Newton finish are faster without that.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    is_chosen = "JAX_NUM_CPU_DEVICES" in os.environ or "host_platform_device_count" in flags
    if not is_chosen and not any(c.polish or c.optimizer.name == NATURAL for c in configs):
        jax.config.update("jax_num_cpu_devices", min(_cores(), _MOST_CPU_DEVICES))


def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(allowed or 1, psutil.cpu_count(logical=False) or 1)


def _problem_name(source: str) -> str:
    file, _, name = source.partition(".py")
    name = name.lstrip(": ")
    return Path(file).name + ("" if name in ("", "problem") else f"-{name}")


def _run_name(name_or_file: str) -> str:
    is_preset = name_or_file.lower() in presets.files()
    return name_or_file.lower() if is_preset else Path(name_or_file).stem


def _results(summary: Mapping[str, Any]) -> Iterator[str]:
    ensemble = summary.get("ensemble")

    def figure(value: float, digits: str, spread: Any) -> str:
        over = f" +- {spread['std']:.1e} over {len(spread['all'])} seeds" if spread else ""
        return f"{value:{digits}}{over}"

    yield f"{summary['steps']} steps in {summary['seconds']:.0f} s on {summary['device']}"
    yield from summary["early_stops"]
    for name, residual in summary["residuals"].items():
        yield f"residual of {name!r} on fresh points: {residual:.2e}"
    for name, value in summary["unknowns"].items():
        if value is None:
            yield f"{name} is not decided"
        elif error := summary.get("standard_errors", {}).get(name):
            yield f"{name} = {value:.6g} +- {error:.2g}"
        else:
            yield f"{name} = {figure(value, '.6g', ensemble and ensemble['unknowns'][name])}"
    for name, estimate in summary.get("error_estimate", {}).items():
        yield f"estimated error of {name}: {estimate:.1e}"
    for row in summary.get("weights", []):
        if row["turned_down"]:
            yield f"turned down: {row['kind']} {row['name']!r}, to weight {row['weight']:.2g}"
    if (error := summary["relative_l2"]) is not None:
        yield f"relative L2 error: {figure(error, '.2e', ensemble and ensemble['relative_l2'])}"


@contextlib.contextmanager
def _errors_in_one_line(resumes: bool = True) -> Iterator[None]:
    def show(message: Warning | str, *_: object, **__: object) -> None:
        progress.say(progress.printable(f"warning: {message}"))

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    except KeyboardInterrupt:
        progress.say("interrupted; the same command resumes" if resumes else "interrupted")
        raise typer.Exit(130) from None
    except Exception as error:
        place = _place_in_problem_file(error)
        if not place and not isinstance(error, _EXPECTED):
            raise
        line = f"error: {place}{error}".splitlines()[0]
        progress.say(progress.printable(line))
        raise typer.Exit(1) from None


def _place_in_problem_file(error: BaseException | None) -> str:
    """The last line of the user's own code that the error passed through, if any."""
    if error is None:
        return ""
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == "<run_path>"
    ]
    return places[-1] if places else _place_in_problem_file(error.__cause__)
