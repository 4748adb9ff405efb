"""Ending on Ctrl-C also while compiled code runs, which Python cannot interrupt."""

from __future__ import annotations

import os
import signal
import threading
from types import FrameType

_GRACE_SECONDS = 1.0
_STATUS = 128 + signal.SIGINT


def exit_when_interrupted() -> None:
    """End the process if Python has not raised `KeyboardInterrupt` a moment after Ctrl-C.

    Where it has, the command ends by itself and can undo what it was writing.
    """
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        return
    noticed = threading.Event()
    reader, writer = os.pipe()

    def interrupt(_: int, __: FrameType | None) -> None:
        noticed.set()
        raise KeyboardInterrupt

    def watch() -> None:
        while os.read(reader, 1)[0] != signal.SIGINT:
            pass
        if not noticed.wait(_GRACE_SECONDS):
            os._exit(_STATUS)

    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGINT, interrupt)
    threading.Thread(target=watch, daemon=True).start()
