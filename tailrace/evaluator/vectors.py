"""Types as DuckDB's plans name them, and columns of values on their way through a program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.kernels.primitives import Int64s
from tailrace.model import types
from tailrace.model.arrow import Mask, digits_of, fixed_width, numbers_of, validity_of

T = TypeVar("T")
Node = dict[str, Any]
"""An operator, an expression or a type of a bound plan, as JSON."""
Values = npt.NDArray[Any]
LARGEST = 2**63 - 1
_MOST_BYTES = 32 << 20
INTEGERS = {"SMALLINT": 2**15 - 1, "INTEGER": 2**31 - 1, "BIGINT": LARGEST, "HUGEINT": LARGEST}
"""With the largest of each that is held here."""
_ARROW = {
    "BOOLEAN": pa.bool_(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "HUGEINT": pa.decimal128(38, 0),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMP WITH TIME ZONE": pa.timestamp("us", "UTC"),
    "VARCHAR": pa.string(),
}


class UnsupportedError(Exception):
    """The evaluator cannot run this plan."""


class DeclinedError(Exception):
    """The evaluator cannot be sure of DuckDB's answer for these rows."""


@dataclass(frozen=True)
class Kind:
    """A type. One with no `arrow` type is opaque: its values can only be passed on."""

    name: str
    arrow: pa.DataType | None
    width: int = 0
    scale: int = 0

    @classmethod
    def of(cls, written: Node) -> "Kind":
        name, more = written["id"], written.get("type_info", {})
        if name == "DECIMAL":
            width, scale = more["width"], more.get("scale", 0)
            return cls(name, pa.decimal128(width, scale), width, scale)
        members = [(each["first"], cls.of(each["second"]).arrow) for each in more.get("child_types", [])]
        if name == "STRUCT" and members == [(each.name, each.type) for each in types.NUMERIC.arrow]:
            return cls("NUMERIC", types.NUMERIC.arrow)
        return cls(repr(written), None) if more else cls(name, _ARROW.get(name))

    @property
    def is_exact(self) -> bool:
        return self.name == "DECIMAL" or self.name in INTEGERS

    @property
    def is_float(self) -> bool:
        return self.name in ("FLOAT", "DOUBLE")

    @property
    def is_text(self) -> bool:
        return self.name == "VARCHAR"

    @property
    def has_numbers(self) -> bool:
        """Do its vectors have `values`?"""
        return self.is_comparable and not self.is_text

    @property
    def is_comparable(self) -> bool:
        """A plain numeric is compared only through its key."""
        return self.arrow is not None and self.name != "NUMERIC"

    @property
    def largest(self) -> int:
        return INTEGERS.get(self.name) or min(int(10**self.width) - 1, LARGEST)


BOOLEAN, BIGINT = Kind.of({"id": "BOOLEAN"}), Kind.of({"id": "BIGINT"})


