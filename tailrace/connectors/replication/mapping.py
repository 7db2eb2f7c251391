"""How a far table's columns fill a table here, and by which of them a change finds its row."""

from dataclasses import replace

from tailrace.connectors.interface import ConnectorError
from tailrace.connectors.replication.records import RowReader
from tailrace.connectors.replication.shape import Shape, far_names
from tailrace.model.connectors import Job
from tailrace.model.definitions import Constraint, Table


class Mapping:
    """How a far table of some shape fills a source's table. Raises ConnectorError if it cannot do so rightly."""

    def __init__(self, job: Job, shape: Shape) -> None:
        assert isinstance(job.stream, Table)
        self.shape, self._own = shape, job.stream
        self.names = far_names(job, shape)
        """Of the columns that are read."""
        self._check_columns(job)
        self.key = self._key()
        """The columns by which a change finds its row. With none, the rows are only ever inserted."""
        self.table = self._table()
        self.reader = RowReader(self._own, tuple(self.names), self.key, self.is_key_unique)

    @property
    def notes(self) -> list[str]:
        """What its user may not expect."""
        notes, far = [], self.shape.name
        if lacking := [f'"{column.name}"' for column in self._own.columns if column not in self.names]:
            notes.append(f"{far} has no column {', '.join(lacking)}, so the default is used")
        if self.shape.left_out:
            notes.append(f"the publication leaves out {', '.join(self.shape.left_out)}, so the two tables may differ")
        if not self.key and not self._only_inserts:
            notes.append(f"{self._lack_of_identity()}. Until then, PostgreSQL refuses to update or delete its rows")
        return notes

    def _check_columns(self, job: Job) -> None:
        far = self.shape
        if not far.is_readable:
            raise ConnectorError(f"the role may not read {far.name}; in PostgreSQL, GRANT SELECT on it")
        for column in job.columns:
            if column not in self.names and (column.needs_value or column.name in self._own.key or not self.names):
                raise ConnectorError(f'{far.name} has no column "{column.name}", but only {", ".join(far.columns)}')
            if column in self.names and not far.columns[self.names[column]].is_sent:
                raise ConnectorError(
                    f'PostgreSQL does not publish column "{column.name}" of {far.name}, which is generated '
                    f"or not in the publication's list; make {self._own.name} without it"
                )

    def _key(self) -> tuple[str, ...]:
        own, far = self._own, self.shape
        told = {name: column.name for column, name in self.names.items() if far.columns[name].is_identity}
        keys = [tuple(told[name] for name in key) for key in far.keys if set(key) <= told.keys()]
        identity = [name for name, column in far.columns.items() if column.is_identity]
        if own.key:
            is_told = set(own.key) <= set(told.values()) and any(set(key) <= set(own.key) for key in keys)
            if is_told or far.has_full_identity or self._only_inserts:
                return own.key
        elif keys or not identity or self._only_inserts:
            return next(iter(keys), ())
        elif far.has_full_identity and any(each.kind == "UNIQUE" for each in own.constraints):
            raise ConnectorError(f"{far.name} has no key that {own.name} has too; make {own.name} without UNIQUE")
        elif far.has_full_identity and (names := [each.name for each in own.columns if each.name.lower() == "rowid"]):
            # It would hide DuckDB's own, which alone tells equal rows apart.
            raise ConnectorError(f'with no key, {own.name} cannot have a column "{names[0]}"; call it row_id here')
        elif far.has_full_identity:
            return tuple(told.values())
        raise ConnectorError(
            f"the replica identity of {far.name} is ({', '.join(identity)}); make that the primary key of {own.name}, "
            f"or in PostgreSQL, run ALTER TABLE {far.name} REPLICA IDENTITY FULL"
            if identity
            else self._lack_of_identity()
        )

    @property
    def _only_inserts(self) -> bool:
        return {"UPDATE", "DELETE"} <= set(self.shape.left_out)

    def _lack_of_identity(self) -> str:
        return (
            f"{self.shape.name} has no replica identity; in PostgreSQL, give it a primary key, "
            f"or run ALTER TABLE {self.shape.name} REPLICA IDENTITY FULL"
        )

    def _table(self) -> Table:
        """Return the table as the runtime is to treat it: with the far table's key, if it has none of its own."""
        if self._own.key or not self.is_key_unique:
            return self._own
        key = Constraint("PRIMARY KEY", self.key, "", f"the key of {self.shape.name}")
        return replace(self._own, constraints=(key, *self._own.constraints))

    @property
    def is_key_unique(self) -> bool:
        """Whether PostgreSQL sees to it that no two rows ever have the same `key`."""
        names = {name for column, name in self.names.items() if column.name in self.key}
        return any(set(key) <= names for key in self.shape.keys)
