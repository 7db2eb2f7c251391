"""Scalar expressions of a bound plan, as functions of a frame."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.evaluator import arithmetic, logic
from tailrace.evaluator.arithmetic import Function
from tailrace.evaluator.vectors import (
    BOOLEAN,
    DeclinedError,
    Frame,
    Kind,
    Node,
    UnsupportedError,
    Vector,
    is_true,
    merged,
)
from tailrace.functions.floats import UNUSUAL
from tailrace.functions.registry import FUNCTIONS
from tailrace.functions.signature import PREFIX
from tailrace.model.errors import SqlError
from tailrace.model.times import DAY, HOUR, LATEST, MINUTE, SECOND

Reader = Callable[[str, str], pa.Array]
"""Has DuckDB read a literal as the named type."""
_UNITS = {"second": SECOND, "minute": MINUTE, "hour": HOUR, "day": DAY}
_TIMESTAMP, _ZONED = "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"


@dataclass(frozen=True)
class Expression:
    """If it is a `constant`, that is its value for one row."""

    kind: Kind
    run: Callable[[Frame], Vector]
    constant: Vector | None = None


def expression(node: Node, read: Reader) -> Expression:
    match node["expression_class"]:
        case "BOUND_REF":
            index = node.get("index", 0)
            return Expression(Kind.of(node["return_type"]), lambda frame: frame.column(index))
        case "BOUND_CONSTANT":
            return _constant(_literal(node["value"]))
        case "BOUND_CASE" if _is_for_unusual_floats(node["case_checks"][0]["then_expr"]):
            plain = expression(node["else_expr"], read)
            is_checked = node["else_expr"]["expression_class"] == "BOUND_FUNCTION"
            return plain if is_checked else _applied(plain.kind, arithmetic.finite, [plain])
        case "BOUND_CASE":
            checks = [(each["when_expr"], each["then_expr"]) for each in node["case_checks"]]
            branches = [(expression(when, read), expression(then, read)) for when, then in checks]
            return _case(branches, expression(node["else_expr"], read))
        case "BOUND_FUNCTION" if node["type"] == "OPERATOR_CAST":
            return _cast(node, read)
        case "BOUND_FUNCTION" if node["type"] == "BOUND_FUNCTION":
            return _function(node, read)
        case "BOUND_OPERATOR" if node["type"] == "OPERATOR_COALESCE":
            return _coalesce([expression(child, read) for child in node["children"]])
        case "BOUND_FUNCTION" | "BOUND_OPERATOR" | "BOUND_CONJUNCTION":
            # Only BETWEEN has any, and those say whether it includes its ends.
            if not all(node.get("function_data", {}).values()):
                raise UnsupportedError
            arguments = [expression(child, read) for child in node["children"]]
            return _applied(BOOLEAN, logic.condition(node["type"], [each.kind for each in arguments]), arguments)
    raise UnsupportedError


def can_fail(node: Node | list[Node]) -> bool:
    """Could DuckDB raise an error for some row, in any expression of this part of a plan?"""
    if isinstance(node, dict) and node.get("type") == "OPERATOR_CAST":
        [child] = node["children"]
        if child["expression_class"] == "BOUND_CONSTANT":
            return False
        source, target = Kind.of(child.get("return_type", {"id": "BOOLEAN"})), Kind.of(node["return_type"])
        widens = source.name in ("SMALLINT", "INTEGER") and target.name in ("INTEGER", "BIGINT", "HUGEINT", "DOUBLE")
        return can_fail(child) if widens or source == target else True
    if isinstance(node, dict) and node.get("type") == "BOUND_FUNCTION":
        return node["qname"]["path"][-1] not in ("length", "~~", "||", "struct_extract", "struct_pack") or can_fail(
            node["children"]
        )
    parts = node.values() if isinstance(node, dict) else node
    return any(can_fail(part) for part in parts if isinstance(part, dict | list))


def _is_for_unusual_floats(node: Node) -> bool:
    """No row needs such a branch: arithmetic declines whatever it would treat otherwise than the ELSE does."""
    call = node["children"][0] if node["type"] == "OPERATOR_CAST" else node
    return bool(call.get("qname", {}).get("path", [""])[-1] == PREFIX + UNUSUAL)


def _invoked(body: Expression, arguments: list[Expression]) -> Expression:
    """A lambda's body reads its arguments as the columns of a frame, the last one first."""

    def run(frame: Frame) -> Vector:
        return body.run(Frame(frame.count, lambda index: arguments[-1 - index].run(frame)))

    if all(each.constant is not None for each in arguments):
        return _constant(run(Frame(1, [].__getitem__)))
    return Expression(body.kind, run)


