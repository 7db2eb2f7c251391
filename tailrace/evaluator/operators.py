"""The operators of a bound plan, as functions of the Arrow tables that it reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.evaluator.aggregates import Groups, aggregate, can_be_key, grouped, is_test_of_sum
from tailrace.evaluator.expressions import Expression, Reader, can_fail, expression
from tailrace.evaluator.vectors import (
    BIGINT,
    DeclinedError,
    Frame,
    Kind,
    Node,
    UnsupportedError,
    Vector,
    is_true,
    merged,
)
from tailrace.kernels.primitives import Int64s
from tailrace.model.arrow import in_one_piece

Tables = Mapping[str, pa.Table]
Program = Callable[[Tables], pa.Table]
# Larger joins are left to DuckDB, which keeps to a memory limit and can be interrupted.
_MOST_PAIRS = 1 << 21
_NO_COLUMN = 2**64 - 1
_DISCARDING = ("LOGICAL_FILTER", "LOGICAL_COMPARISON_JOIN", "LOGICAL_CROSS_PRODUCT")
_ORDERS = {"ASCENDING": "ascending", "DESCENDING": "descending"}


@dataclass(frozen=True)
class _Operator:
    width: int
    run: Callable[[Tables], Frame]


def translate(plan: Node, schema: pa.Schema, read: Reader) -> Program:
    """`schema` is that of DuckDB's result."""
    try:
        with np.errstate(all="ignore"):
            root = _operator(plan, read)
    except (DeclinedError, KeyError) as error:
        # A constant is unusual, or this version of DuckDB writes its plans otherwise.
        raise UnsupportedError from error
    types = schema.types

    def run(tables: Tables) -> pa.Table:
        with np.errstate(all="ignore"):
            frame = root.run(tables)
            columns = [_as_type(frame.column(index).arrow, wanted) for index, wanted in enumerate(types)]
        return pa.Table.from_arrays(columns, schema=schema)

    return run


