"""Giving operators back what they lack for a change: buckets that they have forgotten, or the rows behind a winner.

A scratch copy of the operators runs over the rows that the buckets were made of. Its entries take the place of
theirs, and then the change is applied as usual.

    rows          lost . . . . . . [------------------------------------------->
    buckets       | sealed | sealed | forgotten | touched | forgotten | open |

A bucket is *sealed* if an operator would need rows for it that are lost. The operator then ignores changes to it. That
goes by operator, and not by view, so that it is the same for all views that share one.

A total has no buckets. If rows are lost, it keeps the winners that it has, and gains those of the other rows.
That is all it needs, unless a winner gives way to a worse row.
"""

from collections.abc import Container, Mapping
from functools import reduce
from operator import or_

import numpy as np
import pyarrow.compute as pc

from tailrace.duck.connection import Connection
from tailrace.engine.circuit.dataflow import Dataflow
from tailrace.engine.circuit.horizons import Clocks, horizon_key, key_after, keys_around, keys_at, times_in
from tailrace.engine.circuit.operator import AnyOperator, Changes
from tailrace.model.arrow import Mask
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.circuit import Horizon, Map, Read, Union, leading_to, names_read
from tailrace.runtime.views.given import Given
from tailrace.state.ranges import NO_RANGES, Ranges
from tailrace.state.row_bytes import PAST_ALL
from tailrace.state.row_trace import KeyRange
from tailrace.state.strings import Run

_MOST_READS = 256
_ALL_TIMES = Ranges.of([-FOREVER], [FOREVER])