class _computed_once(Generic[T]):
    """Like `functools.cached_property`, which before Python 3.12 takes a lock that all threads share."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, _: type) -> T:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


class Vector:
    """A column as Arrow, as NumPy, or both. Each form is made from the other when it is first needed.

    `values` are bool, float, or for all else int64: a decimal's are its digits. Those of NULLs mean nothing.
    `valid` is None if there is surely no NULL.
    """

    def __init__(self, kind: Kind, **forms: object) -> None:
        self.kind = kind
        vars(self).update(forms)

    @classmethod
    def of(cls, kind: Kind, values: Values, valid: Mask | None = None) -> "Vector":
        return cls(kind, values=values, valid=valid)

    @classmethod
    def nulls(cls, kind: Kind, count: int) -> "Vector":
        return cls(kind, arrow=pa.nulls(count, kind.arrow))

    @property
    def count(self) -> int:
        return len(self.values if "values" in vars(self) else self.arrow)

    @property
    def may_be_wide(self) -> bool:
        """Might it have a value beyond 64 bits?"""
        return (self.kind.name == "HUGEINT" or self.kind.width > 18) and "values" not in vars(self)

    @_computed_once
    def arrow(self) -> pa.Array:
        values, arrow_type = self.values, self.kind.arrow
        assert arrow_type is not None
        if pa.types.is_decimal(arrow_type):
            values = np.empty((len(values), 2), np.int64)
            values[:, 0], values[:, 1] = self.values, self.values >> 63
        elif values.dtype == np.int64 and arrow_type.byte_width < 8:
            values = values.astype(f"i{arrow_type.byte_width}")
        return fixed_width(values, self.valid, arrow_type)

    @_computed_once
    def valid(self) -> Mask | None:
        return validity_of(self.arrow)

    @_computed_once
    def values(self) -> Values:
        if pa.types.is_decimal(self.arrow.type):
            if (digits := digits_of(self.arrow)) is None:
                raise DeclinedError
            return digits
        if not self.kind.is_float:
            return (
                numbers_of(self.arrow) if self.kind == BOOLEAN else numbers_of(self.arrow).astype(np.int64, copy=False)
            )
        # DuckDB orders NaN after all else, and makes errors of some infinities.
        if not np.isfinite(values := numbers_of(self.arrow, "f")).all():
            raise DeclinedError
        return values

    @_computed_once
    def magnitude(self) -> int:
        """No value is further from zero."""
        return max(int(self.values.max()), -int(self.values.min())) if len(self.values) else 0

    def decline_if(self, rows: Mask) -> None:
        """NULLs do not count."""
        if (rows if self.valid is None else rows & self.valid).any():
            raise DeclinedError

    def if_small(self, copies: int) -> "Vector":
        """DuckDB repeats text without copying it, and keeps to a memory limit."""
        if copies > 1 and not self.kind.has_numbers and copies * self.arrow.nbytes > _MOST_BYTES:
            raise DeclinedError
        return self

    def take(self, rows: Int64s) -> "Vector":
        if "values" not in vars(self):
            return Vector(self.kind, arrow=self.arrow.take(fixed_width(rows, None, BIGINT.arrow)))
        return Vector.of(self.kind, self.values.take(rows), None if self.valid is None else self.valid.take(rows))


def merged(parts: Sequence[tuple[Int64s, Vector]], count: int) -> Vector:
    """Put each part's values at its rows, in turn. A row that is in none is NULL."""
    kind, valid = parts[0][1].kind, np.zeros(count, bool)
    if kind.has_numbers:
        values = np.zeros(count, parts[0][1].values.dtype)
        for rows, part in parts:
            values[rows], valid[rows] = part.values, True if part.valid is None else part.valid
        return Vector.of(kind, values, None if valid.all() else valid)
    places, first = np.zeros(count, np.int64), 0
    for rows, _ in parts:
        places[rows], valid[rows] = np.arange(first, first + len(rows)), True
        first += len(rows)
    joined = pa.concat_arrays([part.arrow for _, part in parts])
    return Vector(kind, arrow=joined.take(fixed_width(places, valid, BIGINT.arrow)))


def both_valid(a: Vector, b: Vector) -> Mask | None:
    if a.valid is None or b.valid is None:
        return b.valid if a.valid is None else a.valid
    return a.valid & b.valid


def is_true(condition: Vector) -> Mask:
    result: Mask = condition.values if condition.valid is None else condition.values & condition.valid
    return result


class Frame:
    """Some rows. Each column is made by `make` when it is first read, so none is copied that nothing reads."""

    def __init__(self, count: int, make: Callable[[int], Vector]) -> None:
        self.count = count
        self._make = make
        self._columns: dict[int, Vector] = {}
        self.calls: dict[str, Vector] = {}
        """The results of our own functions, which the SQL of an exact sum calls many times over."""

    def column(self, index: int) -> Vector:
        if index not in self._columns:
            self._columns[index] = self._make(index)
        return self._columns[index]

    def take(self, rows: Int64s) -> "Frame":
        return Frame(len(rows), lambda index: self.column(index).take(rows))

    def repeat(self, rows: Int64s) -> "Frame":
        """Like `take`, for rows that may come many times."""
        most = int(np.bincount(rows).max(initial=0))
        return Frame(len(rows), lambda index: self.column(index).if_small(most).take(rows))

    def only(self, rows: Int64s) -> "Frame":
        """Like `take`, for rows that rise."""
        return self if len(rows) == self.count else self.take(rows)
