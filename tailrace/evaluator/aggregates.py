"""Groups of rows, and aggregates over them."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.evaluator.arithmetic import checked
from tailrace.evaluator.expressions import Expression, Reader, expression
from tailrace.evaluator.vectors import (
    BIGINT,
    DeclinedError,
    Frame,
    Kind,
    Node,
    UnsupportedError,
    Vector,
    is_true,
)
from tailrace.functions.numeric.columns import Numerics
from tailrace.kernels import groups
from tailrace.kernels.numeric_sums import extreme_rows
from tailrace.kernels.primitives import Int64s
from tailrace.model import types
from tailrace.model.arrow import fixed_width, numbers_of, text_parts

_SEED = secrets.randbits(63)
_MINUS_ZERO = -(2**63)


@dataclass(frozen=True)
class Groups:
    """Each row has a code below `count`. Unless it is `dense`, a code may have no row."""

    codes: Int64s
    count: int
    dense: bool = True

    def only(self, rows: Int64s) -> "Groups":
        return self if len(rows) == len(self.codes) else Groups(self.codes[rows], self.count, dense=False)

    def sizes(self) -> Int64s:
        groups.count_rows(self.codes, sizes := np.zeros(self.count, np.int64))
        return sizes


Aggregate = Callable[[Frame, Groups], Vector]


def can_be_key(kind: Kind) -> bool:
    return kind.is_comparable and not kind.is_float


def grouped(keys: Sequence[Vector], count: int) -> tuple[Groups, Int64s]:
    """Return the groups of rows with equal keys, and the first row of each. NULL is a key like any other."""
    numbers = [key for key in keys if not key.kind.is_text]
    words = [key.valid for key in keys if key.valid is not None]
    words += [key.values if key.valid is None else np.where(key.valid, key.values, 0) for key in numbers]
    texts = [key.arrow if key.valid is None else key.arrow.fill_null("") for key in keys if key.kind.is_text]
    prefix = words.pop().astype(np.int64, copy=False) if words and len(words + texts) > 1 else np.zeros(count, np.int64)
    slots = np.empty(2 << (count * 5 // 8).bit_length(), np.int64)
    found = np.empty((count, groups.KEY_WORDS), np.int64)
    for column in (*words, *texts):
        slots.fill(0)
        codes = np.empty(count, np.int64)
        if isinstance(column, pa.Array):
            distinct = groups.text_codes(prefix, *text_parts(column), _SEED, slots, found, codes)
        else:
            distinct = groups.word_codes(prefix, column.astype(np.int64, copy=False), _SEED, slots, found, codes)
        prefix = codes
    return Groups(prefix, distinct), found[:distinct, 0].copy()


def is_test_of_sum(node: Node) -> bool:
    """Tests of its inputs stand beside each sum of floats. They are read only where that is declined anyway."""
    names = [each.get("qname", {}).get("path", [""])[-1] for each in (node, *node.get("children", []))]
    return names in (["bool_and", "isfinite"], ["bool_and", "signbit"])


def aggregate(node: Node, read: Reader) -> Aggregate:
    if node["aggregate_type"] != "NON_DISTINCT" or node.get("state_export", "NONE") != "NONE" or "order_bys" in node:
        raise UnsupportedError
    arguments = [expression(child, read) for child in node.get("children", [])]
    name, kind = node["qname"]["path"][-1], Kind.of(node["return_type"])
    if "filter" not in node:
        return _aggregate(name, kind, arguments)
    passes = expression(node["filter"], read).run
    computed = [replace(each, run=partial(Frame.column, index=index)) for index, each in enumerate(arguments)]
    run = _aggregate(name, kind, computed)

    def filtered(frame: Frame, by: Groups) -> Vector:
        # DuckDB computes the arguments for all rows, and so fails on those that the filter discards.
        values = Frame(frame.count, [each.run(frame) for each in arguments].__getitem__)
        rows = np.flatnonzero(is_true(passes(frame)))
        return run(values.only(rows), by.only(rows))

    return filtered


def _aggregate(name: str, kind: Kind, arguments: list[Expression]) -> Aggregate:
    kinds = [each.kind for each in arguments]
    if name == "count_star" or (name == "count" and arguments[0].constant and arguments[0].constant.valid is None):
        return lambda _, by: Vector.of(BIGINT, by.sizes())
    if name == "count":
        return lambda frame, by: Vector.of(BIGINT, _with_values(arguments[0].run(frame), by)[1].sizes())
    # DuckDB multiplies a constant, which rounds otherwise than adding it does.
    if name == "sum" and (kinds[0].is_exact or (kinds[0].name == "DOUBLE" and not arguments[0].constant)):
        return lambda frame, by: _sum(kind, *_with_values(arguments[0].run(frame), by))
    if name == "first" and kind.arrow is not None:
        return lambda frame, by: _pick(arguments[0].run(frame), np.zeros(frame.count, np.int64), by)
    if name in ("min", "max", "arg_min_null", "arg_max_null") and kinds[-1].has_numbers and kind == kinds[0]:
        return partial(_extreme, arguments[0], arguments[-1], "max" in name)
    if name in ("min", "max") and kind == kinds[0] and kind.name == "NUMERIC":
        return lambda frame, by: _extreme_numeric(name == "max", *_with_values(arguments[0].run(frame), by))
    if name == "list" and kinds[0].name == "NUMERIC":
        return partial(_no_list, kind)
    raise UnsupportedError


def _no_list(kind: Kind, frame: Frame, by: Groups) -> Vector:
    """An exact sum lists the values that are too long for its limbs, and there seldom are any."""
    if frame.count:
        raise DeclinedError
    return Vector(kind, arrow=pa.nulls(by.count, types.NUMERIC.as_array.arrow))


def _extreme_numeric(is_greatest: bool, value: Vector, by: Groups) -> Vector:
    own, rows = Numerics.of(value.arrow), np.full(by.count, -1)
    extreme_rows(by.codes, own.offsets, own.keys, own.scales, 1 if is_greatest else -1, rows)
    return Vector(value.kind, arrow=value.arrow.take(pa.array(rows, mask=rows < 0)))


def _with_values(value: Vector, by: Groups) -> tuple[Vector, Groups]:
    if value.valid is None:
        return value, by
    rows = np.flatnonzero(value.valid)
    return value.take(rows), by.only(rows)


def _sum(kind: Kind, value: Vector, by: Groups) -> Vector:
    totals, valid = np.zeros(by.count, value.values.dtype), None if by.dense else by.sizes() > 0
    if kind.is_float:
        groups.add_floats(by.codes, value.values, totals)
        if not np.isfinite(totals).all():
            raise DeclinedError
        if not totals.all():
            value.decline_if(value.values.view(np.int64) == _MINUS_ZERO)
        return Vector.of(kind, totals, valid)
    if groups.add_integers(by.codes, value.values, totals):
        raise DeclinedError
    return checked(Vector.of(kind, totals, valid))


def _extreme(shown: Expression, ranked: Expression, is_greatest: bool, frame: Frame, by: Groups) -> Vector:
    """Return what is `shown` of the row where `ranked` is least or greatest."""
    rank = ranked.run(frame)
    value = rank if shown is ranked else shown.run(frame)
    if rank.valid is not None and shown is not ranked:
        raise DeclinedError
    if rank.valid is not None:
        rank, by = _with_values(rank, by)
        value = rank
    if rank.may_be_wide:
        words, rows = numbers_of(rank.arrow).reshape(-1), np.full(by.count, -1)
        groups.least_wide_rows(by.codes, words, -int(is_greatest), rows)
        return _at_rows(value, rows, by)
    ranks = rank.values
    if rank.kind.is_float:
        # These words are in the order of the floats. Which of 0 and -0 wins is DuckDB's affair.
        bits = ranks.astype(np.float64, copy=False).view(np.int64)
        rank.decline_if(bits == _MINUS_ZERO)
        ranks = np.where(bits < 0, _MINUS_ZERO - bits, bits)
    ranks = ranks.astype(np.int64, copy=False)
    return _pick(value, ~ranks if is_greatest else ranks, by)


def _pick(value: Vector, ranks: Int64s, by: Groups) -> Vector:
    groups.least_rows(by.codes, ranks, rows := np.full(by.count, -1))
    return _at_rows(value, rows, by)


def _at_rows(value: Vector, rows: Int64s, by: Groups) -> Vector:
    """A group that has no row has -1."""
    if by.dense:
        return value.take(rows)
    return Vector(value.kind, arrow=value.arrow.take(fixed_width(rows, rows >= 0, BIGINT.arrow)))
