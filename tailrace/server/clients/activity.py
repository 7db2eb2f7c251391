"""What each session is doing, as pg_stat_activity shows it, and the signals by which one stops another."""

import asyncio
import ipaddress
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from tailrace.catalog.pg_rows import Row, public_oid
from tailrace.catalog.pg_tables import OWNER
from tailrace.formats.values.addresses import from_octets
from tailrace.model.definitions import Role
from tailrace.model.errors import SqlError, SqlState, warning
from tailrace.model.secrets import HIDDEN
from tailrace.server.clients.client import Client

# As PostgreSQL's track_activity_query_size.
_LONGEST_TEXT = 1023
_STATES = {"I": "idle", "T": "idle in transaction", "E": "idle in transaction (aborted)"}
# The text need not parse, so these go by words alone, and hide too much rather than too little.
_BEFORE_SECRETS = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (r"\bpassword\b", r"://", r"""\b(create|alter)\b.*?\b(source|sink|role|user)\b[^'"$(]*+(?=.)""")
]


def without_secrets(text: str) -> str:
    """Cut a statement short where a password, or a connector's URL and options, may begin.

    >>> without_secrets("ALTER ROLE ann PASSWORD 'hush'")
    'ALTER ROLE ann PASSWORD...'
    >>> without_secrets("CREATE SINK k FROM s TO 'https://example.com/hush'")
    'CREATE SINK k FROM s TO ...'
    """
    text = text[:_LONGEST_TEXT]
    ends = [found.end() for pattern in _BEFORE_SECRETS if (found := pattern.search(text))]
    return text[: min(ends)] + HIDDEN if ends else text


def _as_inet(address: str) -> str:
    octets = np.frombuffer(ipaddress.ip_address(address).packed, np.uint8)
    return str(from_octets(octets.reshape(1, -1))[0].as_py())


@dataclass
class Activity:
    """The times are the wall clock's."""

    client: Client
    role: Role
    kind: str
    began: float = field(default_factory=time.time)
    text: str = ""
    state: str = "idle"
    changed: float = field(default_factory=time.time)
    query_began: float | None = None
    transaction_began: float | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def begin(self, text: str) -> None:
        self.text, self.state = text[:_LONGEST_TEXT], "active"
        self.changed = self.query_began = time.time()
        self.transaction_began = self.transaction_began or self.changed

    def rest(self, status: str) -> None:
        """`status` is the transaction's, as in ReadyForQuery."""
        self.state, self.changed = _STATES[status], time.time()
        if status == "I":
            self.transaction_began = None

    def is_open_to(self, role: Role) -> bool:
        return role.is_administrator or role.oid == self.role.oid

    def row(self, reader: Role) -> Row:
        client, address = self.client, self.client.peer.address
        row: Row = {
            "datname": client.database,
            "pid": client.process_id,
            "usesysid": public_oid(self.role.oid) if self.role.oid else OWNER,
            "usename": client.user,
            "application_name": client.settings.values["application_name"],
        }
        if not self.is_open_to(reader):
            return row | {"query": "<insufficient privilege>"}
        times = {
            "backend_start": self.began,
            "xact_start": self.transaction_began,
            "query_start": self.query_began,
            "state_change": self.changed,
        }
        row |= {name: datetime.fromtimestamp(when, UTC) for name, when in times.items() if when}
        if address:
            row |= {"client_addr": _as_inet(address), "client_port": client.peer.port}
        if self.state != "active":
            row |= {"wait_event_type": "Client", "wait_event": "ClientRead"}
        return row | {"state": self.state, "query": without_secrets(self.text), "backend_type": self.kind}


class Activities:
    def __init__(self) -> None:
        self._by_pid: dict[int, Activity] = {}

    @contextmanager
    def listing(self, client: Client, role: Role, kind: str) -> Iterator[Activity]:
        self._by_pid[client.process_id] = activity = Activity(client, role, kind)
        try:
            yield activity
        finally:
            del self._by_pid[client.process_id]
            activity.ended.set()

    def rows(self, reader: Role) -> list[Row]:
        return [each.row(reader) for each in self._by_pid.values()]

    async def signal(self, terminates: bool, seconds: float, sender: Client, role: Role, pid: int) -> bool:
        """With `seconds`, wait for the session to end, and return whether it has."""
        if (target := self._by_pid.get(pid)) is None:
            sender.notify(warning(f"PID {pid} is not a session of this server"))
            return False
        if not target.is_open_to(role):
            message = f"permission denied to {'terminate process' if terminates else 'cancel query'}"
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, message, "Only its own role or an administrator may.")
        if terminates:
            target.client.terminate()
        elif target.state == "active":
            target.client.cancel()
        deadline = time.monotonic() + seconds
        while seconds and not target.ended.is_set():
            if (left := deadline - time.monotonic()) <= 0:
                sender.notify(warning(f"the session with PID {pid} did not end within {seconds:g} s"))
                return False
            await sender.wait(target.ended, timeout=left)
        return True
