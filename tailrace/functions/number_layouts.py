"""to_char of numbers that are already rounded and spelled.

Numbers of one shape, such as -12.50 and -34.70, have their digits in the same places. So the pattern is followed once
for each shape, and NumPy copies the digits.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.functions.number_pattern import NumberPattern, read_pattern
from tailrace.kernels.primitives import Int64s
from tailrace.model.arrow import numbers_of, text_from_parts, text_parts
from tailrace.model.errors import SqlError, SqlState

_ENDINGS = {"1": "st", "2": "nd", "3": "rd"}


def laid_out(numbers: pa.Array, patterns: pa.Array, float_digits: pa.Array) -> pa.Array:
    """The pattern is a constant, as is the number of digits that a float is sure of. That is 0 for an exact number.

    >>> laid_out(pa.array(["-1234.50", "0.25"]), pa.array(["9,990.00MI"] * 2), pa.array([0, 0])).to_pylist()
    ['1,234.50-', '    0.25 ']
    """
    if numbers.null_count == len(numbers):
        return numbers
    pattern, present = read_pattern(patterns[0].as_py()), numbers.drop_null()
    shapes = _shapes(present, pattern)
    order = np.argsort(shapes, kind="stable")
    edges, data = text_parts(present)
    texts = []
    for rows in np.split(order, np.flatnonzero(np.diff(shapes[order])) + 1):
        layout = _Layout(pattern, present[rows[0]].as_py(), float_digits[0].as_py())
        block = np.tile(np.frombuffer(bytes(layout.text), np.uint8), (len(rows), 1))
        for target, source in layout.copies.items():
            block[:, target] = data[edges[rows] + source]
        texts.append(text_from_parts(np.arange(len(rows) + 1, dtype=np.int32) * block.shape[1], block.flatten(), None))
    is_valid, places = numbers_of(numbers.is_valid()), np.zeros(len(numbers), np.int64)
    places[np.flatnonzero(is_valid)[order]] = np.arange(len(order))
    return pa.concat_arrays(texts).take(pa.array(places, mask=~is_valid))


def _shapes(numbers: pa.Array, pattern: NumberPattern) -> Int64s:
    """Return an integer for each, which is the same where the layout is."""
    unsigned = pc.ascii_ltrim(numbers, "-")
    traits = [
        pc.binary_length(unsigned),
        pc.find_substring(unsigned, "."),
        pc.starts_with(numbers, "-"),
        pc.starts_with(unsigned, "0"),
        pc.ascii_is_alpha(unsigned),
    ]
    if {"FM", "."} <= pattern.keywords:
        traits.append(pc.binary_length(pc.ascii_rtrim(unsigned, "0")))
    if pattern.keywords & {"TH", "th"}:
        traits += [pc.match_substring_regex(unsigned, f"(^|[^1]){digit}$") for digit in _ENDINGS]
    shapes = np.zeros(len(numbers), np.int64)
    for trait in traits:
        values = numbers_of(trait).astype(np.int64) + 1
        shapes = shapes * (int(values.max()) + 1) + values
    return shapes


class _Layout:
    """`text` is the result for one number. `copies` says which of its bytes are which of the number's."""

    def __init__(self, pattern: NumberPattern, number: str, float_digits: int) -> None:
        self.text, self.copies = bytearray(), dict[int, int]()
        self._pattern, self._is_tight = pattern, "FM" in pattern.keywords
        self._sign, self._digits = ("-", number[1:]) if number[0] == "-" else ("+", number)
        whole, _, fraction = self._digits.partition(".")
        decimals = len(fraction)
        if whole.isalpha():
            decimals = min(pattern.decimals, max(float_digits - len(whole), 0) if float_digits else pattern.decimals)
        if len(whole) > pattern.whole:
            self._digits = f"{'#' * pattern.whole}.{'#' * decimals}"
        self._blanks = max(pattern.whole - len(whole), 0)
        self._hides_zero = pattern.first_zero is None and self._digits[0] == "0" and decimals > 0
        self._last = self._last_shown()
        self._is_signed = bool(pattern.keywords & {"MI", "SG"}) or (
            self._sign == "+" and self._is_tight and not pattern.keywords & {"S", "PL"}
        )
        self._has_brackets = "PR" in pattern.keywords and not (
            self._sign == "+" and self._is_tight and not pattern.keywords & {"MI", "PL", "SG"}
        )
        self._places = pattern.whole + decimals + ("." in pattern.keywords) - (self._is_signed and not self._blanks)
        self._place = self._next = 0
        self._follows_digit = self._has_ended = False
        for keyword, text in pattern.pieces:
            if keyword in ("9", "0", "."):
                self._fill_place(keyword)
            else:
                self._write(self._mark(keyword) if keyword else text)

    def _last_shown(self) -> int | None:
        """Under FM, return the index of the last decimal that stays, or of the point."""
        if not (self._is_tight and "." in self._pattern.keywords and "." in self._digits):
            return None
        forced = min(len(self._digits) - 1, self._pattern.through_zeros - self._blanks)
        return max(len(self._digits.rstrip("0")) - 1, forced)

    def _write(self, text: str) -> None:
        if not self._has_ended:
            self.text += text.encode()

    @property
    def _blank(self) -> str:
        return "" if self._is_tight else " "

    def _mark(self, keyword: str) -> str:
        match keyword:
            case ",":
                return "," if self._follows_digit else self._blank
            case "L":
                return " "
            case "MI" | "PL" | "SG":
                return self._blank if (keyword, self._sign) in (("MI", "+"), ("PL", "-")) else self._sign
            case "TH" | "th" if self._sign == "+" and self._digits[0] != "#" and "." not in self._pattern.keywords:
                if not self._digits[-1].isdecimal():
                    raise SqlError(SqlState.INVALID_TEXT, f'"{self._digits}" is not a number')
                ending = "th" if self._digits[-2:-1] == "1" else _ENDINGS.get(self._digits[-1], "th")
                return ending.upper() if keyword == "TH" else ending
        return ""

    def _fill_place(self, keyword: str) -> None:
        pattern, is_leading = self._pattern, self._place < self._blanks
        shows_zero = pattern.first_zero is not None and pattern.first_zero <= self._place
        ends_in_point = self._last is not None and self._digits[self._last] == "."
        is_hidden = self._hides_zero and self._next == 0
        if not self._is_signed and (shows_zero or not is_leading) and (ends_in_point or not is_hidden):
            self._lead_with_sign()
        self._follows_digit = is_leading and shows_zero
        if is_leading:
            self._write("0" if shows_zero else self._blank)
        else:
            if self._digits[self._next : self._next + 1] == ".":
                self._write(".")
            elif is_hidden:
                self._write("0" if ends_in_point else self._blank)
            elif self._last is None or self._next <= self._last or keyword == "0":
                self._copy_digit()
            self._next = min(self._next + 1, len(self._digits))
        self._place += 1
        if self._place == self._places and self._last != self._next:
            if self._is_signed and self._has_brackets:
                self._write(">" if self._sign == "-" else " ")
            elif "S" in pattern.keywords and not pattern.sign_leads:
                self._write(self._sign)

    def _lead_with_sign(self) -> None:
        self._is_signed = True
        if "S" in self._pattern.keywords:
            self._write(self._sign if self._pattern.sign_leads else "")
        elif self._has_brackets:
            self._write("<" if self._sign == "-" else " ")
        else:
            self._write("-" if self._sign == "-" else self._blank)

    def _copy_digit(self) -> None:
        """PostgreSQL's result ends where the pattern has a place and the number has no more digits."""
        digit = self._digits[self._next : self._next + 1]
        self._follows_digit, self._has_ended = True, self._has_ended or not digit
        if digit.isdecimal() and not self._has_ended:
            self.copies[len(self.text)] = self._next + (self._sign == "-")
        self._write(digit)
