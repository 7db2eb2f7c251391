"""Deciding which of the rows that are offered to a stream it accepts, and keeping count of the rest."""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.engine.streams.clock import StreamClock
from tailrace.engine.streams.producers import Producers
from tailrace.ipc.messages import Rows
from tailrace.model.definitions import WEIGHT, Overload, Stream
from tailrace.model.feeds import REPORTED_REFUSALS, Refusal, Tally
from tailrace.model.times import Int64s
from tailrace.runtime.nodes import intake
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.storage.database import PRODUCERS, one_of


@dataclass
class Counters:
    rejected: int = 0
    late: int = 0
    duplicate: int = 0
    shed: int = 0
    waiting: int = 0


class Admission:
    """Duplicates are dropped first. Then rows are completed, and the clock judges them."""

    def __init__(self, node: str | None, clock: StreamClock, counters: Counters, services: Services) -> None:
        self.counters = counters
        self.producers = Producers()
        self._node = node or ""
        self._clock = clock
        self._services = services

    def take(self, stream: Stream, batch: Rows, now: int) -> tuple[Tally, list[Refusal]]:
        duplicates = 0
        if delivery := batch.delivery:
            is_new = self.producers.unseen(delivery)
            if duplicates := int(np.count_nonzero(~is_new)):
                batch = intake.only_new(batch, delivery, is_new)
        tally, refusals = self.accept(stream, batch.rows, batch.lines, now)
        if delivery and duplicates < delivery.count:
            self.producers.note(delivery)
        self._count(stream, earlier := Tally(rejected=batch.malformed, duplicate=duplicates), batch.refusals)
        return tally + earlier, sorted(batch.refusals + refusals, key=lambda each: each.line or 0)[:REPORTED_REFUSALS]

    def accept(
        self, stream: Stream, rows: pa.Table, lines: Int64s | int | None, now: int
    ) -> tuple[Tally, list[Refusal]]:
        services, state, offered = self._services, self._clock.state, rows.num_rows
        if stream.system_time:
            now = max(time for time in (now, state.clock, state.newest) if time is not None)
        rows = intake.complete(rows, stream, now, services.private)
        rows, lines, refusals = intake.generate(rows, stream, lines, services.private)
        if stream.overload is Overload.SUMMARIZE:
            rows = rows.append_column(WEIGHT.name, pa.array(np.ones(rows.num_rows, np.int32)))
        verdict = self._clock.accept(rows, now)
        if (table := stream.late_into) and len(verdict.late) + len(verdict.future):
            kept = rows.select(table.column_names).take(np.sort(np.concatenate((verdict.late, verdict.future))))
            services.writer.append(table.stored_name, kept)
        tally = intake.tally(rows, stream, verdict) + Tally(rejected=offered - rows.num_rows)
        refusals += intake.refusals(rows, stream, verdict, lines)
        self._count(stream, tally, refusals)
        return tally, refusals

    def restore_producers(self, delivered: dict[str, list[list[int]]]) -> None:
        self.producers = Producers({name: [(first, after) for first, after in own] for name, own in delivered.items()})

    def load_producers(self) -> None:
        rows = self._services.storage.producers(self._node).to_pylist()
        self.restore_producers({row["producer"]: json.loads(row["delivered"]) for row in rows})

    def store_producers(self) -> None:
        """Store those whose numbers have changed."""
        names, delivered, writer = self.producers.changed, self.producers.delivered, self._services.writer
        writer.delete(PRODUCERS, f"{one_of('node', [self._node])} AND {one_of('producer', names)}")
        rows = [
            {"node": self._node, "producer": name, "delivered": json.dumps(delivered[name])}
            for name in names
            if name in delivered
        ]
        writer.append(PRODUCERS, pa.Table.from_pylist(rows))

    def erase_producers(self) -> None:
        if self._node and self.producers.delivered:
            self._services.writer.delete(PRODUCERS, one_of("node", [self._node]))

    def _count(self, stream: Stream, tally: Tally, refusals: list[Refusal]) -> None:
        self.counters.rejected += tally.rejected
        self.counters.late += tally.late
        self.counters.duplicate += tally.duplicate
        self._services.journal.refused(str(stream.name), refusals)
