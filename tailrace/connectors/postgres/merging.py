"""Applying changes by key: they are copied into a temporary table, and the far table is brought in line with that.

A row that stays is updated and not deleted, so foreign keys and the far table's other columns keep working.
"""

import uuid
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from psycopg.sql import SQL, Composable, Identifier

from tailrace.connectors.keyed import key_places, last_of_each_key
from tailrace.connectors.payloads import as_lines
from tailrace.connectors.postgres.session import Session, Statement
from tailrace.model.connectors import Job

# A pooler may give each transaction another backend.
_CREATE = SQL("""
    CREATE TEMP TABLE IF NOT EXISTS {changes} ON COMMIT DELETE ROWS
    AS SELECT 0 AS "#diff", {columns} FROM {table} WITH NO DATA
""")
_COPY = SQL("COPY {changes} FROM STDIN (FORMAT csv)")
_DELETE = SQL('DELETE FROM {table} AS far USING {changes} AS new WHERE new."#diff" < 0 AND {own} AND {same}')
_UPDATE = SQL('UPDATE {table} AS far SET {values} FROM {changes} AS new WHERE new."#diff" > 0 AND {own} AND {same}')
_INSERT = SQL("""
    INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {changes} AS new
    WHERE new."#diff" > 0 AND {own} AND NOT EXISTS (SELECT FROM {table} AS far WHERE {same})
""")


class Merger:
    """`names` are the far table's for the job's columns after cqdiff."""

    def __init__(self, job: Job, table: str, names: list[str]) -> None:
        self._job, self._places = job, key_places(job)
        self._key = [Identifier(names[place - 1]) for place in self._places]
        self._others = [Identifier(name) for place, name in enumerate(names, 1) if place not in self._places]
        self._parts: dict[str, Composable] = {
            "table": SQL(table),
            "changes": Identifier("pg_temp", f"tailrace_{uuid.uuid4().hex}"),
            "columns": SQL(", ").join(map(Identifier, names)),
            "values": SQL(", ").join(SQL("{0} = new.{0}").format(name) for name in self._others),
        }

    async def write(self, session: Session, rows: pa.Table) -> None:
        """The session must be in a transaction."""
        rows = self._without_removed_values(rows.take(last_of_each_key(self._job, rows)))
        await session.execute(_CREATE.format(**self._parts))
        await session.copy_in(_COPY.format(**self._parts), as_lines(self._job, rows))
        for statement in self._statements(rows):
            await session.execute(statement)

    def _without_removed_values(self, rows: pa.Table) -> pa.Table:
        """A row must go by its key alone, even if the far table has refused its other values."""
        added = pa.array(np.arange(len(rows)), mask=rows[0].to_numpy() < 0)
        columns = [each if n in (0, *self._places) else each.take(added) for n, each in enumerate(rows.columns)]
        return pa.table(columns, rows.column_names)

    def _statements(self, rows: pa.Table) -> Iterator[Statement]:
        """IS NOT DISTINCT FROM can use no index or hash, so each pattern of NULLs in the key has its own statements."""
        signs = rows[0].to_numpy()
        nulls = np.zeros((len(rows), len(self._places)), bool)
        for number, place in enumerate(self._places):
            nulls[:, number] = rows[place].is_null().to_numpy()
        for template, which in (
            (_DELETE, signs < 0),
            (_UPDATE, (signs > 0) & bool(self._others)),
            (_INSERT, signs > 0),
        ):
            for pattern in np.unique(nulls[which], axis=0):
                own, same = list[Composable]([SQL("true")]), list[Composable]([SQL("true")])
                for name, is_null in zip(self._key, pattern, strict=True):
                    own.append(SQL("new.{} IS NULL" if is_null else "new.{} IS NOT NULL").format(name))
                    same.append(SQL("far.{0} IS NULL" if is_null else "far.{0} = new.{0}").format(name))
                yield template.format(**self._parts, own=SQL(" AND ").join(own), same=SQL(" AND ").join(same))