def _as_type(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    """DuckDB labels an instant with the connection's time zone."""
    if values.type == wanted:
        return values
    if not pa.types.is_timestamp(wanted):
        raise DeclinedError
    return values.view(wanted)


def _operator(node: Node, read: Reader) -> _Operator:
    if node["type"] not in _OPERATORS or any("projection_map" in name for name in node):
        raise UnsupportedError
    if node["type"] in _DISCARDING and _could_fail_earlier(node):
        raise UnsupportedError
    return _OPERATORS[node["type"]](node, read, *(_operator(child, read) for child in node.get("children", [])))


def _could_fail_earlier(node: Node) -> bool:
    """DuckDB may move this operator's conditions below another that discards rows, and so meet errors that we do not.

    The expressions between the two go with them.
    """
    own = [node.get(part, []) for part in ("expressions", "conditions")]
    if node["type"] == "LOGICAL_AGGREGATE_AND_GROUP_BY":
        own = [node.get("groups", [])]
    children = node.get("children", [])
    return any(map(_discards, children)) and (any(map(can_fail, own)) or any(map(_could_fail_earlier, children)))


def _discards(node: Node) -> bool:
    conditions = node.get("expressions", []) if node["type"] == "LOGICAL_FILTER" else [{}]
    is_idle = all(each.get("value", {}).get("value") is True for each in conditions)
    return (node["type"] in _DISCARDING and not is_idle) or any(map(_discards, node.get("children", [])))


def _scan(node: Node, _: Reader) -> _Operator:
    if node["qname"]["path"] != ["seq_scan"] or node["function_data"]["catalog"] != "temp":
        raise UnsupportedError
    if node.get("table_filters") or node.get("projection_ids"):
        raise UnsupportedError
    name, places = node["function_data"]["table"], [each.get("index", 0) for each in node["column_indexes"]]
    kinds = {place: Kind.of(node["returned_types"][place]) for place in places if place != _NO_COLUMN}

    def run(tables: Tables) -> Frame:
        def column(index: int) -> Vector:
            values, kind = in_one_piece(table.column(places[index])), kinds[places[index]]
            if kind.arrow is not None and values.type.id != kind.arrow.id:
                raise DeclinedError
            return Vector(kind, arrow=values)

        table = tables[name]
        return Frame(table.num_rows, column)

    return _Operator(len(places), run)


def _projection(node: Node, read: Reader, source: _Operator) -> _Operator:
    runs = [expression(each, read).run for each in node["expressions"]]
    risky = [index for index, each in enumerate(node["expressions"]) if can_fail(each)]

    def run(tables: Tables) -> Frame:
        frame = source.run(tables)
        result = Frame(frame.count, lambda index: runs[index](frame))
        # DuckDB computes a column, and fails on it, even if only a branch that no row takes reads it.
        for index in risky:
            result.column(index)
        return result

    return _Operator(len(runs), run)


def _filter(node: Node, read: Reader, source: _Operator) -> _Operator:
    conditions = [expression(each, read) for each in node["expressions"]]
    conditions = [each for each in conditions if not (each.constant and is_true(each.constant)[0])]

    def run(tables: Tables) -> Frame:
        frame = source.run(tables)
        return frame.only(np.flatnonzero(np.logical_and.reduce([is_true(each.run(frame)) for each in conditions])))

    return _Operator(source.width, run) if conditions else source


def _aggregation(node: Node, read: Reader, source: _Operator) -> _Operator:
    keys = [expression(each, read) for each in node.get("groups", [])]
    aggregates = [None if is_test_of_sum(each) else aggregate(each, read) for each in node.get("expressions", [])]
    is_plain = node.get("grouping_sets", []) in ([], [list(range(len(keys)))]) and not node.get("grouping_functions")
    if not (is_plain and all(can_be_key(key.kind) for key in keys)):
        raise UnsupportedError
    varying = [key for key in keys if not key.constant] or keys

    def run(tables: Tables) -> Frame:
        frame, columns = source.run(tables), []
        if keys:
            values = {key: key.run(frame) for key in varying}
            by, first_rows = grouped(list(values.values()), frame.count)
            firsts = frame.take(first_rows)
            columns = [values[key].take(first_rows) if key in values else key.run(firsts) for key in keys]
        else:
            by = Groups(np.zeros(frame.count, np.int64), 1, dense=frame.count > 0)
        known = [*columns, *(each and each(frame, by) for each in aggregates)]

        def column(index: int) -> Vector:
            if (found := known[index]) is None:
                raise DeclinedError
            return found

        return Frame(by.count, column)

    return _Operator(len(keys) + len(aggregates), run)


def _sort(node: Node, read: Reader, source: _Operator) -> _Operator:
    keys = [(expression(each["expression"], read), each["type"], each["null_order"]) for each in node["orders"]]
    if node.get("projections") or any(key.kind.arrow is None for key, *_ in keys):
        raise UnsupportedError

    def run(tables: Tables) -> Frame:
        frame, columns, orders = source.run(tables), list[pa.Array](), []
        for value, order, nulls in [(key.run(frame), order, nulls) for key, order, nulls in keys]:
            if not columns and value.kind.has_numbers and value.valid is None:
                earlier, later = value.values[:-1], value.values[1:]
                if (earlier == later).all():
                    continue
                if (earlier < later if order == "ASCENDING" else earlier > later).all():
                    return frame
            if value.valid is not None:
                columns.append(value.arrow.is_null())
                orders.append("ascending" if nulls == "NULLS LAST" else "descending")
            # Reading its values declines a NaN.
            own = Vector.of(value.kind, value.values, value.valid).arrow if value.kind.is_float else value.arrow
            columns += (parts := [own] if value.kind.is_comparable else own.flatten())
            orders += [_ORDERS[order]] * len(parts)
        if not columns:
            return frame
        names = list(map(str, range(len(columns))))
        rows = pc.sort_indices(pa.RecordBatch.from_arrays(columns, names), list(zip(names, orders, strict=True)))
        return frame.take(Vector(BIGINT, arrow=rows).values)

    return _Operator(source.width, run)


def _limit(node: Node, _: Reader, source: _Operator) -> _Operator:
    parts = [node["offset_val"], node["limit_val"]]
    if any(each["type"] not in ("CONSTANT_VALUE", "UNSET") for each in parts):
        raise UnsupportedError
    offset, limit = (each["constant_integer"] if each["type"] == "CONSTANT_VALUE" else None for each in parts)

    def run(tables: Tables) -> Frame:
        frame = source.run(tables)
        return frame.only(np.arange(frame.count)[offset:][:limit])

    return _Operator(source.width, run)


def _cross_product(_: Node, __: Reader, left: _Operator, right: _Operator) -> _Operator:
    def run(tables: Tables) -> Frame:
        a, b = left.run(tables), right.run(tables)
        if a.count != 1 and b.count != 1:
            raise DeclinedError
        zeros = np.zeros(a.count * b.count, np.int64)
        return _beside(a.repeat(zeros), b, left.width) if a.count == 1 else _beside(a, b.repeat(zeros), left.width)

    return _Operator(left.width + right.width, run)


def _join(node: Node, read: Reader, left: _Operator, right: _Operator) -> _Operator:
    conditions = node["conditions"]
    if node["join_type"] != "INNER" or node.get("predicate") or node.get("expressions"):
        raise UnsupportedError
    if any(each.get("comparison") != "COMPARE_EQUAL" for each in conditions):
        raise UnsupportedError
    keys = [(expression(each["left"], read), expression(each["right"], read)) for each in conditions]
    if not all(a.kind == b.kind and can_be_key(a.kind) for a, b in keys):
        raise UnsupportedError

    def run(tables: Tables) -> Frame:
        a, b = left.run(tables), right.run(tables)
        from_a, from_b = _pairs(a, b, keys)
        return _beside(a.repeat(from_a), b.repeat(from_b), left.width)

    return _Operator(left.width + right.width, run)


def _pairs(a: Frame, b: Frame, keys: list[tuple[Expression, Expression]]) -> tuple[Int64s, Int64s]:
    """Return the rows of each side, for the pairs with equal keys."""
    rows = np.arange(a.count + b.count)
    both = [merged([(rows[: a.count], x.run(a)), (rows[a.count :], y.run(b))], len(rows)) for x, y in keys]
    by, _ = grouped(both, len(rows))
    partners = rows[a.count :]
    for each in both:
        partners = partners if each.valid is None else partners[each.valid[partners]]
    sizes, own = by.only(partners).sizes(), by.codes[: a.count]
    counts = sizes[own]
    if (total := counts.sum()) > _MOST_PAIRS:
        raise DeclinedError
    in_order = partners[np.argsort(by.codes[partners], kind="stable")] - a.count
    places = np.arange(total) + np.repeat(np.cumsum(sizes)[own] - np.cumsum(counts), counts)
    return np.repeat(rows[: a.count], counts), in_order[places]


def _beside(a: Frame, b: Frame, width: int) -> Frame:
    return Frame(a.count, lambda index: a.column(index) if index < width else b.column(index - width))


_OPERATORS: dict[str, Callable[..., _Operator]] = {
    "LOGICAL_GET": _scan,
    "LOGICAL_PROJECTION": _projection,
    "LOGICAL_FILTER": _filter,
    "LOGICAL_AGGREGATE_AND_GROUP_BY": _aggregation,
    "LOGICAL_ORDER_BY": _sort,
    "LOGICAL_LIMIT": _limit,
    "LOGICAL_CROSS_PRODUCT": _cross_product,
    "LOGICAL_COMPARISON_JOIN": _join,
}
