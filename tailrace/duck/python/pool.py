"""The worker processes of one process, which any thread may call.

Quick calls share as many workers as there are cores. A call that has become slow no longer counts among those, so the
next one gets a new worker. At the bound, calls wait, and the slowest gives way once it looks hung.
"""

import json
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import pyarrow as pa

from tailrace.duck.python import caller as callers
from tailrace.duck.python.caller import Caller
from tailrace.duck.python.wire import Message, Wire
from tailrace.lifeline import fate

T = TypeVar("T")

_CORES = os.cpu_count() or 1
MOST_WORKERS = max(64, 4 * _CORES)
_MOST_IDLE = max(8, _CORES)
_SLOW_SECONDS, HUNG_SECONDS = 0.1, 10.0
# An interrupted call gets between one and two of these to end, which saves the worker of a quick function.
_LOOK_EVERY = 0.02
_LOADING_SECONDS = 300.0
# A worker dies with the thread that started it, and DuckDB's threads come and go.
_starter = ThreadPoolExecutor(1, "starter")


class CallError(Exception):
    """The function, or its module, has raised an exception."""


class WorkerLostError(Exception):
    """The worker has died, or has been killed, in mid-call."""


class CallInterruptedError(Exception):
    pass


class _Worker:
    def __init__(self, module: str) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = _starter.submit(
                subprocess.Popen,
                [sys.executable, "-P", "-m", "tailrace.duck.python.worker", module, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name != "TAILRACE_PASSWORD"},
                pass_fds=[theirs.fileno()],
                process_group=0,
            ).result()
        ours.settimeout(_LOOK_EVERY)
        self.wire = Wire(ours)
        self.listing = ""
        self.started = time.monotonic()
        self.called = math.inf
        """When its present call was sent."""
        self.cause: str | None = None
        """Why it was killed."""

    def kill(self, cause: str | None = None) -> None:
        """End the programs that it has started too."""
        self.cause = self.cause or cause
        with suppress(ProcessLookupError):
            if self.process.returncode is None:
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> int:
        self.kill()
        self.wire.channel.close()
        assert self.process.stdin
        self.process.stdin.close()
        return self.process.wait()


class Pool:
    def __init__(self, module: str) -> None:
        self._module = module
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._change = threading.Condition()

    def signatures(self) -> dict[str, tuple[list[str], str]]:
        """Return the types of each function's parameters, and that of its result."""
        return dict(json.loads(self._with_worker(Caller(is_watched=True), lambda worker, _: worker.listing)))

    def call(self, name: str, arguments: Sequence[pa.Array], caller: Caller) -> pa.Array:
        def exchange(worker: _Worker, check: Callable[[], None]) -> pa.Array:
            worker.called = time.monotonic()
            worker.wire.send(Message(name, arguments), check)
            return _checked(worker.wire.receive(check)).arrays[0]

        return self._with_worker(caller, exchange)

    def end_idle_workers(self) -> None:
        with self._change:
            while self._idle:
                self._idle.pop().close()

    def _with_worker(self, caller: Caller, work: Callable[[_Worker, Callable[[], None]], T]) -> T:
        was_interrupted = is_in_step = False

        def check() -> None:
            nonlocal was_interrupted
            if was_interrupted:
                raise CallInterruptedError
            was_interrupted, now = caller.is_interrupted, time.monotonic()
            if not caller.is_watched and now - worker.called > callers.UNWATCHED_SECONDS:
                worker.kill(
                    f"it took over {callers.UNWATCHED_SECONDS:g} s, the most for a call that cannot be cancelled"
                )
            if not worker.listing and now - worker.started > _LOADING_SECONDS:
                worker.kill(f"its module took over {_LOADING_SECONDS:g} s to load")
            # A fork of the worker may hold the socket open.
            if worker.process.poll() is not None:
                raise ConnectionResetError

        worker = self._borrow(caller)
        try:
            worker.listing = worker.listing or _checked(worker.wire.receive(check)).label
            result, is_in_step = work(worker, check), True
            return result
        except CallError:
            is_in_step = bool(worker.listing)
            raise
        except OSError:
            # It may have closed the socket on its way out, and its own status says more than our signal would.
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(1)
            status = worker.close()
            raise WorkerLostError(worker.cause or f"its process {fate(status)}") from None
        finally:
            self._give_back(worker, is_in_step)

    def _borrow(self, caller: Caller) -> _Worker:
        with self._change:
            while not caller.is_interrupted:
                if worker := self._find():
                    self._busy.add(worker)
                    return worker
                self._change.wait(_LOOK_EVERY)
        raise CallInterruptedError

    def _find(self) -> _Worker | None:
        # The last one used has the warmest caches, and its module's state is the newest.
        while self._idle:
            if (worker := self._idle.pop()).process.poll() is None:
                return worker
            worker.close()
        now = time.monotonic()
        if len(self._busy) >= MOST_WORKERS:
            if now - (slowest := min(self._busy, key=lambda each: each.called)).called > HUNG_SECONDS:
                slowest.kill(f"all {MOST_WORKERS} workers were busy, and this call had taken the longest")
        elif sum(now - each.called < _SLOW_SECONDS for each in self._busy) < _CORES:
            try:
                return _Worker(self._module)
            except OSError as error:
                raise WorkerLostError(f"its process could not be started: {error.strerror}") from None
        return None

    def _give_back(self, worker: _Worker, is_in_step: bool) -> None:
        with self._change:
            self._busy.remove(worker)
            worker.called = math.inf
            if is_kept := is_in_step and not worker.cause and len(self._idle) < _MOST_IDLE:
                self._idle.append(worker)
            self._change.notify()
        if not is_kept:
            worker.close()


def _checked(answer: Message) -> Message:
    if not answer.arrays:
        raise CallError(answer.label)
    return answer
