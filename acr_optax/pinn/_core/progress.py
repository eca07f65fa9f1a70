"""The progress display: a bar on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator, Mapping

import rich.console
import rich.progress

_SECONDS_BETWEEN_LINES = 5

Show = Callable[[Mapping[str, float]], None]


@contextlib.contextmanager
def display(done: int, total: int) -> Iterator[Show]:
    """Yields a function that shows a row of metrics."""
    if done:
        _print(f"resuming at step {done} of {total}" if done < total else "already trained")
    if not sys.stderr.isatty() or done == total:
        yield _Lines(total)
        return
    with rich.progress.Progress(
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=rich.console.Console(stderr=True),
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task("compiling", total=total, completed=done)
        yield lambda row: bar.update(task, completed=row["step"], description=_figures(row))


def heading(text: str) -> None:
    _print(printable(text))


def printable(text: str) -> str:
    """Users' text with control characters spelt out, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class _Lines:
    def __init__(self, total: int) -> None:
        self._total = total
        self._first: tuple[float, float] | None = None
        self._printed_at = -float("inf")

    def __call__(self, row: Mapping[str, float]) -> None:
        now, step = time.monotonic(), row["step"]
        # The pace is taken from the first row on, which leaves the compilation out.
        first_time, first_step = self._first = self._first or (now, step)
        if now - self._printed_at < _SECONDS_BETWEEN_LINES and step < self._total:
            return
        self._printed_at = now
        line = f"step {step}/{self._total}  {_figures(row)}"
        if step > first_step:
            left = (now - first_time) / (step - first_step) * (self._total - step)
            line += f"  {datetime.timedelta(seconds=round(left))} left"
        _print(line)


def _figures(row: Mapping[str, float]) -> str:
    error = f"  error {row['relative_l2']:.2e}" if "relative_l2" in row else ""
    return f"loss {row['loss']:.2e}{error}"


def _print(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
