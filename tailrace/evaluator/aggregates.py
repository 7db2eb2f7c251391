"""Groups of rows, and aggregates over them."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
    merged,
)
from tailrace.kernels import groups
from tailrace.kernels.primitives import Int64s
from tailrace.model.arrow import text_parts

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
    return kind.arrow is not None and not kind.is_float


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


def aggregate(node: Node, read: Reader) -> Aggregate:
    if node["aggregate_type"] != "NON_DISTINCT" or node.get("state_export", "NONE") != "NONE" or "order_bys" in node:
        raise UnsupportedError
    arguments = [expression(child, read) for child in node.get("children", [])]
    run = _aggregate(node["qname"]["path"][-1], Kind.of(node["return_type"]), arguments)
    if "filter" not in node:
        return run
    passes = expression(node["filter"], read).run

    def filtered(frame: Frame, by: Groups) -> Vector:
        # DuckDB computes the arguments for all rows, and so fails on those that the filter discards.
        for each in arguments:
            each.run(frame)
        rows = np.flatnonzero(is_true(passes(frame)))
        return run(frame.only(rows), by.only(rows))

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
    raise UnsupportedError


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
    if by.dense:
        return value.take(rows)
    found = np.flatnonzero(rows >= 0)
    return merged([(found, value.take(rows[found]))], by.count)
