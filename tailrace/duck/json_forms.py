"""json and jsonb. Both are DuckDB's JSON: a json is held as it was written, and a jsonb as PostgreSQL prints it.

These templates call `functions.json`.
"""

from tailrace.duck.templates import piped
from tailrace.functions.signature import PREFIX
from tailrace.kernels import jsonb
from tailrace.model.types import SqlType

_KINDS = {"{": "object", "[": "array", '"': "string", "t": "boolean", "f": "boolean", "n": "null"}
_KINDS |= dict.fromkeys("-0123456789", "number")
TYPE_NAME = f"{[*_KINDS.values()]}[strpos('{''.join(_KINDS)}', ltrim(CAST($1 AS VARCHAR), ' \t\n\r')[1])]"


def reader(is_jsonb: bool) -> str:
    """Return a template for the value that the text $1 spells, or NULL if it spells none."""
    return f"CAST({PREFIX}json_read($1, {is_jsonb}) AS JSON)"


def rewritten(operation: int) -> str:
    """Return a template for the text that an operation of `kernels.jsonb` makes of $1. It fails if $1 is not valid."""
    return f"{PREFIX}json_rewritten($1, {operation})"


def edited(operation: int, path: str = "[]", value: str = "'0'") -> str:
    """Likewise for the jsonb, where the operation takes a path, another value, or both."""
    return f"CAST({PREFIX}jsonb_edited($1, {path}, {value}, {operation}) AS JSON)"


def parts(how: int) -> str:
    """Return a template for the list of texts that `kernels.json_parts` makes of $1."""
    return f"{PREFIX}json_parts($1, {how})"


def scalar(target: SqlType) -> str:
    """Return a template for the jsonb $1 as text. It must be of the kind of `target`."""
    return f"{PREFIX}jsonb_scalar($1, '{target.name}')"


TO_JSON = f"CAST({rewritten(jsonb.CHECK)} AS JSON)"
TO_JSONB = f"CAST({rewritten(jsonb.NORMALIZE)} AS JSON)"
# DuckDB escapes these characters with capital letters.
QUOTED = (
    r"CASE WHEN regexp_matches($1, '[\x0b\x0e\x0f\x1a-\x1f]') "
    f"THEN {piped('to_json($1)', rewritten(jsonb.NORMALIZE))} ELSE CAST(to_json($1) AS VARCHAR) END"
)
