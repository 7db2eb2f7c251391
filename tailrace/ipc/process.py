"""What every Tailrace process sets up, and how a child learns its part."""

import asyncio
import json
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

import uvloop

from tailrace.ipc.link import Call, Link, LinkEnd
from tailrace.ipc.messages import Stop
from tailrace.ipc.peer import Listener, Peer
from tailrace.model.errors import SqlError

log = logging.getLogger(__name__)

_STOP_PATIENCE = 5.0


@dataclass(frozen=True)
class Assignment:
    """A child's command line. The numbers are inherited file descriptors."""

    data: str
    links: dict[str, LinkEnd]
    listener: int | None
    functions: str | None

    def to_argument(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_argument(cls, argument: str) -> "Assignment":
        fields = json.loads(argument)
        links = {name: LinkEnd(*end) for name, end in fields["links"].items()}
        return cls(fields["data"], links, fields["listener"], fields["functions"])


def set_up_process(role: str) -> None:
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {role} %(levelname)s %(message)s")
    # At the default of 5 ms, a busy Python thread delays every DuckDB call that another thread returns from.
    sys.setswitchinterval(0.0002)


def run_child(role: str, main: Callable[[Assignment], Coroutine[Any, Any, None]]) -> NoReturn:
    set_up_process(role)
    # A service manager may signal every process, but the supervisor decides the order of stopping.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGTTOU):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, name="lifeline", daemon=True).start()
    try:
        uvloop.run(main(Assignment.from_argument(sys.argv[1])))
    except SqlError as error:
        log.critical("%s", error)
        os._exit(1)
    except Exception:
        die(f"the {role} process failed")
    os._exit(0)


async def listen_until_stopped(assignment: Assignment, serve: Callable[[Peer, Link], Awaitable[None]]) -> None:
    """Be a child that serves a port. It starts to listen at the server's first Ping, when recovery is done."""
    calls: asyncio.Queue[Call] = asyncio.Queue()
    server = await Link.open(assignment.links["server"], calls.put_nowait)
    listener = Listener(lambda peer: serve(peer, server))
    while not isinstance((call := await calls.get()).message, Stop):
        await listener.start(socket.socket(fileno=assignment.listener))
        call.reply()
    await listener.stop(_STOP_PATIENCE)
    call.reply()
    await server.closed.wait()


def die(message: str) -> NoReturn:
    """Log the exception in hand, and end the process from any thread. The supervisor notices."""
    log.exception(message)
    os._exit(1)


def _die_with_parent() -> None:
    """The parent holds the other end of our standard input, and never writes to it."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
