"""Applying batches of a feed to a table, inside a transaction that someone else begins and ends."""

from collections.abc import Sequence
from contextlib import closing
from itertools import islice

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.duck.quoting import identifier, identifiers, typed_rows
from tailrace.duck.unique_keys import is_by_value
from tailrace.formats.values.render import render_columns, render_lines
from tailrace.ipc.messages import Rows
from tailrace.kernels.unique_rows import DELETE
from tailrace.model.definitions import Column, Table, arrow_schema
from tailrace.model.errors import SqlError
from tailrace.model.feeds import CSV, MAX_RAW_CHARACTERS, MAX_REFUSALS, Refusal, Tally
from tailrace.model.times import Int64s
from tailrace.plan.views import Capture
from tailrace.runtime.capturing import Noted
from tailrace.runtime.nodes import intake
from tailrace.runtime.nodes.intake import Outcome, Screened
from tailrace.runtime.tables.judging import Faults, complete, judge, taken
from tailrace.runtime.tables.keys import keys_of, same_key, standing
from tailrace.runtime.tables.ledger import Ledger
from tailrace.runtime.tables.origins import Origin
from tailrace.runtime.tables.unchanged import with_unchanged
from tailrace.state.arrays import Mask

_DELETED, _WRITTEN, _IS_DELETE = "#deleted", "#written", "#is delete"
_FIRST_SLICE = 256


