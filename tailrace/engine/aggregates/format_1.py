"""The partial aggregates of format 1 as today's.

It summed plain numerics as decimals and quotients as doubles. For a variance of exact numbers it had the moments, as
doubles, where there are now a sum, a sum of squares and a count. FIRST and LAST went by cqseq alone.
"""

from collections.abc import Sequence
from decimal import Context, Decimal, localcontext

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.format_1 import converted, retyped
from tailrace.engine.aggregates.folds import PICKS, Values, monoid_for
from tailrace.engine.streams.order import order_keys
from tailrace.functions.numeric import sums
from tailrace.functions.numeric.columns import Numerics, read
from tailrace.model import types
from tailrace.model.arrow import numbers_of
from tailrace.model.definitions import Column
from tailrace.model.times import EARLIEST, Int64s
from tailrace.model.types import SqlType
from tailrace.plan.partials import Fold, Grouping, Uses, is_stream_order
from tailrace.state.format_1 import NotCarriedError

_MOMENTS = types.DOUBLE.as_array
_PLAIN_SCALE = 9
_SURE_DIGITS, _SURE_DIGITS_OF_DEVIATIONS = 14, 12
_EXACT = Context(prec=120)


class PartialsChange:
    """`old` are the types of format 1's partials, and `columns` today's."""

    def __init__(self, old: Sequence[SqlType], columns: Sequence[Column], uses: Uses | None) -> None:
        if uses is None:
            raise NotCarriedError("nothing says which of its partial aggregates is which")
        if len(uses) != len(old) or any(len(use) > 1 and kind != _MOMENTS for use, kind in zip(uses, old, strict=True)):
            raise NotCarriedError("it now keeps other partial aggregates")
        self.old_types, self._uses, self._types = old, uses, {column.name: column.type for column in columns}
        self.times: dict[str, Int64s | int] = {each.name: EARLIEST for each in columns if is_stream_order(each)}
        """For each partial that was a cqseq and is now in stream order, what stands for the times that it lacks."""
        prefix = columns[0].name.rpartition("part")[0] if columns else ""
        self.old_names = [f"{prefix}part{index}" for index in range(len(old))]
        self.matters = [(name,) for name in self._types] != list(uses) or [c.type.duck for c in columns] != [
            kind.duck for kind in old
        ]

    def rows(self, rows: pa.Table) -> pa.Table:
        """Replace the partials, or their arguments, where they stand among the columns."""
        if not self.matters or self.old_names[0] not in rows.column_names:
            return rows
        first = min(map(rows.column_names.index, self.old_names))
        new = self._arrays([rows[name].combine_chunks() for name in self.old_names])
        rows = rows.drop_columns(self.old_names)
        for offset, name in enumerate(self._types):
            rows = rows.add_column(first + offset, name, new[name])
        return rows

    def picks(self, rows: pa.Table) -> pa.Table:
        """Like `rows`, for those that have only the values of FIRST."""
        names = {old: use[0] for old, use in zip(self.old_names, self._uses, strict=True)}
        return retyped(rows.rename_columns([names.get(name, name) for name in rows.column_names]), self._types)

    def _arrays(self, old: Sequence[pa.Array | None]) -> dict[str, pa.Array]:
        new = {}
        for use, kind, values in zip(self._uses, self.old_types, old, strict=True):
            if use[0] in self.times and values is not None:
                new[use[0]] = pc.if_else(values.is_valid(), order_keys(self.times[use[0]], numbers_of(values)), None)
            elif len(use) == 1 and values is not None:
                target = self._types[use[0]]
                new[use[0]] = values if kind.duck == target.duck else converted(values, target)
        for use, values in zip(self._uses, old, strict=True):
            if len(use) > 1:
                derived = _of_moments(values, self._types[use[0]], self._types[use[1]], new.get(use[0]))
                new = dict(zip(use, derived, strict=True)) | new
        return new


