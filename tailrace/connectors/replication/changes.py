"""The stream's messages, as the rows of each member's table. Nothing here waits or does I/O."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tailrace.connectors.replication.member import CopyAgain, Member
from tailrace.formats import pgoutput
from tailrace.formats.pgoutput import NO_MESSAGES, Attribute, Messages, Tuples
from tailrace.formats.text.headers import named_columns
from tailrace.ipc.messages import Rows
from tailrace.model.times import Int64s

_OF_ROWS = (pgoutput.INSERT, pgoutput.UPDATE, pgoutput.DELETE)

Layout = tuple[Attribute, ...]


class ChangeReader:
    """All transactions that commit before `reached` have been read, and some of the one that commits at `open`."""

    def __init__(self, start: int) -> None:
        self.reached = start
        self.open: int | None = None
        self.waiting = NO_MESSAGES
        self.ignored: set[int] = set()
        """The relations whose changes no member wanted."""
        self._layouts: dict[int, Layout] = {}
        self._counts: dict[Member, int] = {}
        """How many changes of the open transaction each has had."""

    def take(self, part_bytes: int, until: int | None = None) -> tuple[Messages, int]:
        """Return the whole transactions that wait, or else a part of a large one, and the LSN that they reach."""
        waiting, kinds = self.waiting, self.waiting.kinds
        depth = np.cumsum((kinds == pgoutput.BEGIN).astype(np.int64) - (kinds == pgoutput.COMMIT)) + bool(self.open)
        # A keepalive vouches for its LSN only between transactions.
        edges = np.flatnonzero((kinds == pgoutput.BEGIN) | (kinds == pgoutput.COMMIT) | (depth == 0))
        lsns, is_end = waiting.lsns(edges), depth[edges] == 0
        if until is not None and len(beyond := edges[lsns >= until + (kinds[edges] == pgoutput.COMMIT)]):
            count, reached = int(beyond[0]), until
        elif is_end.any():
            count, reached = int(edges[is_end][-1]) + 1, max(self.reached, int(lsns[is_end].max()))
        else:
            count, reached = len(waiting) if len(waiting.data) >= part_bytes else 0, self.reached
        taken, self.waiting = waiting.split(count)
        return taken, reached

    def read(self, messages: Messages, reached: int, members: Sequence[Member]) -> dict[Member, list[Rows]]:
        """Return the rows that each member lacks, and move its bookmark past them."""
        kinds, was_open = messages.kinds, self.open
        begins = np.flatnonzero(kinds == pgoutput.BEGIN)
        commits = np.append(was_open or 0, messages.lsns(begins))[np.cumsum(kinds == pgoutput.BEGIN)]
        if len(begins) + bool(was_open) > np.count_nonzero(kinds == pgoutput.COMMIT):
            self.open = int(commits[-1]) if len(commits) else was_open
        else:
            self.open = None
        self.reached, changes = reached, np.flatnonzero(np.isin(kinds, _OF_ROWS))
        layouts, layout_numbers = self._layouts_of(messages, changes)
        truncates = {each: messages.truncated(each) for each in np.flatnonzero(kinds == pgoutput.TRUNCATE).tolist()}
        rows, unwanted = {}, set(np.unique(messages.relations[changes]).tolist())
        for member in members:
            relations = member.mapping.shape.relations
            unwanted -= set(relations)
            own = changes[np.isin(messages.relations[changes], relations)]
            own_truncates = [each for each, oids in truncates.items() if not oids.isdisjoint(relations)]
            own = self._lacked(member, np.sort(np.append(own, np.array(own_truncates, np.int64))), commits, was_open)
            batches = []
            if len(emptying := own[kinds[own] == pgoutput.TRUNCATE]):
                shape, oids = member.mapping.shape, truncates[int(emptying[-1])]
                if shape.oid not in oids and not shape.files.keys() <= oids:
                    raise CopyAgain(member, "a partition was emptied")
                batches, own = [member.mapping.reader.truncation], own[own > emptying[-1]]
            parts = [
                _tuples(member, messages, own[layout_numbers[own] == number], layouts[number])
                for number in np.unique(layout_numbers[own]).tolist()
            ]
            if batches := batches + ([member.mapping.reader.changes(Tuples.merged(parts))] if parts else []):
                rows[member] = batches
        self.ignored |= unwanted
        return rows

    def _layouts_of(self, messages: Messages, changes: Int64s) -> tuple[list[Layout], Int64s]:
        """Return the distinct layouts, and for each message, the number of that which its rows have."""
        numbers, of_message, relations = dict[Layout, int](), np.zeros(len(messages), np.int64), messages.relations
        described = [(-1, oid) for oid in np.unique(relations[changes]).tolist() if oid in self._layouts]
        described += [(int(each), int(relations[each])) for each in np.flatnonzero(messages.kinds == pgoutput.RELATION)]
        for message, oid in described:
            if message >= 0:
                self._layouts[oid] = messages.attributes(message)
            later = changes[(relations[changes] == oid) & (changes > message)]
            of_message[later] = numbers.setdefault(self._layouts[oid], len(numbers))
        return list(numbers), of_message

    def _lacked(self, member: Member, own: Int64s, commits: Int64s, was_open: int | None) -> Int64s:
        """Leave out those of its messages that its bookmark is past, and move that."""
        bookmark, commits = member.bookmark, commits[own]
        assert bookmark and bookmark.lsn is not None
        # Each message's number within its transaction, from 1.
        earlier = self._counts.get(member, 0)
        numbers = np.arange(1, len(own) + 1) - np.searchsorted(commits, commits) + earlier * (commits == was_open)
        self._counts[member] = earlier * (self.open == was_open) + int(np.count_nonzero(commits == self.open))
        partial_lsn, done = bookmark.partial or (0, 0)
        lsn, partial = max(bookmark.lsn, self.reached), max((partial_lsn, done), (self.open or 0, self._counts[member]))
        member.bookmark = replace(bookmark, lsn=lsn, partial=partial if partial[0] >= lsn else None)
        lacked: Int64s = own[(commits >= bookmark.lsn) & ((commits != partial_lsn) | (numbers > done))]
        return lacked


def _tuples(member: Member, messages: Messages, chosen: Int64s, layout: Layout) -> Tuples:
    """The catalogs show the table as it is now. These changes were made when it may have been otherwise."""
    columns = list(member.mapping.names)
    named = named_columns([each.name for each in layout], columns)
    places = {column: place for place, column in enumerate(named) if column}
    if lacking := [column.name for column in columns if column not in places]:
        raise CopyAgain(member, f'for a time it had no column "{lacking[0]}"')
    told = {column.name for column, place in places.items() if layout[place].is_identity}
    tuples = messages.tuples(chosen, len(layout), [places[column] for column in columns])
    if count := np.count_nonzero(messages.kinds[chosen] != pgoutput.INSERT):
        mapping = member.mapping
        has_old_rows = np.count_nonzero(tuples.is_old) == count
        if not (mapping.key and told.issuperset(mapping.key) and (mapping.is_key_unique or has_old_rows)):
            raise CopyAgain(member, "for a time it had another replica identity")
    return tuples
