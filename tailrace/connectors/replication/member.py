"""One source of a replica, and where it stands."""

import time
from dataclasses import dataclass

from tailrace.catalog.records import from_plain, to_plain
from tailrace.connectors.replication.mapping import Mapping
from tailrace.connectors.replication.shape import Shape
from tailrace.connectors.running import Runner
from tailrace.formats.pgoutput import format_lsn
from tailrace.model.connectors import Position

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0


@dataclass(frozen=True)
class Bookmark:
    """The table has all transactions that committed before `lsn`, which is None until it has been copied whole.

    Of one more, which was too large to commit at once, it may have some changes: `partial` is its LSN and their count.
    """

    slot: str
    shape: Shape
    lsn: int | None = None
    partial: tuple[int, int] | None = None

    @staticmethod
    def of(position: Position | None) -> "Bookmark | None":
        return from_plain(Bookmark, position) if position else None

    def as_position(self) -> Position:
        place = "copying" if self.lsn is None else format_lsn(self.lsn)
        return to_plain(self) | {"shown": f"{place}, slot {self.slot}"}


class Member:
    """Its `bookmark` is as of the open transaction. The committed one is its runner's position."""

    mapping: Mapping
    """Only while it `is_read`."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.job = runner, runner.job
        self.name = f"source {runner.job.connector.name}"
        self.bookmark: Bookmark | None = None
        self.is_read = False
        """It is not paused, and its table can be followed."""
        self.trusts_keys = True
        """A copy need not look for rows with the same key, until it has failed for one."""
        self.next_copy = 0.0
        """After a copy has failed, the other members go on alone until this time."""
        self._pause = _FIRST_PAUSE

    def put_off_copy(self, error: Exception) -> None:
        self.runner.fails(error)
        self.next_copy, self._pause = time.monotonic() + self._pause, min(2 * self._pause, _LONGEST_PAUSE)

    @property
    def lsn(self) -> int | None:
        return self.bookmark.lsn if self.bookmark else None

    @property
    def slot(self) -> str | None:
        return self.bookmark.slot if self.bookmark else None


class StartAgain(Exception):
    """Something has changed that is settled when a connection begins."""


class CopyAgain(Exception):
    """The stream cannot bring the member's table up to date."""

    def __init__(self, member: Member, reason: str) -> None:
        self.member, self.reason = member, reason
