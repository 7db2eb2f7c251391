"""What a table's producers have delivered, where its sources stand, and what later change events need of earlier ones.

Each entry is read and written by the transaction that writes the rows, and is kept nowhere else. So it is rolled back
with them, and conflicts with a TRUNCATE that deletes it.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tailrace.catalog.stored import FEEDS_TABLE
from tailrace.duck.connection import Connection
from tailrace.engine.streams.producers import MAX_PRODUCERS, Producers
from tailrace.ipc.messages import PositionMove
from tailrace.model.connectors import Position
from tailrace.runtime.feeder import position_changed
from tailrace.runtime.storage.database import one_of

_PRODUCER, _SOURCE, _NOTE = "producer", "source", "note"


class Ledger:
    def __init__(self, table: int, transaction: Connection) -> None:
        self._table = table
        self._database = transaction

    def producers(self, names: Collection[str]) -> Producers:
        stored = self._read(_PRODUCER, names)
        return Producers({name: [(first, after) for first, after in ranges] for name, ranges in stored.items()})

    def keep_producers(self, producers: Producers) -> None:
        if self._write(_PRODUCER, {name: producers.delivered[name] for name in producers.changed}):
            # An entry that changes is written anew, so the first rows are those that were silent longest.
            oldest = f"SELECT rowid FROM {FEEDS_TABLE} WHERE {self._own(_PRODUCER)} ORDER BY rowid DESC"
            self._database.execute(f"DELETE FROM {FEEDS_TABLE} WHERE rowid IN ({oldest} OFFSET {MAX_PRODUCERS})")

    def position(self, source: int) -> Position | None:
        return positions(self._database, [source]).get(source)

    def keep_position(self, source: int, position: Position | None) -> None:
        self._write(_SOURCE, {str(source): position})

    def note(self, name: str) -> Any:
        return self._read(_NOTE, [name]).get(name)

    def keep_note(self, name: str, value: object) -> None:
        self._write(_NOTE, {name: value})

    def _own(self, kind: str) -> str:
        return f"target = {self._table} AND kind = '{kind}'"

    def _read(self, kind: str, names: Collection[str]) -> dict[str, Any]:
        if not names:
            return {}
        sql = f"SELECT name, state FROM {FEEDS_TABLE} WHERE {self._own(kind)} AND {one_of('name', names)}"
        return {row["name"]: json.loads(row["state"]) for row in self._database.query(sql).to_pylist()}

    def _write(self, kind: str, states: Mapping[str, object]) -> int:
        """Return how many of the entries are new."""
        if not states:
            return 0
        old = self._database.execute(f"DELETE FROM {FEEDS_TABLE} WHERE {self._own(kind)} AND {one_of('name', states)}")
        entries = pa.table({"name": list(states), "state": list(map(json.dumps, states.values()))})
        sql = f"""INSERT INTO {FEEDS_TABLE} SELECT {self._table}, '{kind}', name, state FROM "#entries\""""
        return self._database.execute(sql, {"#entries": entries}) - old


def positions(database: Connection, sources: Collection[int]) -> dict[int, Position]:
    rows = database.query(f"SELECT name, state FROM {FEEDS_TABLE} WHERE {_of_sources(sources)}")
    return {int(row["name"]): json.loads(row["state"]) for row in rows.to_pylist()}


def move(transaction: Connection, moves: Sequence[PositionMove]) -> None:
    """Move the positions of several tables' sources, if they are still where those left them."""
    sql = f"DELETE FROM {FEEDS_TABLE} WHERE {_of_sources([each.source for each in moves])} RETURNING name, state"
    stored = {int(row["name"]): json.loads(row["state"]) for row in transaction.query(sql).to_pylist()}
    if any(stored.get(each.source) != each.before for each in moves):
        raise position_changed()
    entries = [
        {"target": each.table, "kind": _SOURCE, "name": str(each.source), "state": json.dumps(each.after)}
        for each in moves
    ]
    transaction.execute(f'INSERT INTO {FEEDS_TABLE} FROM "#entries"', {"#entries": pa.Table.from_pylist(entries)})


def _of_sources(sources: Collection[int]) -> str:
    return f"kind = '{_SOURCE}' AND {one_of('name', list(map(str, sources)))}"