class Applier:
    """It notes its changes in `noted`, if views follow the table. `private` is a database for what may fail.

    Without `in_place`, it replaces a row by deleting and inserting it.
    """

    def __init__(
        self, table: Table, transaction: Connection, noted: Noted | None, private: Connection, in_place: bool = True
    ) -> None:
        self._in_place = in_place and not noted
        self._table = table
        self._database = transaction
        self._noted = noted
        self._private = private
        self._target = identifier(table.stored_name)
        self._names = identifiers(column.name for column in table.columns)
        self.updated: pa.Table | None = None
        """The rows that it may have updated in place."""

    def apply(self, batches: Sequence[Rows], replace: Sequence[bool], are_new: bool = False) -> list[Outcome]:
        """Return what became of each. `replace` says for each whether its rows may replace others.

        With `are_new`, keys are not looked up, and one that is taken fails the transaction.
        """
        origin = Origin(self._table, Ledger(self._table.oid, self._database))
        screened = [
            each._replace(batch=origin.without_others(each.batch)) for each in self._without_duplicates(batches)
        ]
        given = [(each.batch.rows, own) for each, own in zip(screened, replace, strict=True) if len(each.batch.rows)]
        if not given:
            return self._outcomes(screened, arrow_schema(self._table.columns).empty_table(), Faults(0))
        with closing(self._private.another(self._database.zone)) as private:
            sent = complete(given, self._table, self._database, private)
            faults = Faults(len(sent.rows))
            if sent.truncated:
                faults.supersede(sent.truncated)
                self._change(f"DELETE FROM {self._target}", -1, {})
            rows = with_unchanged(sent, faults, self._table, self._database)
            judge(rows, sent.actions, faults, self._table, private)
        kept = faults.sound if are_new else standing(rows, sent.actions, faults, self._table, self._database)
        written, are_deletes = taken(rows, kept), sent.actions[kept] == DELETE
        if self._table.key and not are_new:
            self._write(written, are_deletes)
        else:
            self._insert(taken(written, np.flatnonzero(~are_deletes)))
            self._delete_copies(taken(written, np.flatnonzero(are_deletes)), given[-1][0].column_names)
        return self._outcomes(screened, rows, faults)

    def make_empty(self, room: int) -> bool:
        """Delete all rows, or return False once it has noted more than `room` bytes of them."""
        if not self._noted:
            self._change(f"DELETE FROM {self._target}", -1, {})
            return True
        count, start = _FIRST_SLICE, self._noted.nbytes
        while (before := self._noted.nbytes) - start <= room:
            first = f"SELECT rowid FROM {self._target} LIMIT {count}"
            if self._change(f"DELETE FROM {self._target} WHERE rowid IN ({first})", -1, {}) < count:
                return True
            if self._noted.nbytes - before < room // 16:
                count *= 4
        return False

    def write_anew(self, rows: pa.Table) -> None:
        """Delete and insert rows that it has updated, which conflicts with any transaction that deletes them."""
        self._delete(rows, np.ones(len(rows), bool))
        self._insert(rows)

    def _without_duplicates(self, batches: Sequence[Rows]) -> list[Screened]:
        ledger, screened = Ledger(self._table.oid, self._database), []
        producers = ledger.producers({each.delivery.producer for each in batches if each.delivery})
        for each in intake.screened(batches, producers):
            if isinstance(each, SqlError):
                raise each
            if (delivery := each.batch.delivery) and each.duplicates < delivery.count:
                producers.note(delivery)
            screened.append(each)
        ledger.keep_producers(producers)
        return screened

    def _write(self, rows: pa.Table, are_deletes: Mask) -> None:
        """No two of the rows have the same key."""
        table, written = self._table, taken(rows, np.flatnonzero(~are_deletes))
        if len(rows):
            self._delete(rows, are_deletes)
        if not len(written):
            return
        if not self._in_place:
            self._insert(written)
            return
        # An update in place leaves no dead row behind, and DuckDB sees its conflict with a session's.
        given, self.updated = typed_rows(table.columns, _WRITTEN), written
        keyed = {name for key in keys_of(table) for name in key.columns}
        others = [identifier(column.name) for column in table.columns if column.name not in keyed]
        update = f"WHEN MATCHED THEN UPDATE SET {', '.join(f'{name} = given.{name}' for name in others)}"
        values = ", ".join(f"given.{identifier(column.name)}" for column in table.columns)
        self._database.execute(
            f"MERGE INTO {self._target} AS stored USING ({given}) AS given ON {same_key(table, keys_of(table)[0])} "
            f"{update * bool(others)} WHEN NOT MATCHED THEN INSERT VALUES ({values})",
            {_WRITTEN: written},
        )

    def _delete(self, rows: pa.Table, are_deletes: Mask) -> None:
        """Also delete the rows that cannot be updated in place: those of a followed table, and those whose keys change.

        A key by value can change too, as from 1.0 to 1.00.
        """
        table, (primary, *unique) = self._table, keys_of(self._table)
        changing = [name for key in (*[primary] * is_by_value(table, primary), *unique) for name in key.columns]
        if self._in_place and not changing:
            rows, are_deletes = taken(rows, np.flatnonzero(are_deletes)), are_deletes[are_deletes]
        if not len(rows):
            return
        columns = [column for column in table.columns if column.name in (*primary.columns, *changing)]
        causes = [
            identifier(_IS_DELETE),
            *(f"stored.{n} IS DISTINCT FROM given.{n}" for n in map(identifier, changing)),
        ]
        sql = (
            f"DELETE FROM {self._target} AS stored USING ({typed_rows(columns, _DELETED, _IS_DELETE)}) AS given "
            f"WHERE {same_key(table, primary)} AND ({' OR '.join(causes) if self._in_place else 'true'})"
        )
        keys = rows.select([column.name for column in columns]).append_column(_IS_DELETE, pa.array(are_deletes))
        self._change(sql, -1, {_DELETED: keys})

    def _delete_copies(self, rows: pa.Table, fields: list[str]) -> None:
        """For each of the rows, delete one that equals it in these fields. That is a delete where there is no key."""
        if not len(rows):
            return
        columns = [column for column in self._table.columns if column.name in fields]
        exact = ", ".join(f"{_exactly(column, 'given')} AS {identifier(column.name)}" for column in columns)
        counted = f'SELECT {exact}, count(*) AS "#copies" FROM ({typed_rows(columns, _DELETED)}) AS given GROUP BY ALL'
        numbered = f'SELECT *, row_number() OVER () AS "#number" FROM ({counted})'
        equal = " AND ".join(
            f"{_exactly(column, 'stored')} IS NOT DISTINCT FROM given.{identifier(column.name)}" for column in columns
        )
        chosen = (
            f"SELECT stored.rowid FROM {self._target} AS stored JOIN ({numbered}) AS given ON {equal} "
            'QUALIFY row_number() OVER (PARTITION BY "#number") <= "#copies"'
        )
        self._change(f"DELETE FROM {self._target} WHERE rowid IN ({chosen})", -1, {_DELETED: rows})

    def _insert(self, rows: pa.Table) -> None:
        if len(rows):
            sql = f"INSERT INTO {self._target} {typed_rows(self._table.columns, _WRITTEN)}"
            self._change(sql, 1, {_WRITTEN: rows})

    def _change(self, sql: str, sign: int, inputs: dict[str, pa.Table]) -> int:
        if not self._noted:
            return self._database.execute(sql, inputs)
        capture = Capture(self._table, f"{sql} RETURNING {self._names}", sign)
        return self._noted.run(capture, self._database, inputs, lambda _: None)

    def _outcomes(self, screened: list[Screened], rows: pa.Table, faults: Faults) -> list[Outcome]:
        starts = np.cumsum([0, *(len(each.batch.rows) for each in screened)])
        refused = np.split(faults.refused, np.searchsorted(faults.refused, starts[1:-1]))
        raws = iter(self._as_text(rows, np.concatenate([own[:MAX_REFUSALS] for own in refused])))
        outcomes = []
        for (batch, duplicates), start, own in zip(screened, starts.tolist(), refused, strict=False):
            refusals = [
                Refusal(intake.line_of(row - start, batch.lines), "malformed", *faults.cause(row), raw)
                for row, raw in zip(own[:MAX_REFUSALS].tolist(), islice(raws, min(len(own), MAX_REFUSALS)), strict=True)
            ]
            tally = Tally(len(batch.rows) - len(own), len(own) + batch.malformed, duplicate=duplicates)
            outcomes.append((tally, sorted(batch.refusals + refusals, key=lambda each: each.line or 0)))
        return outcomes

    def _as_text(self, rows: pa.Table, chosen: Int64s) -> list[str]:
        if not len(chosen):
            return []
        lines = render_lines(render_columns(rows.take(chosen), self._table.columns), CSV)
        return [line[:MAX_RAW_CHARACTERS] for line in lines.to_pylist()]


def _exactly(column: Column, alias: str) -> str:
    """Return SQL that also tells apart values which are equal but not the same: 0 and -0, or a month and 30 days."""
    value = f"{alias}.{identifier(column.name)}"
    return f"CAST({value} AS VARCHAR)" if column.type.name in ("real", "double precision", "interval") else value
