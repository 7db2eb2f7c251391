"""A multi-way symmetric hash join: each row that enters an input finds its partners in the other inputs' indexes.

It only narrows down. The query's own SQL then runs on each new row with those partners, so equal hashes of unequal
keys, and all other conditions, are settled there.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tailrace.engine.eddy import Eddy
from tailrace.engine.relational.inputs import hash_name
from tailrace.kernels import hash_tables
from tailrace.model.times import Int64s, instants
from tailrace.plan.plans import Lookup, Probe
from tailrace.state.arrays import NONE, count_up_to, distinct, inverse, is_sorted, search, stable_order
from tailrace.state.index import index_of
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import ALREADY, NEVER, Spans, Store

# Looking a key up costs about as much as listing this many of its partners.
_PAIRS_PER_SEARCH = 8


@dataclass(frozen=True)
class Matches:
    """New row i enters at `ticks[i]`. For each input, the rows to evaluate it with: sorted pairs of i and an id."""

    ticks: Int64s
    pairs: list[tuple[Int64s, Int64s]]
    probes: Int64s = field(default_factory=lambda: NONE)
    """If there are several, the number of each row's probe."""


class Prober(Stateful):
    """A hash is never negative, except for a key with a NULL, which matches nothing."""

    STATE = stored("unseen", hash_indexes="_indexes")

    def __init__(self, probes: tuple[Probe, ...], stores: list[Store], adaptive: bool) -> None:
        self._eddy, self._adaptive = Eddy[Lookup](), adaptive
        self._rows_out = 0
        self._probes = probes
        self._stores = stores
        self._indexed = sorted({(each.target, each.target_hash) for probe in probes for each in probe.lookups})
        self._indexes = [index_of(stores[target].alive) for target, _ in self._indexed]
        self.unseen = [NONE] * len(stores)
        """For each input, the rows that entered at silent ticks. They count as entering at the next real one."""

    @property
    def eddy(self) -> Eddy[Lookup]:
        return self._eddy

    @property
    def rows_out(self) -> int:
        """How many new rows have had all the partners that they need."""
        return self._rows_out

    def index_again(self) -> None:
        self._indexes = [index_of(self._stores[target].alive) for target, _ in self._indexed]
        inside = zip(self._stores, self.unseen, strict=True)
        self._remember([np.setdiff1d(store.inside(), unseen, assume_unique=True) for store, unseen in inside])

    def in_order(self, probe: Probe) -> Iterator[Lookup]:
        """Next is the lookup that has lately discarded rows most cheaply, of those whose source has been found."""
        waiting, found = list(probe.lookups), {probe.driver}
        if self._adaptive:
            waiting = sorted(self._eddy.order(waiting), key=lambda each: not each.required)
        while waiting:
            waiting.remove(lookup := next(each for each in waiting if each.source in found))
            found.add(lookup.target)
            yield lookup

    def match(self, moved: list[Spans], tick_count: int) -> Matches:
        """Find the partners of the rows that enter at these ticks, and then index those rows."""
        moved = [_with_unseen(spans, unseen) for spans, unseen in zip(moved, self.unseen, strict=True)]
        found = [self._probe(probe, moved, tick_count) for probe in self._probes]
        staying = [spans[(spans.enter != ALREADY) & (spans.leave == NEVER)] for spans in moved]
        self.unseen = [spans.ids[spans.enter >= tick_count] for spans in staying]
        self._remember([spans.ids[spans.enter < tick_count] for spans in staying])
        ticks = np.concatenate([each.ticks for each in found])
        order, self._rows_out = stable_order(ticks), self._rows_out + len(ticks)
        number = inverse(order)
        offsets = np.cumsum([0, *(len(each.ticks) for each in found)])
        pairs = []
        for index in range(len(self._stores)):
            rows = np.concatenate([number[each.pairs[index][0] + at] for each, at in zip(found, offsets, strict=False)])
            by_row = stable_order(rows)
            pairs.append((rows[by_row], np.concatenate([each.pairs[index][1] for each in found])[by_row]))
        return Matches(ticks[order], pairs, count_up_to(offsets[1:], order) if len(found) > 1 else NONE)

    def take_as_seen(self) -> None:
        """The matches of all rows so far have come out already, from an earlier run."""
        self._remember(self.unseen)
        self.unseen = [NONE] * len(self.unseen)

    def _remember(self, entered: list[Int64s]) -> None:
        for (target, column), index in zip(self._indexed, self._indexes, strict=True):
            if len(ids := entered[target]):
                hashes = self._hashes(target, column, ids)
                index.add(hashes[hashes >= 0], ids[hashes >= 0])

    def _probe(self, probe: Probe, moved: list[Spans], tick_count: int) -> Matches:
        drivers = moved[probe.driver]
        drivers = drivers[(drivers.enter != ALREADY) & (drivers.enter < tick_count)]
        pairs = [(NONE, NONE)] * len(self._stores)
        pairs[probe.driver] = (np.arange(len(drivers.ids)), drivers.ids)
        wanted = np.ones(len(drivers.ids), bool)
        for lookup in self.in_order(probe):
            (rows, ids), offered = pairs[lookup.source], int(np.count_nonzero(wanted))
            if offered < len(wanted):
                rows, ids = rows[wanted[rows]], ids[wanted[rows]]
            hashes = self._hashes(lookup.source, lookup.source_hash, ids)
            rows, hashes = rows[hashes >= 0], hashes[hashes >= 0]
            pairs[lookup.target] = self._look_up(lookup, rows, hashes, drivers.enter, moved[lookup.target])
            if lookup.required:
                matched = np.zeros(len(wanted), bool)
                matched[pairs[lookup.target][0]] = True
                wanted &= matched
            work = len(rows) * _PAIRS_PER_SEARCH + len(pairs[lookup.target][0])
            self._eddy.note(lookup, offered, int(np.count_nonzero(wanted)), work)
        if wanted.all():
            return Matches(drivers.enter, pairs)
        number = np.cumsum(wanted) - 1
        return Matches(drivers.enter[wanted], [(number[rows[wanted[rows]]], ids[wanted[rows]]) for rows, ids in pairs])

    def _look_up(
        self, lookup: Lookup, rows: Int64s, hashes: Int64s, ticks: Int64s, moved: Spans
    ) -> tuple[Int64s, Int64s]:
        """The askers are sorted, and so are the pairs."""
        if not len(rows):
            return NONE, NONE
        keys = distinct(hashes)
        key, ids = self._indexes[self._indexed.index((lookup.target, lookup.target_hash))].find(keys)
        old = Spans(ids, np.full(len(ids), ALREADY), _leaving_ticks(ids, moved[moved.enter == ALREADY]))
        new = moved[moved.enter != ALREADY]
        new = new if is_sorted(new.enter) else new[stable_order(new.enter)]
        their_hashes = np.append(keys[key], self._hashes(lookup.target, lookup.target_hash, new.ids))
        spans = old + new
        rows, partners = _probed(rows, hashes, ticks, their_hashes, spans.enter + lookup.too_new, spans.leave)
        return rows, spans.ids[partners]

    def _hashes(self, index: int, column: int, ids: Int64s) -> Int64s:
        return instants(self._stores[index].take(ids, [hash_name(column)]).column(0))