def _literal(written: Node) -> Vector:
    kind, value = Kind.of(written["type"]), written.get("value")
    if written["is_null"] and kind.arrow is not None:
        return Vector.nulls(kind, 1)
    if kind.is_text or kind == BOOLEAN or (kind.name == "DOUBLE" and isinstance(value, float)):
        return Vector(kind, arrow=pa.array([value], kind.arrow))
    if kind.is_exact and isinstance(value, int):
        return Vector.of(kind, np.array([value], np.int64))
    raise UnsupportedError


def _constant(value: Vector) -> Expression:
    if not value.kind.has_numbers or value.valid is not None:
        return Expression(
            value.kind, lambda frame: value.if_small(frame.count).take(np.zeros(frame.count, np.int64)), value
        )
    kind, one = value.kind, value.values
    known = {"valid": None, "magnitude": value.magnitude} if kind.is_exact else {"valid": None}
    return Expression(kind, lambda frame: Vector(kind, values=np.full(frame.count, one[0]), **known), value)


def _applied(kind: Kind, function: Function, arguments: list[Expression]) -> Expression:
    """With constants alone, it is computed now."""
    if all(each.constant is not None for each in arguments):
        return _constant(function(*(each.constant for each in arguments)))
    runs = [each.run for each in arguments]
    return Expression(kind, lambda frame: function(*[run(frame) for run in runs]))


def _cast(node: Node, read: Reader) -> Expression:
    """TRY_CAST needs no case of its own, since a value that fails is declined."""
    kind, [child] = Kind.of(node["return_type"]), node["children"]
    if child["expression_class"] == "BOUND_CONSTANT" and kind.arrow is not None:
        if child["value"]["is_null"]:
            return _constant(Vector.nulls(kind, 1))
        if child["value"]["type"] == {"id": "VARCHAR"} and kind.has_numbers:
            name = f"DECIMAL({kind.width},{kind.scale})" if kind.width else kind.name
            return _constant(Vector(kind, arrow=read(child["value"]["value"], name).cast(kind.arrow)))
    if child.get("qname", {}).get("path", [""])[-1] == "error" and kind.arrow is not None:
        return Expression(kind, partial(_raise, kind))
    argument = expression(child, read)
    return argument if argument.kind == kind else _applied(kind, arithmetic.cast(argument.kind, kind), [argument])


def _case(branches: list[tuple[Expression, Expression]], otherwise: Expression) -> Expression:
    """A branch sees only the rows that take it."""

    def run(frame: Frame) -> Vector:
        parts, left, rest = [], np.arange(frame.count), frame
        for when, then in branches:
            is_taken = is_true(when.run(rest))
            if is_taken.any():
                if len(rows := left[is_taken]) == frame.count:
                    return then.run(frame)
                parts.append((rows, then.run(frame.take(rows))))
                rest = frame.take(left := left[~is_taken])
        last = otherwise.run(rest)
        return merged([*parts, (left, last)], frame.count) if parts else last

    if otherwise.kind.arrow is None or any(then.kind != otherwise.kind for _, then in branches):
        raise UnsupportedError
    return Expression(otherwise.kind, run)


def _coalesce(arguments: list[Expression]) -> Expression:
    """An argument sees only the rows for which all before it are NULL."""
    first, *others = arguments
    if not others:
        return first
    rest = _coalesce(others)

    def run(frame: Frame) -> Vector:
        if (valid := (value := first.run(frame)).valid) is None:
            return value
        if rest.constant and rest.constant.valid is None and first.kind.has_numbers:
            return Vector.of(first.kind, np.where(valid, value.values, rest.constant.values))
        nulls = np.flatnonzero(~valid)
        return merged([(np.arange(frame.count), value), (nulls, rest.run(frame.take(nulls)))], frame.count)

    if first.kind.arrow is None or first.kind != rest.kind:
        raise UnsupportedError
    return Expression(first.kind, run)


