"""A circuit under rows from behind the clock and under revisions: how far it may forget, and what it must recall."""

from collections.abc import Container, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.circuit.dataflow import Dataflow
from tailrace.engine.circuit.horizons import as_instants
from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import CQSEQ, Relation
from tailrace.model.times import EARLIEST, Int64s, instants
from tailrace.plan.circuit import Map, names_read
from tailrace.plan.views import VALUE, Builtin, ViewPlan
from tailrace.runtime.nodes.sources import Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.views.given import Given, GivenByStream, GivenByView, Later, Rising, at_one_tick
from tailrace.runtime.views.inputs import Input, Standing
from tailrace.runtime.views.recalling import Recall
from tailrace.state.delta import Delta


class Missed(NamedTuple):
    """`cqseqs` are as `note_missed` takes them."""

    source: Source | None
    """None for a view, whose changes have no senders."""
    rows: int
    cqseqs: Int64s | None


class Behind:
    def __init__(
        self,
        plan: ViewPlan,
        streams: Mapping[int, StreamNode],
        views: Mapping[int, tuple[Rising, int]],
        database: Connection,
        progress: Progress,
    ) -> None:
        self.since: dict[str, int] = progress.get("since", {})
        """For each stream, the number of its last row that the circuit has not had."""
        self._plan, self._streams, self._views, self._database = plan, streams, views, database
        self._clocks, self._floors = (
            {int(n): time for n, time in each.items()} for each in progress.get("passed", ({}, {}))
        )
        """The greatest that the circuit has forgotten by. The stored state is whole only above their horizons."""
        horizons = (step.horizon for step in plan.circuit if step.horizon and not isinstance(step.operation, Map))
        self._bucketed = {source for horizon in horizons for source in horizon.sources}

    def progress(self) -> Progress:
        return {"since": self.since, "passed": [dict(self._clocks), dict(self._floors)]}

    def needs_rows_from(self, stream: StreamNode, floors: Mapping[int, int]) -> int | None:
        """A stream can say which rows a revision withdraws only if it has kept them. Queued input has `floors`."""
        numbers = [number for number, each in self._streams.items() if each is stream]
        if stream.is_revised or (stream.lasts and self._bucketed.intersection(numbers)):
            return min([stream.floor, *(floors[number] for number in numbers if number in floors)])
        return None

    def columns_needed(self, number: int) -> list[str]:
        """Return the columns of a source that queued input must keep."""
        own = [self._time_column(number)] if number in self._streams or number in self._views else []
        return list(
            dict.fromkeys([*names_read(self._plan.circuit, number), *own, *[CQSEQ.name] * (number in self._streams)])
        )

    def follow_clocks(self, standing: Standing) -> None:
        """A stream with no archive or log has its buckets kept for as long as a row can come for them."""
        for number in self._bucketed:
            clock = standing.clocks[number]
            if stream := self._streams.get(number):
                floor = (
                    None
                    if clock is None or standing.floors[number] <= EARLIEST
                    else min(standing.floors[number], clock)
                )
                _move(self._floors, number, floor)
                clock = clock if stream.lasts else floor
            _move(self._clocks, number, clock)

    def forget(self, dataflow: Dataflow, at_once: bool = False) -> None:
        dataflow.forget(self._clocks, self._floors, at_once)

    def revisions(self) -> dict[int, Changes]:
        """Return this round's, without the removals of rows that the circuit never had."""
        found = {}
        for number, stream in self._streams.items():
            if revision := stream.latest and stream.latest.revision:
                removed, added = self._had(number, revision.removed), self._had(number, revision.added)
                rows = pa.concat_tables([removed, added.select(removed.column_names).cast(removed.schema)])
                signs = np.repeat([-1, 1], [len(removed), len(added)])
                found[number] = Delta(rows, np.zeros_like(signs), signs)
        return {number: each for number, each in found.items() if len(each)}

    def lost(self) -> list[Missed]:
        """Return what this round's revisions could not say."""
        revisions = ((each, each.latest.revision) for each in self._streams.values() if each.latest)
        return [Missed(stream, len(each.lost), None) for stream, each in revisions if each and len(each.lost)]

    def prepare_for_news(self, dataflow: Dataflow, given: Input, later: Later, done: Container[object]) -> list[Missed]:
        news, old = given.news, {}
        for number, clock in self._clocks.items():
            if number in news and (is_old := self._times(number, news[number]) < clock).any():
                old[number] = news[number][np.flatnonzero(is_old)]
        missed = self._prepare(dataflow, old, self._given(given, later, has_news=False), done) if old else {}
        return [
            Missed(stream, len(rows), instants(rows[CQSEQ.name]) if stream else None)
            for stream, rows in ((self._streams.get(number), rows) for number, rows in missed.items())
        ]

    def prepare_for_revisions(
        self, dataflow: Dataflow, given: Input, later: Later, done: Container[object]
    ) -> list[Missed]:
        missed = self._prepare(dataflow, given.revisions, self._given(given, later, has_news=True), done)
        return [Missed(self._streams[n], len(rows[CQSEQ.name].unique()), None) for n, rows in missed.items()]

    def _given(self, given: Input, later: Later, has_news: bool) -> dict[int, Given]:
        def unapplied(number: int) -> Iterator[Changes]:
            return (
                each.news[number] for each in chain([] if has_news else [given], later(False)) if number in each.news
            )

        views = {n: GivenByView(*each, self._time_column(n), partial(unapplied, n)) for n, each in self._views.items()}
        streams = {
            n: GivenByStream(each, n, self.since[str(n)], given, later, has_news) for n, each in self._streams.items()
        }
        return {**views, **streams}

    def _prepare(
        self, dataflow: Dataflow, changes: Mapping[int, Changes], given: Mapping[int, Given], done: Container[object]
    ) -> dict[int, pa.Table]:
        """Return the rows that an operator will ignore."""
        recall = Recall(dataflow, given, {n: self._times(n, each) for n, each in changes.items()}, self._database)
        recall.examine(self._clocks, self._floors, removing(changes), done)
        recall.restore(constants(self._plan), changes)
        return {n: changes[n].rows.filter(pa.array(which)) for n, which in recall.missed.items() if which.any()}

    def _times(self, number: int, changes: Changes) -> Int64s:
        return as_instants(changes.rows[self._time_column(number)])

    def _time_column(self, number: int) -> str:
        if number in self._streams:
            return self._streams[number].stream.time_column
        view = self._plan.sources[number]
        assert isinstance(view, Relation)
        return view.columns[self._views[number][1]].name

    def _had(self, number: int, rows: pa.Table) -> pa.Table:
        return rows.filter(pa.array(instants(rows[CQSEQ.name]) > self.since[str(number)]))


def removing(changes: Mapping[int, Changes]) -> set[int]:
    return {number for number, each in changes.items() if (each.signs < 0).any()}


def constants(plan: ViewPlan) -> dict[int, Changes]:
    """Return the rows of the sources that never change."""
    return {n: at_one_tick(pa.table({VALUE: [True]})) for n, each in enumerate(plan.sources) if each is Builtin.ONE_ROW}


def _move(clocks: dict[int, int], number: int, time: int | None) -> None:
    if time is not None:
        clocks[number] = max(time, clocks.get(number, time))