def _probed(
    askers: Int64s, asked: Int64s, ticks: Int64s, hashes: Int64s, enters: Int64s, leaves: Int64s
) -> tuple[Int64s, Int64s]:
    """If the pairs are more than was guessed, they are found a second time."""
    size, room, count = len(hashes), -1, 2 * len(askers)
    while count > room:
        room, chains = count, np.full(size + (2 << size.bit_length()), hash_tables.EMPTY)
        last_asker, pairs = np.empty((size,), np.int64), np.empty((2, room), np.int64)
        count = hash_tables.probe(askers, asked, ticks, hashes, enters, leaves, chains, last_asker, *pairs)
    return pairs[0, :count], pairs[1, :count]


def _with_unseen(moved: Spans, unseen: Int64s) -> Spans:
    if not len(unseen):
        return moved
    was_inside = moved.enter == ALREADY
    entering = Spans(unseen, np.zeros_like(unseen), _leaving_ticks(unseen, moved[was_inside]))
    return moved[was_inside & ~np.isin(moved.ids, unseen)] + entering[entering.leave > 0] + moved[~was_inside]


def _leaving_ticks(ids: Int64s, leaving: Spans) -> Int64s:
    leave = np.full(len(ids), NEVER)
    if len(leaving.ids):
        near = np.flatnonzero(ids <= leaving.ids[-1])
        at = search(leaving.ids, ids[near])
        leave[near] = np.where(leaving.ids[at] == ids[near], leaving.leave[at], NEVER)
    return leave
