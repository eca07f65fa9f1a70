"""Keeps signals waiting until the work is saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def caught(number: int) -> Iterator[list[int]]:
    """Notes the signal in a list, in place of its handler.

    Only the main thread can do so. One host of several must not, since it might wait for the rest.
    """
    arrived: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as undo:
        if is_main and jax.process_count() == 1 and signal.getsignal(number) is not None:
            handler = signal.signal(number, lambda *_: arrived.append(number))
            undo.callback(signal.signal, number, handler)
        yield arrived


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect once the block has ended."""
    with caught(signal.SIGINT) as arrived:
        yield
    if arrived:
        signal.raise_signal(signal.SIGINT)
