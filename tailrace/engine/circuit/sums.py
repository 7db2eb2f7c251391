"""Sums that rows can be taken out of again. They are exact, so they neither drift nor depend on batches.

A total is stored as a word for each limb that is not zero: the limb, and in the low 12 bits its place.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.batch import running
from tailrace.engine.circuit.versions import Versions
from tailrace.functions.numeric import sums
from tailrace.functions.numeric.columns import Numerics
from tailrace.kernels import totals
from tailrace.kernels.numeric_keys import BASE, LIMB_DIGITS, MOST_DIGITS
from tailrace.kernels.primitives import Floats, Int64s
from tailrace.kernels.totals import BITS
from tailrace.model.arrow import Mask, fixed_width, numbers_of, text_parts
from tailrace.model.types import MAX_PRECISION
from tailrace.state.arrays import flat

_BINARY, _NO_CARRY = 1 << BITS, 1 << 60
_PLACE_BITS = 12
# A weight has up to three limbs.
_HEADROOM = 4
_LEAST_EXPONENT = -1074
_TOO_MANY_DIGITS = divmod(10**MAX_PRECISION, 2**64)


class Terms(NamedTuple):
    """A number for each change. `limbs` has a line for each of their limbs, of which the lowest is at `places`."""

    places: Int64s
    limbs: Int64s


class Totals(NamedTuple):
    """A line of limbs for each version. The first limb is at the place `lowest`."""

    lowest: int
    lines: Int64s


@dataclass
class Ledger:
    """Adds changes to the totals that their groups had, and lists those that they have in the end.

    Both `old` and `new` have a column for each total, in the order in which they are asked for. A version may get
    several rows of `old`, which add up.
    """

    versions: Versions
    lines: Int64s
    """For each change, its version."""
    weights: Int64s
    old: list[pa.Array]
    old_versions: Int64s
    new: list[pa.Array]

    def count(self, counts: Mask) -> Int64s:
        changes = np.zeros(len(self.versions), np.int64)
        np.add.at(changes, self.lines, self.weights * counts)
        np.add.at(changes, self.old_versions, numbers_of(self.old[len(self.new)]))
        result = running(changes, self.versions.firsts)
        self.new.append(pa.array(result[self.versions.lasts]))
        return result

    def total(self, terms: Terms, base: int = _BINARY, lowest: int | None = None) -> Totals:
        """The result begins at the place `lowest`, or below."""
        offsets, data = text_parts(self.old[len(self.new)])
        words = data[: offsets[-1]].view(np.int64)
        old_places = (words << (64 - _PLACE_BITS)) >> (64 - _PLACE_BITS)
        places = np.append(terms.places, old_places)
        lowest = int(places.min() if lowest is None else places.min(initial=lowest))
        width = int(places.max()) - lowest + len(terms.limbs) + _HEADROOM
        lines = np.zeros((len(self.versions), width), np.int64)
        cells = np.repeat(self.old_versions, np.diff(offsets) // 8) * width + old_places - lowest
        np.add.at(lines.reshape(-1), cells, words >> _PLACE_BITS)
        totals.add_terms(self.lines, terms.places - lowest, flat(terms.limbs), self.weights, base, width, lines)
        totals.run_totals(self.versions.firsts, base, width, lines)
        groups, limbs = np.nonzero(last := lines[self.versions.lasts])
        stored = last[groups, limbs] << _PLACE_BITS | (limbs + lowest) & ((1 << _PLACE_BITS) - 1)
        edges = 8 * np.searchsorted(groups, np.arange(len(last) + 1)).astype(np.int32)
        self.new.append(
            pa.Array.from_buffers(pa.binary(), len(last), [None, pa.py_buffer(edges), pa.py_buffer(stored)])
        )
        return Totals(lowest, lines)


class Result(NamedTuple):
    """A value for each version, and whether that is out of its type's range."""

    values: pa.Array
    overflows: Mask


COUNT, TOTAL = pa.int64(), pa.binary()


def stored_types(given: pa.DataType, is_scatter: bool = False) -> list[pa.DataType]:
    if is_scatter:
        return [COUNT, COUNT, TOTAL, TOTAL]
    if pa.types.is_struct(given):
        return [COUNT, COUNT, COUNT, TOTAL, TOTAL]
    return [COUNT, COUNT, COUNT, COUNT, TOTAL] if pa.types.is_floating(given) else [COUNT, TOTAL]


def sum_of(values: pa.Array, result: pa.DataType, ledger: Ledger) -> Result:
    is_present = ledger.count(np.asarray(values.is_valid())) > 0
    if pa.types.is_struct(values.type):
        return _of_numerics(Numerics.of(values), is_present, ledger)
    if pa.types.is_floating(values.type):
        return _of_floats(values, is_present, ledger)
    numbers = numbers_of(values)
    low, high = numbers.T if numbers.ndim > 1 else (words := flat(numbers), words >> 63)
    limbs = [low, low >> BITS, low >> 2 * BITS & 15 | high << 4, high >> 26, high >> 56]
    if (high == low >> 63).all():
        limbs = [low, low >> BITS, low >> 2 * BITS] if abs(low >> BITS).max() > 1 else [low]
    terms = Terms(np.zeros(len(low), np.int64), np.array([*(each & (_BINARY - 1) for each in limbs[:-1]), limbs[-1]]))
    return _as_whole_numbers(ledger.total(terms).lines, is_present, result)


