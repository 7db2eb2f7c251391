"""The key and the offsets of a RANGE frame, in types that DuckDB adds and compares without rounding."""

from sqlglot import exp

from tailrace.duck import numeric_forms
from tailrace.model import types
from tailrace.model.errors import not_built
from tailrace.model.types import MAX_PRECISION, SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.postgres import casts

# No RANGE frame takes a struct. A quotient has up to 20 decimals, and one digit is spare for adding an offset.
_DECIMAL = SqlType("numeric", MAX_PRECISION - 1, 20)


def bind_range(over: exp.Window) -> exp.Expr:
    spec, order = over.args.get("spec"), over.args.get("order")
    if not (spec and spec.text("kind").upper() == "RANGE"):
        return over
    sides = [side for side in ("start", "end") if isinstance(spec.args.get(side), exp.Expr)]
    key = kinds.type_of(order.expressions[0].this) if order and sides else None
    is_number = key is not None and (key.is_exact or key.is_float)
    for side in sides:
        if (offset := spec.args[side]).is_string and (is_number or not offset.name.isdecimal()):
            spec.set(side, casts.as_written(offset, key.unlimited if key and is_number else types.INTERVAL))
    if not (order and key and is_number):
        return over
    offsets = [spec.args[side] for side in sides]
    given = [kinds.type_of(each) or key for each in offsets]
    for kind in given:
        if not (kind.is_integer or (kind.is_numeric and not key.is_integer) or (kind.is_float and key.is_float)):
            raise not_built(f"RANGE over {key} with an offset of type {kind}", position=trees.position_of(over))
    if key.is_float:
        for offset in offsets:
            casts.replace(offset, types.DOUBLE)
    elif types.NUMERIC in (key, *given):
        for each in (order.expressions[0].this, *offsets):
            place = each.replace(exp.Null())
            exact = casts.converted(each, types.NUMERIC)
            place.replace(kinds.template(numeric_forms.unrounded(_DECIMAL), _DECIMAL, exact))
    return over