class GroupingChange(PartialsChange):
    """For the partials that operators keep up to date themselves, as lines of numbers."""

    def __init__(self, old: Sequence[tuple[Fold, SqlType]], grouping: Grouping) -> None:
        super().__init__([kind for _, kind in old], [column for column, _ in grouping.partials], grouping.uses)
        self._folds = {column.name: fold for column, fold in grouping.partials}
        self.old_folds = [fold for fold, _ in old]
        self.old_monoids = [monoid_for(*each) for each in old]
        if self.old_folds != [self._folds[use[0]] if len(use) == 1 else Fold.MOMENTS for use in self._uses]:
            raise NotCarriedError("it now keeps other partial aggregates")

    def lines(self, old: Sequence[Values | None]) -> list[Values | None]:
        """Take each partial's lines. Those of FIRST and LAST are rows' ids, if there are any, and stay."""
        arrays = [
            None if lines is None or fold in PICKS else monoid.lower(lines)
            for lines, fold, monoid in zip(old, self.old_folds, self.old_monoids, strict=True)
        ]
        kept = {
            use[0]: lines
            for use, lines, fold, kind in zip(self._uses, old, self.old_folds, self.old_types, strict=True)
            if len(use) == 1 and (fold in PICKS or kind.duck == self._types[use[0]].duck)
        }
        new = self._arrays(arrays)
        return [kept[name] if name in kept else self._lifted(name, new[name]) for name in self._types]

    def _lifted(self, name: str, values: pa.Array) -> Values:
        if (fold := self._folds[name]) is Fold.COUNT:
            return np.array([pc.fill_null(values, 0).to_numpy()])
        monoid = monoid_for(fold, self._types[name])
        if self._types[name] == types.NUMERIC:
            sums.folded(monoid.lower(monoid.lift(values)))
        return monoid.lift(values)


def _of_moments(moments: pa.Array, of_sum: SqlType, of_squares: SqlType, known: pa.Array | None) -> list[pa.Array]:
    """Return sums, sums of squares and counts. The argument of one row's moments is a double.

    Each is rounded to the digits that a double is sure of, which for everyday amounts gives the exact value.
    """
    known_sums = converted(known, types.NUMERIC) if known is not None else pa.nulls(len(moments), types.NUMERIC.arrow)
    lines: list[tuple[str | None, str | None, int | None]] = []
    with localcontext(_EXACT):
        for each, text in zip(moments.to_pylist(), Numerics.of(known_sums).text.to_pylist(), strict=True):
            count, mean, deviations = map(Decimal, (1, each, 0) if isinstance(each, float) else each or (0, 0, 0))
            if not count:
                lines.append((None, None, None))
                continue
            scale = 0 if of_sum.is_integer else of_sum.scale
            total = Decimal(text) if text else _rounded(count * mean, scale, count * mean, _SURE_DIGITS, _PLAIN_SCALE)
            squares = deviations + total * total / count
            squares = _rounded(squares, scale and 2 * scale, deviations, _SURE_DIGITS_OF_DEVIATIONS, 2 * _PLAIN_SCALE)
            lines.append((f"{total:f}", f"{squares:f}", int(count)))
    totals, squared, counts = ([line[index] for line in lines] for index in range(3))
    return [_from_text(totals, of_sum), _from_text(squared, of_squares), pa.array(counts, pa.int64())]


def _rounded(value: Decimal, scale: int | None, source: Decimal, digits: int, most: int) -> Decimal:
    """With no `scale`, it keeps the decimals of its `source`'s first `digits`, up to `most`."""
    if scale is not None:
        return round(value, scale)
    return round(value, min(max(digits - 1 - source.adjusted(), 0), most) if source else most).normalize()


def _from_text(texts: Sequence[object], target: SqlType) -> pa.Array:
    text = pa.array(texts, pa.string())
    return read(text).arrow if target == types.NUMERIC else text.cast(target.arrow)
