"""The progress display: a bar on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TextIO

import rich.console
import rich.progress
import rich.text

_SECONDS_BETWEEN_LINES = 5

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


@contextlib.contextmanager
def lines(shown: bool) -> Iterator[Callable[[str], None]]:
    """Yields a function that shows a line, for work whose end is not known."""
    if shown and sys.stderr.isatty():
        console = rich.console.Console(stderr=True)
        spinner = "line" if console.options.ascii_only else "dots"
        with console.status("compiling", spinner=spinner) as status:
            yield lambda line: status.update(rich.text.Text(_encodable(line, console.encoding)))
        return
    shown_at = -float("inf")

    def show(line: str) -> None:
        nonlocal shown_at
        if shown and time.monotonic() - shown_at > _SECONDS_BETWEEN_LINES:
            shown_at = time.monotonic()
            say(line)

    yield show


def heading(text: str) -> None:
    say(printable(text))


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
        say(line)


def _figures(row: Mapping[str, float]) -> str:
    error = f"  error {row['relative_l2']:.2e}" if "relative_l2" in row else ""
    return f"loss {row['loss']:.2e}{error}"


def _encodable(text: str, encoding: str | None) -> str:
    """With the characters that a stream lacks spelt out."""
    encoding = encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(line: str, stream: TextIO | None = None) -> None:
    """Prints a line. A reader that has gone, as `head` does, is no reason to stop."""
    target = stream or sys.stderr
    try:
        print(_encodable(line, getattr(target, "encoding", None)), file=target, flush=True)
    except BrokenPipeError:
        # Python would meet the same error when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), target.fileno())
