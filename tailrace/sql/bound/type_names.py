"""Types as users write them."""

from contextlib import suppress

from sqlglot import exp

from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import MAX_PRECISION, SqlType

_Kind = exp.DataType.Type
# sqlglot calls most types what PostgreSQL does.
_NAMES = {name for long_name, facts in types.FACTS.items() for name in (long_name, facts.short_name)}
_PLAIN = {kind: types.named(kind.name.lower()) for kind in _Kind if kind.name.lower() in _NAMES} | {
    _Kind.INT: types.INTEGER,
    _Kind.FLOAT: types.REAL,
    _Kind.DOUBLE: types.DOUBLE,
    _Kind.DECIMAL: types.NUMERIC,
    _Kind.VARBINARY: types.BYTEA,
    _Kind.CHAR: SqlType("character", 1),
}
_REAL_BITS = 24
_MAX_LENGTH = 10 << 20


def sql_type(node: exp.Expr, position: int | None = None) -> SqlType:
    kind = node.this
    if kind is _Kind.ARRAY and len(node.expressions) == 1 and not (element := sql_type(node.expressions[0])).array:
        return element.as_array
    if kind is _Kind.USERDEFINED or isinstance(node, exp.ObjectIdentifier):
        name = node.args["kind"] if kind is _Kind.USERDEFINED else node
        with suppress(KeyError):
            if not isinstance(name, exp.Dot) or name.this.name == "pg_catalog":
                return types.named(name.name.lower() if name is node else name.name)
        raise SqlError(SqlState.UNDEFINED_OBJECT, f"type {node.sql('postgres')} does not exist", position=position)
    modifiers = [int(modifier.name) for modifier in node.expressions if modifier.name.isdecimal()]
    if isinstance(kind, _Kind) and kind in _PLAIN and len(modifiers) == len(node.expressions):
        match _PLAIN[kind].name, modifiers:
            case (_, []) | ("time" | "timestamp" | "timestamptz", [6]):
                return _PLAIN[kind]
            case ("character varying" | "character") as text, [length] if 0 < length <= _MAX_LENGTH:
                return SqlType(text, length)
            case "double precision", [bits]:
                return types.REAL if bits <= _REAL_BITS else types.DOUBLE
            case "numeric", [precision] if 0 < precision <= MAX_PRECISION:
                return SqlType("numeric", precision, 0)
            case "numeric", [precision, scale] if scale <= precision and 0 < precision <= MAX_PRECISION:
                return SqlType("numeric", precision, scale)
    raise not_built(f"the type {node.sql('postgres').lower()}", position=position)
