"""ON CONFLICT over the keys of `duck.unique_keys`, which DuckDB's own clause does not see."""

from dataclasses import dataclass

from tailrace.duck.quoting import identifier, identifiers, raising
from tailrace.duck.unique_keys import is_by_value, key_parts
from tailrace.model.definitions import Column, Constraint, Relation, Table
from tailrace.model.errors import SqlError, SqlState
from tailrace.sql.statements.captures import default_of, old_and_new

_EXCLUDED = "excluded"
_NUMBER = identifier("#n")


@dataclass(frozen=True)
class Arbiters:
    """The keys on which a proposed row can conflict."""

    table: Table
    keys: tuple[Constraint, ...]

    @classmethod
    def of(cls, table: Relation, names: list[str]) -> "Arbiters | None":
        """`names` are the clause's target. Return None if the table has no such key, which DuckDB will say."""
        if not isinstance(table, Table):
            return None
        keys = [each for each in table.constraints if each.kind != "CHECK"]
        chosen = tuple(key for key in keys if not names or set(key.columns) == set(names))
        if not chosen and names and any(is_by_value(table, key) for key in keys):
            message = "there is no unique constraint matching the ON CONFLICT specification"
            raise SqlError(SqlState.INVALID_COLUMN_REFERENCE, message)
        return cls(table, chosen[: 1 if names else None]) if chosen else None

    @property
    def are_by_value(self) -> bool:
        """Otherwise DuckDB's own clause will do."""
        return any(is_by_value(self.table, key) for key in self.keys)

    def skipping(self, target: str, columns: tuple[Column, ...], source: str) -> str:
        """Return an INSERT of the rows whose keys neither the table nor an earlier row has."""
        stored = f"{identifier(self.table.stored_name)} AS stored"
        are_new = " AND ".join(f"NOT EXISTS (FROM {stored} WHERE {self._equal(key, 'stored')})" for key in self.keys)
        rows = f"FROM ({self._proposed(columns, source)}) AS {_EXCLUDED} WHERE {are_new}"
        for key in self.keys:
            rows = f"FROM ({rows}) QUALIFY NOT ({self._is_repeat(key)})"
        return f"INSERT INTO {target} SELECT {self._names} FROM ({rows}) ORDER BY {_NUMBER}"

    def updating(
        self, target: str, alias: str, columns: tuple[Column, ...], source: str, change: str, only: str
    ) -> str:
        """Return a MERGE. `change` is what follows SET, and `only` the condition for it, if any."""
        if len(self.keys) > 1:
            message = "ON CONFLICT DO UPDATE requires inference specification or constraint name"
            raise SqlError(SqlState.SYNTAX_ERROR, message)
        rows = self._once_each(columns, source)
        values = ", ".join(f"{_EXCLUDED}.{identifier(column.name)}" for column in self.table.columns)
        return (
            f"MERGE INTO {target} USING ({rows}) AS {_EXCLUDED} ON {self._equal(self.keys[0], alias)} "
            f"WHEN MATCHED AND ({only or 'true'}) THEN UPDATE SET {change} "
            f"WHEN NOT MATCHED THEN INSERT VALUES ({values})"
        )

    def before(
        self, target: str, alias: str, columns: tuple[Column, ...], source: str, change: dict[str, str], only: str
    ) -> str:
        """Return the `before` of an upsert's Capture. `change` has the values of its SET."""
        rows = f"({self._once_each(columns, source)}) AS {_EXCLUDED} LEFT JOIN {target}"
        is_written = f"CASE WHEN {identifier(alias)}.rowid IS NULL THEN true ELSE {only or 'true'} END"
        return (
            f"SELECT {old_and_new(self.table, alias, change, _EXCLUDED)} FROM {rows} "
            f"ON {self._equal(self.keys[0], alias)} WHERE {is_written} ORDER BY {_NUMBER}"
        )

    def _once_each(self, columns: tuple[Column, ...], source: str) -> str:
        twice = raising(SqlState.CARDINALITY_VIOLATION, "ON CONFLICT DO UPDATE command cannot affect row a second time")
        checked = f"CASE WHEN {self._is_repeat(self.keys[0])} THEN {twice} ELSE true END"
        return f"FROM ({self._proposed(columns, source)}) QUALIFY {checked} ORDER BY {_NUMBER}"

    @property
    def _names(self) -> str:
        return identifiers(column.name for column in self.table.columns)

    def _proposed(self, columns: tuple[Column, ...], source: str) -> str:
        """Return whole rows, with their numbers. With no `columns`, there is one row of defaults."""
        values = [
            f"CAST({identifier(each.name) if each in columns else default_of(self.table, each)} AS {each.type.duck}) "
            f"AS {identifier(each.name)}"
            for each in self.table.columns
        ]
        given = f" FROM ({source}) AS given ({identifiers(each.name for each in columns)})" if columns else ""
        return f"SELECT {', '.join(values)}, row_number() OVER () AS {_NUMBER}{given}"

    def _equal(self, key: Constraint, alias: str) -> str:
        pairs = zip(key_parts(self.table, key, alias), key_parts(self.table, key, _EXCLUDED), strict=True)
        return " AND ".join(f"{stored} = {proposed}" for stored, proposed in pairs)

    def _is_repeat(self, key: Constraint) -> str:
        parts = key_parts(self.table, key)
        has_key = " AND ".join(f"{part} IS NOT NULL" for part in parts)
        return f"{has_key} AND row_number() OVER (PARTITION BY {', '.join(parts)} ORDER BY {_NUMBER}) > 1"