class Recall:
    """For one delta of each source, of which the rows at `times` may be behind."""

    def __init__(
        self, dataflow: Dataflow, given: Mapping[int, Given], times: Mapping[int, Int64s], database: Connection
    ) -> None:
        self.missed: dict[int, Mask] = {source: np.zeros(len(own), bool) for source, own in times.items()}
        """For each source, which of its `times` are in a sealed bucket."""
        self._dataflow, self._given, self._times, self._database = dataflow, given, times, database
        self._wanted: dict[int, list[KeyRange]] = {}
        self._totals: set[int] = set()
        """The steps that keep their winners, since some of their rows are lost."""

    def examine(self, clocks: Clocks, floors: Clocks, removing: set[int], done: Container[object]) -> None:
        """Find what each operator lacks. Those that are `done` have had this delta from another view."""
        dataflow, needy = self._dataflow, self._dataflow.unready_for_removals(removing)
        for number, (step, operator) in enumerate(zip(dataflow.steps, dataflow.operators, strict=True)):
            horizon = step.horizon if operator.keyed_traces() else None
            # An index's horizon has the sources of the other side too, whose rows look into it.
            if number not in needy and not (horizon and self._times.keys() & horizon.sources):
                continue
            sealed = self._key_above_lost(number, horizon)
            if sealed and self._is_total(number):
                self._totals.add(number)
                sealed = b""
            if sealed and horizon and number not in needy:
                passed = floors if number in dataflow.left_to_chance else clocks
                sealed = min(sealed, horizon_key(horizon, passed, self._database))
            if sealed:
                self._note_missed(number, horizon, sealed)
            if operator not in done:
                operator.sealed = sealed
                touched = [(max(low, sealed), high) for low, high in self._touched(horizon) if high > sealed]
                forgotten = operator.forgetter.touch(touched) if horizon else []
                if wanted := touched if number in needy else forgotten:
                    self._wanted[number] = wanted

    def restore(self, constants: Mapping[int, Changes], changes: Mapping[int, Changes]) -> None:
        """`constants` are the rows of the sources that never change, and `changes` those that are to be applied."""
        if self._wanted:
            self._read_back(constants, changes)
        for number in self._totals:
            if self._dataflow.operators[number].may_lack_winner:
                self._note_missed(number, None, PAST_ALL)

    def _read_back(self, constants: Mapping[int, Changes], changes: Mapping[int, Changes]) -> None:
        scratch, copies = self._dataflow.scratch_for(self._wanted)
        times = {source: own for source in self._given if (own := self._times_to_read(source))}
        scratch.apply(constants)
        for source, own in times.items():
            for rows in self._given[source].rows(own, names_read(scratch.steps, source)):
                scratch.apply({source: rows})
        # The rows that are about to leave must push out no others, which will then be the winners.
        for operator in scratch.operators:
            operator.keeps_winners_only = False
        scratch.apply({source: last for source in times if (last := self._given[source].undoing())})
        for number in self._wanted.keys() - self._totals:
            keys = self._wanted[number]
            pairs = zip(self._dataflow.operators[number].keyed_traces(), copies[number].keyed_traces(), strict=True)
            for trace, copy in pairs:
                trace.add(copy.within(keys) + -trace.within(keys))
        if totals := self._wanted.keys() & self._totals:
            # The copies try the change, to tell what it does to the winners.
            for number in totals:
                _pool_winners(self._dataflow.operators[number], copies[number])
                copies[number].winner_falls = []
            scratch.apply({source: changes[source] for source in times if source in changes})
            for number in totals:
                self._dataflow.operators[number].may_lack_winner = any(copies[number].winner_falls or ())

    def _is_total(self, number: int) -> bool:
        """Does it keep the winners among archives' rows of all times, each of which reaches it by itself?"""
        dataflow = self._dataflow
        if dataflow.steps[number].horizon or number in dataflow.left_to_chance:
            return False
        *earlier, _ = leading_to(dataflow.steps, [number])[0]
        is_row_wise = all(isinstance(step.operation, Read | Map | Union) for step in earlier)
        streams = (self._given[each] for each in dataflow.sources_of[number] & self._given.keys())
        can_read_back = all(each.lost_until != FOREVER for each in streams)
        return dataflow.operators[number].keeps_winners_only and is_row_wise and can_read_back

    def _key_above_lost(self, number: int, horizon: Horizon | None) -> bytes:
        if number in self._dataflow.left_to_chance:
            return PAST_ALL
        lost = {source: time for source, each in self._given.items() if (time := each.lost_until) is not None}
        if horizon is None:
            return b"" if self._dataflow.sources_of[number].isdisjoint(lost) else PAST_ALL
        keys = (key_after(each, lost[each.source], self._database) for each in horizon.buckets if each.source in lost)
        return max(keys, default=b"")

    def _touched(self, horizon: Horizon | None) -> list[KeyRange]:
        if horizon is None:
            return [(b"", PAST_ALL)]
        buckets = (each for each in horizon.buckets if each.source in self._times)
        return [keys for each in buckets for keys in keys_around(each, self._times[each.source], self._database)]

    def _note_missed(self, number: int, horizon: Horizon | None, sealed: bytes) -> None:
        for source in self._dataflow.sources_of[number].intersection(self._times):
            if horizon is None:
                self.missed[source][:] = True
            for bucket in (each for each in (horizon.buckets if horizon else ()) if each.source == source):
                self.missed[source] |= np.asarray(pc.less(keys_at(bucket, self._times[source], self._database), sealed))

    def _times_to_read(self, source: int) -> Ranges:
        parts = []
        for number, keys in self._wanted.items():
            if source not in self._dataflow.sources_of[number]:
                continue
            if horizon := self._dataflow.steps[number].horizon:
                buckets = (each for each in horizon.buckets if each.source == source)
                parts += [times_in(each, keys, self._given[source].span, self._database) for each in buckets]
            else:
                return _ALL_TIMES
        times = reduce(or_, parts, NO_RANGES)
        if len(times) <= _MOST_READS:
            return times
        gaps = np.sort(times.lows[1:] - times.highs[:-1])
        return Ranges.of(times.lows, times.highs, step=int(gaps[-_MOST_READS]))


def _pool_winners(operator: AnyOperator, copy: AnyOperator) -> None:
    """Give each the entries that only the other has."""
    for own, recalled in zip(operator.winner_traces(), copy.winner_traces(), strict=True):
        difference = recalled.whole() + -own.whole()
        own.add(Run.of_sorted(difference.entries, np.maximum(difference.counts, 0)))
        recalled.add(Run.of_sorted(difference.entries, np.maximum(-difference.counts, 0)))
