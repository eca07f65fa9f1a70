import io

import pytest

from acr_optax.pinn._core import progress


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_name_that_the_stream_lacks_is_spelt_out(monkeypatch, is_terminal):
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252")
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    with progress.lines(True) as show:
        show("\N{GREEK SMALL LETTER NU} = 2 m²/s")
    assert "\\u03bd = 2 m²/s" in stream.buffer.getvalue().decode("cp1252")
