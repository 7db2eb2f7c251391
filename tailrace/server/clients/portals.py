"""Commands that are ready to run or running. SQL's cursors and the protocol's portals share one namespace."""

from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.model.errors import SqlError, SqlState
from tailrace.server.clients.results import Result
from tailrace.sql.statements.commands import Command

MAX_PORTALS = 10_000


@dataclass
class Portal:
    """`command` is None for an empty statement. A `lasting` portal outlives its transaction."""

    command: Command | None
    result: Result | None = None
    started: bool = False
    lasting: bool = False
    tag: str = ""
    binary: Sequence[bool] = ()
    """For each column, whether it is sent in binary."""


class Portals:
    def __init__(self) -> None:
        self._by_name: dict[str, Portal] = {}

    def items(self) -> list[tuple[str, Portal]]:
        return list(self._by_name.items())

    def get(self, name: str) -> Portal:
        if name not in self._by_name:
            raise SqlError(SqlState.UNDEFINED_CURSOR, f'cursor "{name}" does not exist')
        return self._by_name[name]

    def check_free(self, name: str) -> None:
        if name and name in self._by_name:
            raise SqlError(SqlState.DUPLICATE_CURSOR, f'cursor "{name}" already exists')
        if len(self._by_name) >= MAX_PORTALS:
            raise SqlError(SqlState.LIMIT_EXCEEDED, f"a session has at most {MAX_PORTALS} cursors")

    def add(self, name: str, portal: Portal) -> None:
        """A new portal with no name takes the place of the old one."""
        self.check_free(name)
        self.close(name)
        self._by_name[name] = portal

    def close(self, name: str) -> None:
        if (portal := self._by_name.pop(name, None)) and portal.result:
            portal.result.channel.close()

    def close_cursors(self, name: str | None) -> None:
        """Close the named one, which must exist, or with None, all that have a name."""
        if name:
            self.get(name)
        for each in [name] if name else [each for each in self._by_name if each]:
            self.close(each)

    def close_at_transaction_end(self) -> None:
        for name in [name for name, portal in self._by_name.items() if not portal.lasting]:
            self.close(name)

    def close_all(self) -> None:
        for name in list(self._by_name):
            self.close(name)
