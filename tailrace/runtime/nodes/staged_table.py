"""The table that REFRESH fills beside an active table, whose rows it then replaces in one commit."""

from dataclasses import replace

from tailrace.catalog.stored import create_table_sql, forget_edits_sql
from tailrace.duck.quoting import identifier
from tailrace.model.definitions import Name
from tailrace.plan.plans import ORDER
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.nodes.table import TableSink

STAGED = "#staged"
"""How the names of such tables begin. Those that a crash has left are dropped."""


class StagedTable(TableSink):
    """Of an APPEND table, it replaces the ticks that sort `after` some ORDER."""

    def __init__(self, oid: int, old: TableSink, after: int | None, services: Services) -> None:
        table = replace(old.table, oid=oid, name=Name(old.table.name.schema, STAGED), retention=None)
        super().__init__(table, services, "", {})
        self.node, self.old = None, old
        self._replaced = "true" if table.replace else f"{identifier(ORDER)} IS NOT NULL"
        if after is not None and not table.replace:
            self._replaced = f"{identifier(ORDER)} > {after}"
        self._forget_edits = forget_edits_sql(old.table, after)
        self._writer.run_alone(create_table_sql(table))

    def hand_over(self) -> None:
        """If it raises, nothing has changed. The old table must run before the next mark."""
        old, storage = self.old, self._services.storage
        self._writer.flush()
        name, own = identifier(old.table.stored_name), identifier(self.table.stored_name)
        is_told = old.is_followed and not old.table.replace
        removed = storage.rows_of(old.table, self._replaced) if is_told else None
        insert = f"INSERT INTO {name} BY NAME FROM {own} WHERE {self._replaced}"
        self._writer.begin_with(f"DELETE FROM {name} WHERE {self._replaced}; {insert}; {self._forget_edits}")
        if removed is not None:
            old.note_removed(removed)
            old.note_written(storage.rows_of(self.table, self._replaced))
        elif old.table.replace:
            old.note_replaced_at_once(storage.contents(self.table))
        old.clock, old.failure, old.expired_before = self.clock, None, None

    def close(self) -> None:
        self._writer.drop(self.table.stored_name)
