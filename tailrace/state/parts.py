"""Parts: the pieces of windows' state that never change, and so can be in memory, in a file, or both.

A container holds parts in place of large arrays and tables, and asks for their `contents` at each use. A part gets a
file once, when it is spilled or when a snapshot first names it. Copies of a container share its parts.

All parts together are one holder to the `Spill`, and those that were least recently used go first. Spilling only
replaces a part's contents by equal ones, so what a caller already has stays valid.
"""

import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Protocol

from tailrace.state.spill import IN_MEMORY, NoRoomError, Spill

Contents = tuple[Any, ...]
"""NumPy arrays and Arrow tables. Mapped arrays are read-only."""

_SMALL_BYTES, _LARGE_BYTES = 128 << 10, 32 << 20
# A part takes at most this fraction of the budget, so that merging a few of them needs little more.
_PARTS_IN_BUDGET = 16
# Each time that they are asked to spill, the parts give up this fraction of their memory.
_SPILLED_AT_ONCE = 4
_PARTS_OF_A_LENGTH = 64


class PartFile(Protocol):
    def read(self) -> Contents:
        """Map it."""


class Part:
    __slots__ = ("__weakref__", "file", "held", "is_spilled", "nbytes")

    def __init__(self, *contents: Any) -> None:
        self.held: Contents | None = contents
        """None until a spilled part is next read."""
        self.file: PartFile | None = None
        self.is_spilled = False
        self.nbytes: int = sum(each.nbytes for each in contents)
        if self.nbytes >= pager.small_bytes:
            pager.add(self)

    @staticmethod
    def on_disk(file: PartFile, nbytes: int) -> "Part":
        part = Part()
        part.held, part.file, part.is_spilled, part.nbytes = None, file, True, nbytes
        return part

    @property
    def contents(self) -> Contents:
        if self.is_spilled or self.nbytes >= pager.small_bytes:
            pager.note_used(self)
        return self.peek()

    def peek(self) -> Contents:
        """Like `contents`, but it does not count as a use, and so is for any thread."""
        if (held := self.held) is None:
            assert self.file
            held = self.held = self.file.read()
        return held

    @property
    def memory_bytes(self) -> int:
        return 0 if self.is_spilled else self.nbytes


class Pager:
    """There is one for the process, as there is one budget. Until it is given a disk, all stays in memory."""

    def __init__(self) -> None:
        self.use(IN_MEMORY, 1 << 62, lambda part: IN_MEMORY.new_file())

    def use(self, spill: Spill, budget: int, write: Callable[[Part], object]) -> None:
        """`write` gives a part a file, unless it has one, or raises NoRoomError."""
        self._spill, self.write = spill, write
        self.part_bytes = min(budget // _PARTS_IN_BUDGET, _LARGE_BYTES)
        """Containers make no part much larger than this."""
        self.small_bytes = max(min(self.part_bytes // _PARTS_IN_BUDGET, _SMALL_BYTES), 1)
        """A smaller part is not worth a file."""
        self._sizes: OrderedDict[weakref.ref[Part], int] = OrderedDict()
        self._nbytes = 0
        # A part may be freed on any thread and in the midst of anything, so the account is settled later.
        self._freed: deque[weakref.ref[Part]] = deque()

    def add(self, part: Part) -> None:
        self._sizes[weakref.ref(part, self._freed.append)] = part.nbytes
        self._nbytes += part.nbytes
        self.settle()

    def settle(self) -> None:
        while self._freed:
            self._nbytes -= self._sizes.pop(self._freed.popleft(), 0)
        self._spill.hold(self, self._nbytes)

    def note_used(self, part: Part) -> None:
        if part.is_spilled:
            self._spill.touch(part.nbytes)
        else:
            with suppress(KeyError):
                self._sizes.move_to_end(weakref.ref(part))

    def spill(self) -> None:
        self.settle()
        goal = self._nbytes - self._nbytes // _SPILLED_AT_ONCE
        with suppress(NoRoomError):
            while self._nbytes > goal:
                self._move_out(next(iter(self._sizes)))
        self.settle()

    def spill_early(self, parts: Iterable[Part]) -> None:
        """Spill these, budget or not, since they will not be needed for long."""
        with suppress(NoRoomError):
            for reference in filter(self._sizes.__contains__, map(weakref.ref, parts)):
                self._move_out(reference)
        self.settle()

    def _move_out(self, reference: weakref.ref[Part]) -> None:
        if part := reference():
            self.write(part)
            part.held, part.is_spilled = None, True
        self._nbytes -= self._sizes.pop(reference)


pager = Pager()


def as_part(restored: object) -> Part:
    """Format 1 has an array or a table where there is now a part."""
    return restored if isinstance(restored, Part) else Part(restored)


def short_length(least: int, part_count: int) -> int:
    """Return up to how many rows a container merges its parts. That doubles as they get many, so they stay few."""
    return least << min(part_count // _PARTS_OF_A_LENGTH, 16)
