"""What the commands print besides their results: progress and errors."""

from __future__ import annotations

import json
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from tvm_cgra.errors import CgraError

_QUIET_SECONDS = 5.0
_SECONDS_BETWEEN_LINES = 2.0


class Console:
    """Progress on standard error: one changing line on a terminal, and else a line now and then."""

    def __init__(self) -> None:
        self.source = ""
        """The input's text, for the line that an error points at."""
        self._next_line = time.monotonic() + _QUIET_SECONDS

    def progress(self, message: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{message}", end="", file=sys.stderr, flush=True)
        elif message and time.monotonic() >= self._next_line:
            print(message, file=sys.stderr, flush=True)
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def log(self, message: object) -> None:
        """A line on standard error that stays."""
        self.progress("")
        print(message, file=sys.stderr, flush=True)
        self._next_line = time.monotonic() + _QUIET_SECONDS

    def print(self, text: str) -> None:
        self.progress("")
        try:
            print(text, flush=True)
        except BrokenPipeError:
            raise
        except OSError as error:
            sys.stdout = None  # Python would try again as it exits.
            raise CgraError(f"cannot write to standard output: {error.strerror}") from None

    def print_json(self, data: object) -> None:
        self.print(json.dumps(data, indent=2))


@contextmanager
def console(as_json: bool = False) -> Iterator[Console]:
    """A console, and exit status 1 with a message for whatever goes wrong while it is open."""
    out = Console()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: out.log(f"warning: {message}")
            yield out
        return
    except CgraError as error:
        error.source = error.source or out.source
        message = str(error)
    except MemoryError:
        message = "this machine ran out of memory"
    except (typer.Exit, typer.BadParameter, BrokenPipeError):
        raise
    except Exception as error:
        message = f"a fault in tvm-cgra, which the Python API can trace: {error!r:.500}"
    finally:
        out.progress("")
    print(f"error: {message}", file=sys.stderr)
    if as_json:
        out.print_json(
            {"verified": False, "error": message, "products": [], "cycles": {"total": None}}
        )
    raise typer.Exit(1)
