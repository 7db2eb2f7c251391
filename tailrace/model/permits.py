"""The rights on which a feed or a continuous query rests. Neither ends by itself, so REVOKE must end it."""

from collections.abc import Iterable
from dataclasses import dataclass

from tailrace.model.definitions import ADMINISTRATOR, Role
from tailrace.model.errors import SqlError, SqlState


@dataclass(frozen=True)
class Permit:
    """All are oids."""

    role: int
    reads: frozenset[int] = frozenset()
    feeds: frozenset[int] = frozenset()
    needs_administrator: bool = False

    @classmethod
    def to_read(cls, role: Role, oids: set[int]) -> "Permit":
        """What needs no grant, as the catalog does not, is left out."""
        return cls(role.oid, reads=frozenset(oids - _unreadable(role, oids)))

    @classmethod
    def to_feed(cls, role: Role, oid: int, replaces: bool = False) -> "Permit":
        return cls(role.oid, feeds=frozenset([oid]), needs_administrator=replaces)


class Rights:
    """The roles as a process has last heard of them. Until it does, no role has changed since any permit was given."""

    def __init__(self) -> None:
        self._roles: dict[int, Role] | None = None

    def update(self, roles: Iterable[Role]) -> None:
        self._roles = {role.oid: role for role in (ADMINISTRATOR, *roles)}

    def check(self, permit: Permit) -> None:
        if self._roles is None:
            return
        if (role := self._roles.get(permit.role)) is None:
            raise SqlError(SqlState.INVALID_AUTHORIZATION, "the role was dropped")
        is_granted = permit.feeds <= {*role.feeds} and not permit.needs_administrator
        if _unreadable(role, permit.reads) or not (role.is_administrator or is_granted):
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f'permission denied: it was revoked from "{role.name}"')


def _unreadable(role: Role, oids: Iterable[int]) -> set[int]:
    return set() if role.is_administrator or role.reads_all else {*oids} - {*role.reads}