def scatter_of(values: pa.Array, ledger: Ledger) -> Result:
    """n * sum(x * x) - sum(x) ** 2, rounded only at the end."""
    floats = numbers_of(values, "f").astype(np.float64)
    counts, is_spoiled = ledger.count(np.asarray(values.is_valid())), ledger.count(~np.isfinite(floats)) > 0
    terms = _float_terms(floats)
    own, squares = flat(terms.limbs.T), np.zeros((len(floats), 2 * len(terms.limbs) + 1), np.int64)
    totals.add_products(own, own, len(own), 1, squares)
    totals.run_totals(np.arange(len(own)), _BINARY, squares.shape[1], squares)
    first = ledger.total(terms)
    second = ledger.total(Terms(2 * terms.places, squares.T), lowest=2 * first.lowest)
    first_lines = np.pad(first.lines, ((0, 0), (first.lowest - second.lowest // 2, 0)))
    second_lines = np.pad(second.lines, ((0, 0), (second.lowest % 2, 0)))
    lines = np.zeros((len(counts), max(2 * first_lines.shape[1], second_lines.shape[1] + 3) + 1), np.int64)
    limbs = np.column_stack([counts >> shift & (_BINARY - 1) for shift in (0, BITS, 2 * BITS)])
    totals.add_products(limbs, second_lines, len(lines), 1, lines)
    totals.add_products(first_lines, first_lines, len(lines), -1, lines)
    totals.run_totals(np.arange(len(lines)), _BINARY, lines.shape[1], lines)
    scatter = _rounded(lines, BITS * (second.lowest // 2 * 2) + 2 * _LEAST_EXPONENT)
    return Result(pa.array(np.where(is_spoiled, np.nan, scatter), mask=counts == 0), np.isinf(scatter) & ~is_spoiled)


def _of_floats(values: pa.Array, is_present: Mask, ledger: Ledger) -> Result:
    floats = numbers_of(values, "f").astype(np.float64)
    special = _not_finite(floats, ledger)
    # Only negative zeros add up to one.
    has_others = ledger.count(np.asarray(values.is_valid()) & ((floats != 0) | ~np.signbit(floats))) > 0
    lowest, lines = ledger.total(_float_terms(floats))
    total = np.where(has_others, _rounded(lines, BITS * lowest + _LEAST_EXPONENT), -0.0)
    is_finite = special == 0
    return Result(pa.array(np.where(is_finite, total, special), mask=~is_present), np.isinf(total) & is_finite)


def _of_numerics(values: Numerics, is_present: Mask, ledger: Ledger) -> Result:
    special = _not_finite(np.where(values.present, values.stand_ins, 0), ledger)
    own_scales, count = values.scales * values.is_finite, len(values)
    # The scale is the greatest of any row's, so the rows of each are counted.
    lowest, lines = ledger.total(Terms(own_scales, values.is_finite.astype(np.int64)[None]), _NO_CARRY)
    scales = np.where(lines != 0, np.arange(lines.shape[1]) + lowest, 0).max(axis=1)
    after = -(-int(own_scales.max()) // LIMB_DIGITS)
    before = max(-(-min(values.greatest_exponent, MOST_DIGITS) // LIMB_DIGITS), 1)
    limbs, _ = sums.split(values, before + after, after)
    lowest, lines = ledger.total(Terms(np.full(count, -after), limbs), BASE, lowest=0)
    overflows = lines[:, MOST_DIGITS // LIMB_DIGITS - lowest :].any(axis=1)
    is_finite = special == 0
    total = sums.joined(lines.T * ~overflows, -lowest, scales * is_finite).with_floats(~is_finite, special)
    return Result(total.only(is_present).arrow, overflows & is_finite)


def _not_finite(floats: Floats, ledger: Ledger) -> Floats:
    """Return each version's sum if it is infinite or NaN, and otherwise 0. A NaN counts as infinite both ways."""
    up, down = ledger.count(~(floats < np.inf)) > 0, ledger.count(~(floats > -np.inf)) > 0
    return np.select([up & down, up, down], [np.nan, np.inf, -np.inf])


def _float_terms(floats: Floats) -> Terms:
    """Count in units of the least double. What is not finite counts as 0."""
    bits = np.where(np.isfinite(floats), floats, 0).view(np.int64)
    exponents = bits >> 52 & 0x7FF
    digits = bits & (2**52 - 1) | (exponents > 0).astype(np.int64) << 52
    places, shifts = np.divmod(np.maximum(exponents - 1, 0), BITS)
    # A zero must not widen the range of places.
    places[digits == 0] = places.max() or -_LEAST_EXPONENT // BITS
    limbs = np.array([digits << shifts, digits >> (BITS - shifts), digits >> (2 * BITS - shifts)]) & (_BINARY - 1)
    return Terms(places, limbs * (bits >> 63 | 1))


def _rounded(lines: Int64s, exponent: int) -> Floats:
    fractions, exponents = np.empty(len(lines)), np.empty(len(lines), np.int64)
    totals.round_totals(lines, lines.shape[1], fractions, exponents)
    with np.errstate(over="ignore", under="ignore"):
        return np.ldexp(fractions, (exponents + exponent).astype(np.int32))


def _as_whole_numbers(lines: Int64s, is_present: Mask, result: pa.DataType) -> Result:
    is_negative, limbs = (lines < 0).any(axis=1), abs(lines).T.astype(np.uint64)
    low, high = limbs[0] | limbs[1] << 30 | limbs[2] << 60, limbs[2] >> 4 | limbs[3] << 26 | limbs[4] << 56
    most_high, most_low = _TOO_MANY_DIGITS if pa.types.is_decimal(result) else (0, 2**63)
    overflows = (limbs[4] >> 7 > 0) | limbs[5:].any(axis=0) | (high > most_high)
    overflows |= (high == most_high) & (low >= most_low)
    low, high = np.where(is_negative, -low, low), np.where(is_negative, ~high + (low == 0), high)
    values = np.column_stack((low, high)) if pa.types.is_decimal(result) else low
    return Result(fixed_width(values, is_present & ~overflows, result), overflows)
