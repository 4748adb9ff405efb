"""Trying native code in a child process, where a crash or a runaway does no harm."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import signal
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

from tvm_cgra.import_mlir import limits

_STACK_BYTES = 1 << 20
"""Less than the caller has, so that what survives the trial survives the real run."""


def failure_of(work: Callable[[], object]) -> str | None:
    """What `work` would do to this process, or None if it would return or raise."""
    if not hasattr(os, "fork"):
        return None
    with warnings.catch_warnings():
        # The child takes no lock that another thread might hold.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        try:
            _run_confined(work)
        finally:
            os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGPROF:
        return f"needs more than the limit of {limits.PARSER_SECONDS} s"
    return None if status == 0 else "runs out of stack or memory, or crashes,"


def _run_confined(work: Callable[[], object]) -> None:
    import resource  # Exists only where fork does.

    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError, ValueError):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + limits.PARSER_BYTES,) * 2)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, limits.PARSER_SECONDS)

    def attempt() -> None:
        try:
            work()
        except MemoryError:
            os._exit(1)
        finally:
            os._exit(0)

    threading.stack_size(_STACK_BYTES)
    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
