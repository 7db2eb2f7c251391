"""What the options THOUSANDS and MISSING allow a feed's values to look like."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

SEPARATORS = {",": ",", ".": ".", "'": "'\u2019", " ": " \u00a0\u202f\u2009"}
"""For each value of THOUSANDS, the characters that programs write for it."""


def grouped_digits(separators: str) -> str:
    """Return a pattern for a whole number in groups of three digits, or as in India's 12,34,567."""
    mark = f"[{separators}]"
    return rf"[1-9](?:\d{{0,2}}(?:{mark}\d{{3}})+|\d?(?:{mark}\d\d)+{mark}\d{{3}})"


def without_thousands(text: pa.StringArray, separators: str, decimal: str) -> pa.StringArray:
    """Separators that stand elsewhere than between groups stay, so that such a value is no number.

    >>> without_thousands(pa.array(["-1,234.50", "1,23"]), ",", ".").to_pylist()
    ['-1234.50', '1,23']
    """
    number = rf"^\s*[+-]?{grouped_digits(separators)}(?:{re.escape(decimal)}\d*)?\s*$"
    is_grouped = pc.match_substring_regex(text, number).fill_null(False)
    if not is_grouped.true_count:
        return text
    plain = text.filter(is_grouped)
    for separator in separators:
        plain = pc.replace_substring(plain, separator, "")
    return pc.replace_with_mask(text, is_grouped, plain)


def without_missing(text: pa.StringArray, markers: Sequence[str]) -> pa.StringArray:
    """Return NULL for each marker, in any case and with any spaces around it. `markers` are in lower case."""
    is_missing = pc.is_in(pc.ascii_lower(pc.ascii_trim_whitespace(text)), pa.array(markers, pa.string()))
    return pc.if_else(is_missing, None, text) if is_missing.true_count else text
