"""What a new view gets before it is live: its sources' rows, a slice at a time."""

from collections.abc import Generator, Mapping

import numpy as np

from tailrace.catalog.stored import has_rows
from tailrace.duck.connection import conform
from tailrace.duck.quoting import identifier, identifiers
from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import CQSEQ, Relation, Stream, arrow_schema
from tailrace.plan.circuit import names_read
from tailrace.plan.views import ViewPlan
from tailrace.runtime.storage.database import Storage, begin_snapshot
from tailrace.state.delta import Delta

_SLICE_ROWS = 1 << 18


class Filling:
    """All that its sources have had must be committed when it is made. It reads them as they are then."""

    def __init__(self, plan: ViewPlan, storage: Storage, first: Mapping[int, Changes]) -> None:
        self._plan = plan
        self._database = storage.connect()
        begin_snapshot(self._database)
        self._stored = self._stored_rows()
        self.in_hand: Mapping[int, Changes] | None = first
        """The next slice, by source, or None once there are no more."""

    def move_on(self) -> bool:
        """Return whether there is another slice."""
        self.in_hand = next(self._stored, None)
        return self.in_hand is not None

    def close(self) -> None:
        self._stored.close()
        self._database.close()

    def _stored_rows(self) -> Generator[Mapping[int, Changes]]:
        """Small sources go first, so that each row of a large one meets its partners once."""
        stored = {n: each for n, each in enumerate(self._plan.sources) if isinstance(each, Relation) and has_rows(each)}
        for number in sorted(stored, key=lambda number: self._count(stored[number])):
            relation, names = stored[number], self._names(number)
            known = {column.name: column for column in (CQSEQ, *relation.columns)}
            released = f" WHERE {CQSEQ.name} IS NOT NULL" if isinstance(relation, Stream) else ""
            sql = f"SELECT {identifiers(names)} FROM {identifier(relation.stored_name)}{released}"
            for rows in self._database.batches(sql, rows=_SLICE_ROWS) if names else ():
                yield {
                    number: Delta(conform(rows, arrow_schema(map(known.__getitem__, names))), np.zeros(len(rows), int))
                }
        self._database.roll_back()

    def _names(self, number: int) -> list[str]:
        return names_read(self._plan.circuit, number)

    def _count(self, relation: Relation) -> int:
        return int(self._database.query(f"SELECT count(*) FROM {identifier(relation.stored_name)}")[0][0].as_py())