def _function(node: Node, read: Reader) -> Expression:
    name, kind, children = node["qname"]["path"][-1], Kind.of(node["return_type"]), node.get("children", [])
    if name == "error":
        return Expression(kind, partial(_raise, kind))
    if name == "invoke" and children[0].get("parameter_count") == len(children) - 1:
        return _invoked(expression(children[0]["lambda_expr"], read), [expression(each, read) for each in children[1:]])
    if name in ("+", "-") and kind.name in (_TIMESTAMP, _ZONED) and len(children) == 2:
        time, shift = expression(children[0], read), _duration(children[1], has_days=kind.name == _TIMESTAMP)
        if time.kind == kind:
            return _applied(kind, partial(_shifted, shift if name == "+" else -shift), [time])
    arguments = [expression(child, read) for child in children]
    kinds = [each.kind for each in arguments]
    texts = [each.constant.arrow[0].as_py() if each.constant and each.kind.is_text else None for each in arguments]
    if name.startswith(PREFIX) and (own := FUNCTIONS.get(name.removeprefix(PREFIX))):
        return _once(_applied(kind, partial(_called, own.compute, kind), arguments), _spelling(node))
    match name:
        case "struct_pack":
            names = [member["first"] for member in node["return_type"]["type_info"]["child_types"]]
            return _applied(kind, lambda *members: _packed(kind, names, members), arguments)
        case "struct_extract":
            return _applied(kind, lambda a: Vector(kind, arrow=pc.struct_field(a.arrow, texts[1])), arguments[:1])
        case "date_trunc" if texts[0] in _UNITS and kinds[1].name == kind.name == _TIMESTAMP:
            return _applied(kind, partial(_truncated, _UNITS[texts[0]]), arguments[1:])
        case "length" if kinds[0].is_text:
            return _applied(kind, lambda a: Vector(kind, arrow=pc.utf8_length(a.arrow).cast(kind.arrow)), arguments)
        # To Arrow a backslash is an escape, and to DuckDB it is not.
        case "~~" if texts[1] is not None and "\\" not in texts[1]:
            return _applied(kind, lambda a: Vector(kind, arrow=pc.match_like(a.arrow, texts[1])), arguments[:1])
        case "||" if all(each.is_text for each in kinds):
            return _applied(kind, _joined, arguments)
    return _applied(kind, arithmetic.operation(name, kind, kinds), arguments)


def _called(compute: Callable[..., pa.Array], kind: Kind, *arguments: Vector) -> Vector:
    if not arguments[0].count and kind.arrow is not None:
        return Vector.nulls(kind, 0)
    try:
        return Vector(kind, arrow=compute(*(each.arrow for each in arguments)))
    except SqlError as error:
        raise DeclinedError from error


def _once(call: Expression, spelling: str) -> Expression:
    def run(frame: Frame) -> Vector:
        if spelling not in frame.calls:
            frame.calls[spelling] = call.run(frame)
        return frame.calls[spelling]

    return call if call.constant else Expression(call.kind, run)


def _spelling(node: Node) -> str:
    """Return a text that is the same for equal expressions."""
    return re.sub(r'"query_location\w*": \d+', "", json.dumps(node))


def _raise(kind: Kind, frame: Frame) -> Vector:
    if frame.count:
        raise DeclinedError
    return Vector.nulls(kind, 0)


def _packed(kind: Kind, names: list[str], members: tuple[Vector, ...]) -> Vector:
    return Vector(kind, arrow=pa.StructArray.from_arrays([each.arrow for each in members], names))


def _joined(a: Vector, b: Vector) -> Vector:
    return Vector(a.kind, arrow=pc.binary_join_element_wise(a.if_small(2).arrow, b.if_small(2).arrow, ""))


def _duration(node: Node, has_days: bool) -> int:
    """Return the microseconds of a constant interval. In a time zone, days differ in length."""
    parts = node.get("value", {}).get("value")
    if not isinstance(parts, dict) or parts.get("months", 1) or (parts["days"] and not has_days):
        raise UnsupportedError
    return int(parts["days"] * DAY + parts["micros"])


def _shifted(shift: int, time: Vector) -> Vector:
    if time.magnitude + abs(shift) > LATEST:
        raise DeclinedError
    return Vector.of(time.kind, time.values + shift, time.valid)


def _truncated(unit: int, time: Vector) -> Vector:
    if time.magnitude > LATEST:
        raise DeclinedError
    return Vector.of(time.kind, time.values - time.values % unit, time.valid)
