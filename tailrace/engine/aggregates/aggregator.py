"""Each group's partial aggregates, kept up to date as rows enter and leave a window.

A group's rows must leave in the order that they entered. For one beat, a group is then a sequence

    [rows that leave] [all that stay, as one] [rows that enter]

and its value at any tick is a range of that. The rows that stay come from two stacks: the old ones (`front`) have
the aggregate of every suffix ready, and the newer ones (`back`) are one running aggregate. When a beat reaches past
the front, all rows become the front. That costs a pass over the window, once for each window's worth of rows.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.engine.aggregates.folds import PICKS, Count, Values, monoid_for
from tailrace.kernels.ordering import sweep_groups
from tailrace.model.arrow import in_one_piece, numbers_of
from tailrace.model.times import Int64s
from tailrace.plan.partials import RANK, Grouping
from tailrace.plan.plans import KEY
from tailrace.state.arrays import NONE, distinct, ends_run, grown, stable_order, starts_run
from tailrace.state.keys import KeyCodes
from tailrace.state.parts import Part, as_part
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import ALREADY, NEVER, NO_SPANS, Spans, Store

FAULTY = "#faulty"
"""For a row: not NULL if it could not be measured. For a group: how many such rows it has."""


@dataclass(frozen=True)
class Regrouped:
    """`spans` and `gone` are of `Aggregator.versions`. The row `entered[i]` made the version `made[i]`."""

    spans: Spans
    gone: Int64s
    entered: Int64s
    made: Int64s


class Aggregator(Stateful):
    """`rows` holds the measured rows. If none ever leaves the window, they are needed only as they enter."""

    STATE = stored("codes", "versions", "current", "sizes", "back", "front", "front_at")

    def __init__(self, grouping: Grouping, rows: Store, no_rows: pa.Table) -> None:
        self._grouping = grouping
        self._rows = rows
        self._ranks = [RANK] if grouping.picks_by else []
        self._monoids = [Count(), *(monoid_for(fold, each.type, bool(self._ranks)) for each, fold in grouping.partials)]
        self._keys = [KEY, *(key.name for key in grouping.keys)]
        self._arguments = [FAULTY, *(column.name for column, _ in grouping.partials)]
        self.codes = KeyCodes()
        self.versions = Store()
        """A row for each state that a group has had: KEY, the keys, FAULTY and the partials."""
        self.current = NONE
        self.sizes = NONE
        self.back = [monoid.identity[:, :0] for monoid in self._monoids]
        self.front = [Part(monoid.identity) for monoid in self._monoids]
        self.front_at = np.empty((2, 0), np.int64)
        """For each group, its first row in `front` that is still inside, and the end of its rows there."""
        # With no GROUP BY, the one group is there before any row.
        count = int(self._grouping.has_empty_group)
        blank = pa.table([pa.nulls(count, field.type) for field in no_rows.schema], schema=no_rows.schema)
        keys = pa.chunked_array([pa.array([b""] * count, pa.binary())])
        self._room_for(self.codes.encode(keys))
        values = [monoid.identity[:, :count] for monoid in self._monoids]
        ids = self.versions.add(self._version_rows(blank.set_column(0, KEY, keys), values, NONE))
        self.versions.settle(Spans(ids, ids, ids + NEVER), NONE)
        self.current[:count] = ids

    def derive(self) -> None:
        self.front = list(map(as_part, self.front))

    def regroup(self, moved: Spans, tick_count: int) -> Regrouped:
        """`moved` is in order of id, and has only rows that enter or leave."""
        rows = self._rows.take(moved.ids)
        if rows[KEY].null_count:
            counted = rows[KEY].is_valid()
            rows, moved = rows.filter(counted), moved[counted.to_numpy()]
        if not rows.num_rows:
            return Regrouped(NO_SPANS, NONE, NONE, NONE)
        codes = self.codes.encode(rows[KEY])
        self._room_for(codes)
        leaving, touched = int(np.count_nonzero(moved.enter == ALREADY)), distinct(codes)
        stay = self._staying(touched, codes[:leaving], moved.ids[:leaving])

        # The sequence, sorted by group.
        def spliced(of_rows: Values, of_groups: Values) -> Values:
            return np.concatenate((of_rows[..., :leaving], of_groups, of_rows[..., leaving:]), axis=-1)

        order = stable_order(spliced(codes, touched))
        enters = spliced(moved.enter, np.full(len(touched), ALREADY))[order]
        leaves = spliced(moved.leave, np.full(len(touched), NEVER))[order]
        middle = np.flatnonzero((enters == ALREADY) & (leaves == NEVER))
        # An event is a tick at which a group changes. It is of the nth of those touched.
        events = np.empty((5, 2 * len(codes)), np.int64)
        nth, tick, first, after, gained = events[:, : sweep_groups(enters, leaves, middle, NEVER, *events)]
        heads, lasts = np.flatnonzero(starts_run(nth)), np.flatnonzero(ends_run(nth))
        sizes = self.sizes[touched][nth] + gained

        # After each event's range comes, for each group, that of the rows that enter and stay.
        # With no front, and nothing leaving, the back is simply the group's last value.
        only_back = moved.leave.min() == NEVER and self.front[0].nbytes == self._monoids[0].identity.nbytes
        firsts = first if only_back else np.append(first, np.maximum(first[lasts], middle + 1))
        afters = after if only_back else np.append(after, after[lasts])
        values = []
        for index, monoid in enumerate(self._monoids):
            if not index and not (rows[FAULTY].null_count < len(rows) or stay[0].any()):
                values.append(np.zeros((1, len(nth)), np.int64))
                continue
            sequence = spliced(self._lift(index, rows, moved.ids), stay[index]).take(order, axis=1)
            ranges = monoid.ranges(sequence, firsts, afters)
            values.append(ranges[:, : len(nth)])
            back = self.back[index]
            if only_back:
                back[:, touched] = ranges.take(lasts, axis=1)
            else:
                back[:, touched] = monoid.combine(back.take(touched, axis=1), ranges[:, len(nth) :])

        exists = (sizes > 0) | self._grouping.has_empty_group
        # Any of a group's rows has its keys: its last, or if that is the stand-in, the one before.
        sample = order[after[lasts] - 1 - (after[lasts] - 1 == middle)]
        sample -= len(touched) * (sample >= leaving)
        keys = rows.select(self._keys).take(sample[nth[exists]])
        ids = np.full(len(nth), -1)
        old = self.current[touched]
        if not exists.all():
            values = [each.compress(exists, axis=1) for each in values]
        ids[exists] = self.versions.add(self._version_rows(keys, values, old[nth[exists]]))
        self.current[touched], self.sizes[touched] = ids[lasts], sizes[lasts]
        self.codes.release(touched[ids[lasts] < 0])

        by_id = np.flatnonzero(old >= 0)
        by_id = by_id[stable_order(old[by_id])]
        replaced = Spans(old[by_id], np.full(len(by_id), ALREADY), tick[heads[by_id]])
        made = Spans(ids, tick, np.append(tick[1:], NEVER))
        made.leave[lasts] = NEVER
        spans = replaced + made[exists]
        before = np.append(0, after[:-1])
        before[heads] = middle + 1
        entered = moved.ids[order[enters != ALREADY] - len(touched)]
        return Regrouped(spans, spans.ids[spans.leave != NEVER], entered, np.repeat(ids, after - before))

    def _room_for(self, codes: Int64s) -> None:
        size = int(codes.max(initial=-1)) + 1
        self.current, self.sizes = grown(self.current, size, -1), grown(self.sizes, size, 0)
        self.front_at = grown(self.front_at, size, 0)
        self.back = [grown(back, size, monoid.identity) for back, monoid in zip(self.back, self._monoids, strict=True)]

    def _staying(self, touched: Int64s, leaving_codes: Int64s, leaving_ids: Int64s) -> list[Values]:
        np.add.at(self.front_at[0], leaving_codes, 1)
        if (self.front_at[0, touched] > self.front_at[1, touched]).any():
            self._flip(np.setdiff1d(self._rows.inside(), leaving_ids, assume_unique=True))
        at, end = self.front_at[:, touched]
        at = np.where(at < end, at, -1)
        stacks = zip(self._monoids, (each.contents[0] for each in self.front), self.back, strict=True)
        return [monoid.combine(front.take(at, axis=1), back.take(touched, axis=1)) for monoid, front, back in stacks]

    def _flip(self, ids: Int64s) -> None:
        rows = self._rows.take(ids, [KEY, *self._arguments, *self._ranks])
        counted = rows[KEY].is_valid()
        rows, ids = rows.filter(counted), ids[counted.to_numpy()]
        codes = self.codes.encode(rows[KEY])
        order, counts = stable_order(codes), np.bincount(codes, minlength=self.front_at.shape[1])
        ends = np.cumsum(counts)
        self.front_at = np.array([ends - counts, ends])
        for index, monoid in enumerate(self._monoids):
            suffixes = monoid.suffixes(self._lift(index, rows, ids).take(order, axis=1), ends[codes[order]])
            self.front[index] = Part(np.hstack((suffixes, monoid.identity)))
            self.back[index][:] = monoid.identity

    def _lift(self, index: int, rows: pa.Table, ids: Int64s) -> Values:
        is_pick = index and self._grouping.partials[index - 1][1] in PICKS
        if is_pick and self._ranks:
            return np.array([numbers_of(in_one_piece(rows[RANK])), ids])
        return self._monoids[index].lift(pa.array(ids) if is_pick else rows[self._arguments[index]].combine_chunks())

    def _version_rows(self, keys: pa.Table, values: list[Values], previous: Int64s) -> pa.Table:
        """`previous` is each group's version before this beat."""
        rows = keys.select(self._keys).append_column(FAULTY, self._monoids[0].lower(values[0]))
        for index, (column, fold) in enumerate(self._grouping.partials, 1):
            partial = self._monoids[index].lower(values[index])
            if fold in PICKS:
                partial = self._picked(column.name, partial, previous) if len(previous) else pa.nulls(len(partial))
            rows = rows.append_column(column.name, partial.cast(column.type.arrow))
        return rows

    def _picked(self, name: str, row_ids: pa.Array, previous: Int64s) -> pa.Array:
        """A row that is no longer stored was picked before, so its value is in the group's previous version."""
        ids = pc.fill_null(row_ids, -1).to_numpy()
        stored = self._rows.alive(ids)
        earlier = ~stored & (ids >= 0)
        parts = [self._rows.take(ids[stored], [name])[name], self.versions.take(previous[earlier], [name])[name]]
        places = np.where(stored, np.cumsum(stored) - 1, np.count_nonzero(stored) + np.cumsum(earlier) - 1)
        return pa.concat_arrays([part.combine_chunks() for part in parts]).take(pa.array(places, mask=ids < 0))
