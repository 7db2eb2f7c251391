"""Ending a process when its parent ends, however that happens."""

import ctypes
import os
import signal
import sys
import threading

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """The parent holds the other end of our standard input, and never writes to it.

    A thread that reads it needs the GIL, so Linux is also asked for a signal. That comes when the *thread* that
    started this process ends. The reading thread covers other systems, and a parent that has ended already.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=_exit_at_end_of_input, name="lifeline", daemon=True).start()


def leave_signals_to_parent() -> None:
    """A service manager may signal every process, but the supervisor decides the order of stopping."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)


def fate(status: int) -> str:
    """Say how a child ended."""
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def _exit_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
