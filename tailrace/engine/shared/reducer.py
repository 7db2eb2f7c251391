"""A pane spec's two calls: rows to partial aggregates, and partial aggregates to fewer."""

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.engine.halving import Culprit, by_halves
from tailrace.engine.shared.pane_store import Pieces
from tailrace.model.definitions import arrow_schema
from tailrace.model.errors import SqlError
from tailrace.model.times import Int64s, instants
from tailrace.plan.plans import GROUP, ROWS, PaneSpec
from tailrace.state.arrays import NONE, stable_order, starts_run


class Reducer:
    def __init__(self, spec: PaneSpec, database: Connection) -> None:
        self._spec = spec
        self._reducing, self._merging = database, database.another()
        self._schema = arrow_schema(spec.columns).insert(0, pa.field(GROUP, pa.int64()))

    def reduce(self, rows: pa.Table) -> tuple[pa.Table, Int64s, dict[int, SqlError]]:
        """Return the partials in order of GROUP, those groups, and the errors of the groups that have none."""
        try:
            return *self._call(self._reducing, self._spec.reduce_sql, rows), {}
        except SqlError:
            order = stable_order(groups := instants(rows[GROUP]))
            rows, groups = rows.take(order), groups[order]
        edges = np.append(np.flatnonzero(starts_run(groups)), len(groups))
        parts, errors = [(self._schema.remove(0).empty_table(), NONE)], dict[int, SqlError]()

        def reduce_groups(start: int, end: int) -> tuple[pa.Table, Int64s]:
            return self._call(self._reducing, self._spec.reduce_sql, rows[edges[start] : edges[end]])

        for result in by_halves(reduce_groups, 0, len(edges) - 1):
            if isinstance(result, Culprit):
                errors[int(groups[edges[result.item]])] = result.error
            else:
                parts.append(result)
        return pa.concat_tables(part for part, _ in parts), np.concatenate([own for _, own in parts]), errors

    def merged(self, pieces: Pieces) -> Pieces:
        is_new, size = starts_run(pieces.places), int(pieces.owners.max(initial=0)) + 1
        groups = (np.cumsum(is_new) - 1) * size + pieces.owners
        try:
            rows, groups = self._call(self._merging, self._spec.merge_sql, with_groups(pieces.rows, groups))
        except SqlError:
            # A sum overflowed. The ticks that read these pieces will meet that too, and report it.
            return pieces
        return Pieces(rows, pieces.places[is_new][groups // size], groups % size)

    def _call(self, database: Connection, sql: str, rows: pa.Table) -> tuple[pa.Table, Int64s]:
        """Sorting here is cheaper than ORDER BY."""
        result = conform(database.query_again(sql, {ROWS: rows}), self._schema)
        if ((groups := instants(result.column(0)))[1:] < groups[:-1]).any():
            order = stable_order(groups)
            result, groups = result.take(order), groups[order]
        return result.remove_column(0), groups


def with_groups(rows: pa.Table, groups: Int64s) -> pa.Table:
    return pa.table([*rows.columns, groups], names=[*rows.column_names, GROUP])
