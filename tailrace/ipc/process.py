"""What every Tailrace process sets up, and how a child learns its part."""

import asyncio
import errno
import importlib
import json
import logging
import os
import resource
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NoReturn

import uvloop

from tailrace.ipc.budget import Budget
from tailrace.ipc.imports import do_without_extras
from tailrace.ipc.link import Call, Link, LinkEnd
from tailrace.ipc.messages import BodyPart, CheckHealth, Health, Roles, RunConnectors, Stop
from tailrace.ipc.peer import Listener, Peer
from tailrace.ipc.tls import server_context
from tailrace.lifeline import die_with_parent, leave_signals_to_parent
from tailrace.model.definitions import Role
from tailrace.model.errors import SqlError, SqlState

log = logging.getLogger(__name__)

MAX_PORT_CONNECTIONS = 10_000
_ROLE_BYTES = 8
DISK_FULL_STATUS = errno.ENOSPC
_STOP_PATIENCE = 5.0
_ORPHAN_PATIENCE = 0.5


@dataclass(frozen=True)
class Assignment:
    """A child's command line, as JSON. The numbers are inherited file descriptors.

    On its `listener`, ingress or egress accepts clients, and the runtime receives its links to those two.
    """

    data: str
    links: dict[str, LinkEnd]
    listener: int
    functions: str | None
    snapshot_rows: int
    certificate: str | None
    key: str | None
    authentication_seconds: int
    budget: Budget
    logs_json: bool
    workers: int
    """With 0, there is one for each CPU of the Ray cluster."""
    ray: str | None = None


class _JsonLines(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "process": self._role,
            "pid": record.process,
            "level": record.levelname,
            "message": record.getMessage(),
        }
        return json.dumps(fields | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))


def set_up_process(role: str, logs_json: bool) -> None:
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {role} %(levelname)s %(message)s")
    if logs_json:
        logging.root.handlers[0].setFormatter(_JsonLines(role))
    logging.captureWarnings(True)
    # At the default of 5 ms, a busy Python thread delays every DuckDB call that another thread returns from.
    sys.setswitchinterval(0.0002)
    # Many systems allow 1,024 open files unless asked for more.
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16) if most > 0 else 1 << 16, most))


def run_child(role: str, main: Callable[[Assignment], Coroutine[Any, Any, None]]) -> NoReturn:
    fields = json.loads(sys.argv[1])
    fields["links"] = {name: LinkEnd(*end) for name, end in fields["links"].items()}
    fields["budget"] = Budget(**fields["budget"])
    assignment = Assignment(**fields)
    do_without_extras()
    set_up_process(role, assignment.logs_json)
    leave_signals_to_parent()
    die_with_parent()
    try:
        uvloop.run(main(assignment))
    except SqlError as error:
        log.critical("%s", f"{error}: {error.detail}" if error.detail else error)
        os._exit(exit_status(error))
    except Exception:
        die(f"the {role} process failed")
    os._exit(0)


def exit_status(error: SqlError) -> int:
    return DISK_FULL_STATUS if error.state is SqlState.DISK_FULL else 1


async def listen_until_stopped(
    assignment: Assignment,
    runtime: Link,
    serve: Callable[[Peer, Link], Awaitable[None]],
    adjust: Callable[[RunConnectors], Awaitable[None]],
    note_roles: Callable[[list[Role]], None],
    preloaded: str | None = None,
    take_body_part: Callable[[Call], None] | None = None,
) -> None:
    """Be a child that serves a port. It starts to listen at the server's Ping, when recovery is done.

    `serve` is given the link to the server. The `preloaded` module is imported once it listens, so that neither the
    start nor the first client waits for that.
    If the runtime ends first, it tells its clients and ends too.
    """
    calls: asyncio.Queue[Call | None] = asyncio.Queue()

    def receive(call: Call) -> None:
        if isinstance(call.message, Roles):
            # At once, since the server's next answer may rest on a right that it has just granted.
            note_roles(call.message.roles)
            call.reply()
        elif isinstance(call.message, CheckHealth):
            call.reply(Health())
        elif take_body_part and isinstance(call.message, BodyPart):
            take_body_part(call)
        else:
            calls.put_nowait(call)

    server = await Link.open(assignment.links["server"], receive)
    tls = server_context(assignment.certificate, assignment.key) if assignment.certificate else None
    listener = Listener(lambda peer: serve(peer, server), tls, MAX_PORT_CONNECTIONS, b"ERROR too many connections\n")
    runtime_ended = asyncio.create_task(runtime.closed.wait())
    runtime_ended.add_done_callback(lambda _: calls.put_nowait(None))
    while (call := await calls.get()) and not isinstance(call.message, Stop):
        if isinstance(call.message, RunConnectors):
            await adjust(call.message)
        else:
            await listener.start(socket.socket(fileno=assignment.listener))
            if preloaded:
                threading.Thread(target=importlib.import_module, args=(preloaded,), daemon=True).start()
        call.reply()
    await listener.stop(_STOP_PATIENCE if call else _ORPHAN_PATIENCE)
    if call:
        call.reply()
        await server.closed.wait()


def hand_over(channel: socket.socket, role: str, end: LinkEnd) -> None:
    socket.send_fds(channel, [role.encode().ljust(_ROLE_BYTES)], end)


def on_handed_over(descriptor: int, take: Callable[[str, LinkEnd], object]) -> None:
    """Call `take`, on the event loop, with each link that `hand_over` sends."""
    channel, loop = socket.socket(fileno=descriptor), asyncio.get_running_loop()

    def receive() -> None:
        role, descriptors, *_ = socket.recv_fds(channel, _ROLE_BYTES, len(LinkEnd._fields))
        if descriptors:
            take(role.decode().strip(), LinkEnd(*descriptors))
        else:
            loop.remove_reader(channel)

    loop.add_reader(channel, receive)


def die(message: str) -> NoReturn:
    """Log the exception in hand, and end the process from any thread. The supervisor notices."""
    log.exception(message)
    os._exit(1)
