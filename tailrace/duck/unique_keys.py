"""PRIMARY KEY and UNIQUE over columns whose equal values DuckDB would tell apart.

Such a key is a unique index on expressions. An index can call none of our own functions.
"""

from tailrace.duck import numeric_forms
from tailrace.duck.quoting import identifier
from tailrace.duck.templates import filled
from tailrace.model import types
from tailrace.model.definitions import Column, Constraint, Table

# In normal form, equal values differ only in the zeros that end their numbers' fractions. Strings are passed over.
_JSONB_KEY = r"""regexp_replace(CAST($1 AS VARCHAR), '("(?:[^"\\]|\\.)*")|(\.\d*[1-9])0*|\.0+', '\1\2', 'g')"""
_KEYS = {types.NUMERIC: numeric_forms.KEY, types.JSONB: _JSONB_KEY}


def key_columns(table: Table, constraint: Constraint) -> list[Column]:
    by_name = {column.name: column for column in table.columns}
    return [] if constraint.kind == "CHECK" else [by_name[name] for name in constraint.columns]


def is_by_value(table: Table, constraint: Constraint) -> bool:
    return any(column.type in _KEYS for column in key_columns(table, constraint))


def key_parts(table: Table, constraint: Constraint, alias: str = "") -> list[str]:
    """Return SQL for what must not be the same in two rows."""
    prefix = f"{identifier(alias)}." if alias else ""
    return [
        filled(_KEYS.get(each.type, "$1"), prefix + identifier(each.name)) for each in key_columns(table, constraint)
    ]
