"""What a partial match must remember for DEFINE: the rows that it has picked, and its running aggregates.

Registers are lines of numbers, with a column for each partial match. A row is known by its place in the match, so
equal columns have the same future.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.engine.aggregates.folds import FloatSum, Monoid, Values, monoid_for
from tailrace.kernels.automaton import NO_ROW
from tailrace.model.times import Int64s
from tailrace.plan.partials import Fold
from tailrace.plan.row_patterns import Definitions, Pick, picked_name
from tailrace.state.arrays import Mask


class _Picked:
    """From the end: the places of the latest rows, newest first. From the start: the place, and the rows counted."""

    def __init__(self, pick: Pick) -> None:
        self.variables, self._pick = pick.variables, pick
        self.blank = np.array([NO_ROW] * (pick.offset + 1) if pick.from_end else [NO_ROW, 0])

    def place(self, lines: Int64s) -> Int64s:
        return np.asarray(lines[-1 if self._pick.from_end else 0])

    def after(self, lines: Int64s, places: Int64s, positions: Int64s) -> Int64s:
        count, offset = places.shape[1], self._pick.offset
        if self._pick.from_end:
            history = np.hstack((lines[::-1].T, places))
            return np.array([history[:, offset + 1 - back :][:, :count] for back in range(offset + 1)])
        place, before = lines[:, :, None]
        counted = np.minimum(before + np.arange(1, count + 1), offset + 1)
        is_found = (before <= offset) & (counted > offset)
        return np.array([np.where(is_found, places[:, :1] + offset - before, place), counted])


class _Folded:
    def __init__(self, variables: frozenset[int], name: str, monoid: Monoid) -> None:
        self.variables, self.name, self.monoid = variables, name, monoid
        self.blank = as_lines(monoid.identity)[:, 0]
        self.arguments = monoid.identity
        """Of the rows at hand, by position."""

    def values(self, lines: Int64s) -> Values:
        return np.ascontiguousarray(lines.T).view(self.monoid.identity.dtype).T

    def after(self, lines: Int64s, places: Int64s, positions: Int64s) -> Int64s:
        totals = np.concatenate((self.values(lines)[:, :, None], self.arguments[:, positions]), axis=2)
        if isinstance(self.monoid, FloatSum):
            # One by one, so that the rounding is the same however many rows are taken at once.
            with np.errstate(all="ignore"):
                totals = np.cumsum(totals, axis=2)
        else:
            for size in (1 << power for power in range(positions.shape[1].bit_length())):
                earlier, later = (each.reshape(len(totals), -1) for each in (totals[:, :, :-size], totals[:, :, size:]))
                totals[:, :, size:] = self.monoid.combine(earlier, later).reshape(totals[:, :, size:].shape)
        return as_lines(totals[:, :, 1:].reshape(len(totals), -1)).reshape(len(lines), *positions.shape)


class Registers:
    def __init__(self, definitions: Definitions) -> None:
        self._picks = definitions.picks
        self._picked = [_Picked(pick) for pick, _ in definitions.picks]
        partials = [(total.variables, *each) for total in definitions.totals for each in total.grouping.partials]
        self._folded = [_Folded(own, column.name, monoid_for(fold, column.type)) for own, column, fold in partials]
        self._parts: list[_Picked | _Folded] = [*self._picked, *self._folded]
        edges = np.cumsum([0, *(len(part.blank) for part in self._parts)]).tolist()
        self._lines = dict(zip(self._parts, map(slice, edges, edges[1:]), strict=True))
        self.blank: Int64s = np.concatenate([np.empty(0, np.int64), *(part.blank for part in self._parts)])
        self.picked_lines = edges[len(self._picked)]
        self.takes_runs = all(fold is not Fold.MOMENTS for *_, fold in partials)
        """Is taking many rows at once exactly like taking each in turn?"""

    def set_arguments(self, rows: pa.Table) -> None:
        for part in self._folded:
            part.arguments = part.monoid.lift(rows[part.name].combine_chunks())

    def forget_arguments(self) -> None:
        for part in self._folded:
            part.arguments = part.monoid.identity

    def after(self, lines: Int64s, variables: Int64s, places: Int64s, positions: Int64s) -> Int64s:
        """Map a run of rows to each one's variable, and return the lines after each row, along a third axis."""
        result = np.repeat(lines[:, :, None], places.shape[1], axis=2)
        for part, own in self._lines.items():
            if len(which := np.flatnonzero(is_among(variables, part.variables))):
                result[own, which] = part.after(lines[own, which], places[which], positions[which])
        return result

    def columns(self, lines: Int64s, starts: Int64s, rows: pa.Table) -> Iterator[tuple[str, pa.Array]]:
        """Yield what DEFINE reads of them."""
        for number, (picked, (_, names)) in enumerate(zip(self._picked, self._picks, strict=True)):
            places = picked.place(lines[self._lines[picked]])
            positions = pa.array(starts + places, mask=places == NO_ROW)
            yield from ((picked_name(number, name), rows[name].take(positions)) for name in names)
        yield from ((part.name, part.monoid.lower(part.values(lines[self._lines[part]]))) for part in self._folded)


def bits_of(variables: frozenset[int] | tuple[int, ...]) -> int:
    return sum(1 << each for each in {*variables})


def is_among(variables: Int64s, wanted: frozenset[int]) -> Mask:
    """A negative number is no variable."""
    found: Mask = (variables >= 0) & (bits_of(wanted) >> np.maximum(variables, 0) & 1 == 1)
    return found


def as_lines(values: Values) -> Int64s:
    return np.ascontiguousarray(values.T).view(np.int64).T
