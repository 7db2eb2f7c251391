"""What a source has read of each file in its folder.

No time or name can say which files are new, since a file may arrive with any, and an old one may get others. So each
has an entry. The position holds only the latest few. The others are in pages, which are written once, ahead of the
position that names them. Of two entries with one number, the later counts.
"""

import json
from collections.abc import Collection
from enum import StrEnum
from typing import Any, NamedTuple

from tailrace.connectors.files.access import DECOMPRESSORS, Stamp
from tailrace.connectors.files.rotation import uncompressed
from tailrace.model.connectors import PAGE_TEXTS, PAGES, Position

_MOST_RECENT = 32
_PAGE_ENTRIES = 2000
KEPT_GONE = 100_000
"""So many files that are gone are remembered at least, in case they come back."""


class State(StrEnum):
    BEGUN = "begun"
    """It has rows that are not read."""
    OPEN = "open"
    """It may yet get more, or was gone before its end."""
    READ = "read"
    FAILED = "failed"


class Entry(NamedTuple):
    """The rows in a file's first `length` bytes have been given, and so have `more_rows` after those.

    Those are a Parquet file's, or came of a file's end, as a last line with no newline does. Lengths and the `digest`
    are of bytes that are not compressed.
    """

    number: int
    name: str
    stamp: Stamp
    generation: int
    length: int = 0
    digest: str = ""
    more_rows: int = 0
    state: State = State.BEGUN
    fault: int = 0
    """A checksum of what was reported of a file that failed."""


class Memory:
    def __init__(self, position: Position | None) -> None:
        self._entries: dict[int, Entry] = {}
        self._by_name: dict[str, int] = {}
        self._by_inode: dict[int, int] = {}
        self._recent: dict[int, Entry] = {}
        self.begun: dict[int, Entry] = {}
        self._pages = range(*position[PAGES]) if position else range(0)
        self._paged = 0
        """How many entries the pages have, outdated ones too."""
        self._next_number = 0
        for page in position[PAGE_TEXTS] if position else ():
            self._paged += len(entries := json.loads(page))
            for each in entries:
                self._index(_entry_of(each))
        for each in position["files"] if position else ():
            self.keep(_entry_of(each))

    def new_entry(self, name: str, stamp: Stamp, generation: int) -> Entry:
        return Entry(self._next_number, name, stamp, generation)

    def keep(self, entry: Entry) -> None:
        if self._entries.get(entry.number) != entry:
            self._index(entry)
            self._recent[entry.number] = entry

    def named(self, name: str) -> Entry | None:
        return self._entries.get(self._by_name.get(name, -1))

    def kin_of(self, name: str, stamp: Stamp, generation: int) -> list[Entry]:
        """Return the entries that may be this file's, the furthest read first. Only its bytes can tell.

        It may have been renamed, written again under its name, compressed or decompressed.
        """
        found = [self.named(uncompressed(name) + suffix) for suffix in ("", *DECOMPRESSORS)]
        if (renamed := self._entries.get(self._by_inode.get(stamp.inode, -1))) and renamed.generation == generation:
            found.append(renamed)
        return sorted(set(filter(None, found)), key=lambda each: (each.length, each.name == name), reverse=True)

    def save(self, present: Collection[str]) -> tuple[Position, dict[int, str]]:
        """Return the position's part, and the new pages that it names."""
        pages: dict[int, str] = {}
        if len(self._recent) > _MOST_RECENT:
            first, entries = self._pages.start, list(self._recent.values())
            if self._paged > min(2 * len(self._entries) + _PAGE_ENTRIES, 2 * (len(present) + KEPT_GONE)):
                self._forget_long_gone(present)
                first, entries, self._paged = self._pages.stop, list(self._entries.values()), 0
            texts = (json.dumps(entries[at : at + _PAGE_ENTRIES]) for at in range(0, len(entries), _PAGE_ENTRIES))
            pages = dict(enumerate(texts, self._pages.stop))
            self._pages = range(first, self._pages.stop + len(pages))
            self._paged, self._recent = self._paged + len(entries), {}
        # It is as it will be when read back, since the runtime compares the two.
        recent = json.loads(json.dumps(list(self._recent.values())))
        return {"files": recent, PAGES: [self._pages.start, self._pages.stop]}, pages

    def _forget_long_gone(self, present: Collection[str]) -> None:
        entries = list(self._entries.values())
        gone = [each.number for each in entries if each.name not in present or self.named(each.name) != each]
        forgotten = set(gone[:-KEPT_GONE])
        self._entries, self._by_name, self._by_inode, self.begun = {}, {}, {}, {}
        for each in entries:
            if each.number not in forgotten:
                self._index(each)

    def _index(self, entry: Entry) -> None:
        """Entries stay in the order of their last changes."""
        if old := self._entries.pop(entry.number, None):
            if self._by_name.get(old.name) == old.number:
                del self._by_name[old.name]
            if self._by_inode.get(old.stamp.inode) == old.number:
                del self._by_inode[old.stamp.inode]
            self.begun.pop(old.number, None)
            self._recent.pop(old.number, None)
        self._entries[entry.number] = entry
        self._by_name[entry.name] = self._by_inode[entry.stamp.inode] = entry.number
        self._next_number = max(self._next_number, entry.number + 1)
        if entry.state is State.BEGUN:
            self.begun[entry.number] = entry


def _entry_of(fields: list[Any]) -> Entry:
    number, name, stamp, generation, length, digest, more_rows, state, fault = fields
    return Entry(number, name, Stamp(*stamp), generation, length, digest, more_rows, State(state), fault)
