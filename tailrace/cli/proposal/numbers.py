"""Numbers as people write them, with either decimal mark, separators of thousands and signs of currency."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text.decoded import Mask, mask
from tailrace.formats.values.parse import parse_values
from tailrace.formats.values.spellings import SEPARATORS, grouped_digits, without_thousands
from tailrace.model import types
from tailrace.model.arrow import text_from_parts, text_parts, validity_of
from tailrace.model.types import SqlType

DECIMAL_MARKS = ".,"
CURRENCY = "[$€£¥₹₩₽]"
_SEPARATORS = {mark: "".join(each for name, each in SEPARATORS.items() if name != mark) for mark in DECIMAL_MARKS}
_NUMBERS = {
    mark: rf"(?i)^[+-]?(?:(?:(?:\d+|{grouped_digits(_SEPARATORS[mark])})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?"
    r"|inf|infinity)$"
    for mark in DECIMAL_MARKS
}
_AS_NINES = bytes.maketrans(b"012345678", b"9" * 9)


def shapes_of(text: pa.StringArray) -> pa.DictionaryArray:
    """Make each digit a 9, except for a zero in front. A column has few shapes, so patterns on them cost little.

    >>> shapes_of(pa.array(["-0.25", "1,200", "3,405", "007"])).dictionary.to_pylist()
    ['-0.99', '9,999', '099']
    """
    offsets, data = text_parts(text)
    shaped, sizes = np.frombuffer(bytearray(data).translate(_AS_NINES), np.uint8), np.diff(offsets)
    starts = offsets[:-1][sizes > 0]
    starts = starts + ((data[starts] == ord("-")) & (sizes[sizes > 0] > 1))
    shaped[starts] = np.where(data[starts] == ord("0"), ord("0"), shaped[starts])
    return text_from_parts(offsets, shaped, validity_of(text)).dictionary_encode()


def any_like(text: pa.StringArray, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern).true_count)


def are_numbers(shapes: pa.DictionaryArray, mark: str) -> Mask:
    return mask(pc.match_substring_regex(shapes.dictionary, _NUMBERS[mark]).take(shapes.indices))


def without_ornaments(text: pa.StringArray) -> pa.StringArray:
    """Write amounts as numbers. A whole number in brackets is more often a code than a debt, so it stays.

    >>> without_ornaments(pa.array(["($1,200)", "12,50 €", "3.10-", "(212)"])).to_pylist()
    ['-1,200', '12,50', '-3.10', '(212)']
    """
    text = pc.replace_substring(text, "\u2212", "-")
    text = pc.replace_substring_regex(text, rf"^(?:\((.*(?:[.,]|{CURRENCY}).*)\)|(\d.*[.,]\d+)-)$", r"-\1\2")
    text = pc.replace_substring_regex(text, rf"^([+-]?){CURRENCY}[ \xa0]*(-?[\d.].*)$", r"\1\2")
    return pc.replace_substring_regex(text, rf"^(.*\d)[ \xa0]*{CURRENCY}$", r"\1")


def has_ornaments(shapes: pa.DictionaryArray) -> bool:
    return any_like(shapes.dictionary, f"{CURRENCY}|[(\u2212]|9-$")


def plain_numbers(text: pa.StringArray, mark: str) -> pa.StringArray:
    """Respell numbers whose decimal mark is `mark` as SQL has them."""
    text = without_thousands(text, _SEPARATORS[mark], mark)
    return text if mark == "." else pc.replace_substring(text, mark, ".")


@dataclass
class NumberFacts:
    """What a column's numbers need, if their decimal mark is `mark`."""

    mark: str
    has_fractions: bool = False
    is_past_bigint: bool = False
    is_past_double: bool = False
    may_be_padded: bool = False
    """It is known to count, as a month does, so that 03 is 3."""
    code: str | None = None
    """A value with a leading zero or plus, which marks it as no quantity."""
    has_bare_exponents: bool = False
    """Among whole numbers, 12E3 is an id with a letter."""

    def add(self, text: pa.StringArray, shapes: pa.DictionaryArray) -> None:
        plain = plain_numbers(shapes.dictionary, self.mark)
        self.has_fractions |= any_like(plain, r"(?i)\.|e[+-]|inf")
        is_code = pc.match_substring_regex(plain, r"^0\d|^\+\d{7,}$")
        if is_code.true_count and not (self.code or self.may_be_padded):
            self.code = text.filter(is_code.take(shapes.indices))[0].as_py()
        self.has_bare_exponents |= any_like(plain, r"^\d+[eE]\d+$")
        is_long = pc.match_substring_regex(plain, r"[\d.]{16}")
        if is_long.true_count and not (self.is_past_bigint and self.is_past_double):
            long = plain_numbers(text.filter(is_long.take(shapes.indices)), self.mark)
            self.is_past_bigint = self.is_past_bigint or parse_values(long, types.BIGINT).null_count > 0
            self.is_past_double = self.is_past_double or not _survive_as_doubles(long)

    @property
    def type(self) -> SqlType:
        if self.code or (self.has_bare_exponents and not self.has_fractions):
            return types.TEXT
        if self.has_fractions:
            return types.NUMERIC if self.is_past_double else types.DOUBLE
        return types.NUMERIC if self.is_past_bigint else types.BIGINT


def _survive_as_doubles(text: pa.StringArray) -> bool:
    def digits(numbers: pa.StringArray) -> pa.StringArray:
        return pc.ascii_trim(pc.replace_substring_regex(numbers, r"[eE].*|\D", ""), "0")

    again = parse_values(text, types.DOUBLE).cast(pa.string())
    return bool(pc.equal(digits(text), digits(again)).true_count == len(text))
