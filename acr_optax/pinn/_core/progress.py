"""The progress display: a bar on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TextIO

import rich.console
import rich.progress
import rich.text

_SECONDS_BETWEEN_LINES = 5  # so that a log stays short

Show = Callable[[Mapping[str, float]], None]


@contextlib.contextmanager
def display(done: int, total: int, shown: bool) -> Iterator[Show]:
    """Yields a function that shows a row of metrics."""
    if not shown:
        yield lambda row: None
        return
    if done:
        say(f"resuming at step {done} of {total}" if done < total else "already trained")
    if not sys.stderr.isatty() or done == total:
        yield _plain_rows(total)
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


@contextlib.contextmanager
def lines(shown: bool) -> Iterator[Callable[[str], None]]:
    """Yields a function that shows a line, for work whose end is not known."""
    if not (shown and sys.stderr.isatty()):
        yield _throttled() if shown else lambda line: None
        return
    console = rich.console.Console(stderr=True)
    spinner = "line" if console.options.ascii_only else "dots"
    with console.status("compiling", spinner=spinner) as status:
        yield lambda line: status.update(rich.text.Text(_encodable(line, console.encoding)))


def heading(text: str) -> None:
    say(printable(text))


def printable(text: str) -> str:
    """Users' text with control characters spelt out, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _throttled() -> Callable[..., None]:
    """A function that prints a line, unless it printed one just before and this is not the last."""
    printed_at = -math.inf

    def show(line: str, is_last: bool = False) -> None:
        nonlocal printed_at
        if is_last or time.monotonic() - printed_at > _SECONDS_BETWEEN_LINES:
            printed_at = time.monotonic()
            say(line)

    return show


def _plain_rows(total: int) -> Show:
    show_line = _throttled()
    first = {}  # the pace is taken from the first row on, which leaves the compilation out

    def show(row: Mapping[str, float]) -> None:
        step = row["step"]
        seconds = time.monotonic() - first.setdefault("time", time.monotonic())
        line = f"step {step}/{total}  {_figures(row)}"
        if steps := step - first.setdefault("step", step):
            line += f"  {datetime.timedelta(seconds=round(seconds / steps * (total - step)))} left"
        show_line(line, is_last=step >= total)

    return show


def _figures(row: Mapping[str, float]) -> str:
    error = f"  error {row['relative_l2']:.2e}" if "relative_l2" in row else ""
    return f"loss {row['loss']:.2e}{error}"


def _encodable(text: str, encoding: str | None) -> str:
    """Escapes the characters that an encoding lacks."""
    encoding = encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(line: str, stream: TextIO | None = None) -> None:
    """Prints a line. A closed pipe, as behind `head`, does not stop the work."""
    target = stream or sys.stderr
    try:
        print(_encodable(line, getattr(target, "encoding", None)), file=target, flush=True)
    except BrokenPipeError:
        # Python would meet the same error when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), target.fileno())
