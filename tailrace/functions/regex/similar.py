"""The patterns of SIMILAR TO, as regular expressions."""

import re
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.functions.regex.programs import REMEMBERED_PATTERNS
from tailrace.model.errors import SqlError, SqlState

_PARTS = {"%": ".*", "_": ".", "(": "(?:", "\\": r"\\", ".": r"\.", "^": r"\^", "$": r"\$"}
_SEPARATORS = ("){1,1}?(", "){1,1}(?:")


def as_regexes(patterns: pa.Array, escapes: pa.Array) -> pa.Array:
    """The escape is a constant."""
    distinct = pc.unique(patterns).drop_null()
    regexes = [as_regex(each, escapes[0].as_py()) for each in distinct.to_pylist()]
    return pa.array(regexes, pa.string()).take(pc.index_in(patterns, distinct))


@lru_cache(maxsize=REMEMBERED_PATTERNS)
def as_regex(pattern: str, escape: str) -> str:
    """
    >>> print(as_regex('%#"[a_]+#"._', "#"))
    ^(?:.*){1,1}?([a_]+){1,1}(?:\\..)$
    """
    parts, separators = [], iter(_SEPARATORS)
    depth, bracket = 0, ""
    for is_escaped, character in characters_of(pattern, escape):
        if is_escaped and character == '"' and not depth:
            if (part := next(separators, None)) is None:
                message = "SQL regular expression may not contain more than two escape-double-quote separators"
                raise SqlError(SqlState.INVALID_USE_OF_ESCAPE, message)
        elif is_escaped:
            part = f"\\{character}" if character else ""
        elif depth:
            part = r"\\" if character == "\\" else character
            depth += (character == "[") - (character == "]" and bracket not in ("[", "[^"))
        else:
            part, depth, bracket = _PARTS.get(character, character), int(character == "["), ""
        bracket = (bracket + part)[:3]
        parts.append(part)
    return f"^(?:{''.join(parts)})$"


def characters_of(pattern: str, escape: str) -> list[tuple[str, str]]:
    """Return each with the escape before it, if any. An escape at the end is before nothing."""
    found = re.findall(f"({re.escape(escape)})(.?)|(.)" if escape else "()()(.)", pattern, re.DOTALL)
    return [(before, escaped or plain) for before, escaped, plain in found]
