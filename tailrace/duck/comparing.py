"""Types whose equal values DuckDB would tell apart, such as the numerics 1.0 and 1.00. They are compared by a key."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck import numeric_forms
from tailrace.duck.templates import filled
from tailrace.functions.registry import FUNCTIONS
from tailrace.functions.signature import PREFIX
from tailrace.model import types
from tailrace.model.types import SqlType

_KEYS = {types.NUMERIC.duck: (numeric_forms.KEY, "VARCHAR"), types.JSONB.duck: (f"{PREFIX}jsonb_key($1)", "BLOB")}
_KEYS |= {
    f"{name}[]": (f"list_transform($1, lambda @keyed: {filled(key, '@keyed')})", f"{key_type}[]")
    for name, (key, key_type) in _KEYS.items()
}

PADDED_KEYS = {
    types.BPCHAR: "rtrim($1, ' ')",
    types.BPCHAR.as_array: "list_transform($1, lambda @keyed: rtrim(@keyed, ' '))",
}
"""The keys of the types that DuckDB cannot tell from text."""


def key_template(duck_type: str) -> str | None:
    """Return a template for what is equal, and sorts, just as the type's values do. Most types need none."""
    return _KEYS[duck_type][0] if duck_type in _KEYS else None


def key_type(duck_type: str) -> str:
    return _KEYS[duck_type][1] if duck_type in _KEYS else duck_type


def key_sql(sql: str, duck_type: str) -> str:
    return filled(template, sql) if (template := key_template(duck_type)) else sql


def unpadded(sql: str, sql_type: SqlType) -> str:
    return filled(PADDED_KEYS[sql_type], sql) if sql_type in PADDED_KEYS else sql


def key_values(values: pa.Array, sql_type: SqlType) -> pa.Array:
    """Compute the keys of values that are at hand."""
    if sql_type.element not in (types.NUMERIC, types.JSONB, types.BPCHAR):
        return values
    if sql_type == types.BPCHAR:
        return pc.ascii_rtrim(values, " ")
    if sql_type.array:
        items = key_values(values.values, sql_type.element)
        return pa.ListArray.from_arrays(pa.array(values.offsets.to_numpy()), items, mask=values.is_null())
    return values.flatten()[0] if sql_type == types.NUMERIC else FUNCTIONS["jsonb_key"].compute(values)
