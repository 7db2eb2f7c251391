"""A worker process. It loads the users' module, lists its functions, and then answers one call at a time."""

import importlib
import inspect
import json
import logging
import os
import runpy
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailrace.duck.python.wire import Message, Wire
from tailrace.lifeline import die_with_parent, leave_signals_to_parent


def serve(module: str, wire: Wire) -> None:
    """The first message's label has the functions' signatures, as JSON."""
    try:
        functions = _load(module)
        listing = json.dumps({name: each.__dict__["sql_signature"] for name, each in functions.items()})
    except Exception as error:
        wire.send(_failure(error))
        return
    wire.send(Message(listing, [pa.nulls(0)]))
    while True:
        name, arguments = wire.receive()
        try:
            result = functions[name](*arguments)
            result = result.combine_chunks() if isinstance(result, pa.ChunkedArray) else result
            answer = Message("", [result if isinstance(result, pa.Array) else pa.array(result)])
        except Exception as error:
            answer = _failure(error)
        wire.send(answer)


def _load(module: str) -> dict[str, Callable[..., Any]]:
    if module.endswith(".py"):
        members = runpy.run_path(module)
    else:
        sys.path.append(str(Path.cwd()))
        members = vars(importlib.import_module(module))
    marked = (each for each in members.values() if inspect.isfunction(each) and "sql_signature" in each.__dict__)
    return {each.__name__.lower(): each for each in marked}


def _failure(error: Exception) -> Message:
    return Message(f"{type(error).__name__}: {error}")


def main() -> None:
    die_with_parent()
    leave_signals_to_parent()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s functions %(levelname)s %(message)s")
    # If the machine runs out of memory, Linux ends a worker before the runtime.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    channel = socket.socket(fileno=int(sys.argv[2]))
    # A program that a function starts must not keep the socket open after this process has died.
    channel.set_inheritable(False)
    with suppress(ConnectionError):
        serve(sys.argv[1], Wire(channel))
    os._exit(0)


if __name__ == "__main__":
    main()
