"""Lines of a log as rows: a web server's access log, or any other through a pattern with named groups.

Patterns run in RE2, which takes time in proportion to the line, whatever the pattern.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text.decoded import Decoded, Verdicts, mask, matches
from tailrace.formats.text.headers import named_columns
from tailrace.formats.text.records import Records
from tailrace.formats.values.parse import parse_column
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import TextLayout

ACCESS_LOG_FIELDS = {
    "client": types.TEXT,
    "ident": types.TEXT,
    "remote_user": types.TEXT,
    "ts": types.TIMESTAMPTZ,
    "request": types.TEXT,
    "method": types.TEXT,
    "path": types.TEXT,
    "protocol": types.TEXT,
    "status": types.INTEGER,
    "bytes": types.BIGINT,
    "referer": types.TEXT,
    "user_agent": types.TEXT,
    "extra": types.TEXT,
    "vhost": types.TEXT,
}
"""Each with a type that fits all its values. A client is text, since it may be a host's name."""
_OTHER_NAMES = {
    "client": ("remote_addr", "remote_host", "client_ip", "ip", "host"),
    "remote_user": ("user", "username"),
    "ts": ("time_local", "time", "timestamp"),
    "method": ("request_method",),
    "path": ("request_uri", "uri", "url"),
    "protocol": ("server_protocol",),
    "bytes": ("body_bytes_sent", "size"),
    "referer": ("http_referer", "referrer"),
    "user_agent": ("http_user_agent", "agent"),
}
_QUOTED = r'(?:[^"\\]|\\.)*'
# No word of a user's name starts with a dash, or a line with a prefix would have its fields in the wrong places.
# No extra field of the common format starts with a quote, or a combined line that was cut off would pass for one.
_ACCESS_LOG = (
    r"^(?:(?P<vhost>[^\s:]+:\d+) )?(?P<client>\S+(?:, \S+)*) (?P<ident>\S+) "
    r"(?P<remote_user>\S+|[^\s-]\S*(?: [^\s-]\S*)+) \[(?P<ts>[^\]]+)\] "
    rf'"(?P<request>{_QUOTED})" (?P<status>\d{{3}}|-) (?P<bytes>\d+|-)'
    rf'(?: "(?P<referer>{_QUOTED})" "(?P<user_agent>{_QUOTED})"(?:\s+(?P<extra>.*\S))?'
    r'|\s+(?P<rest>[^"\s](?:.*\S)?))?\s*$'
)
_REQUEST = r"^(?P<method>[A-Z][A-Z_-]*) +(?P<path>\S.*?)(?: +(?P<protocol>[A-Z]+/\d[\d.]*))? *$"
_NO_MATCH = "the line does not match PATTERN"
_NO_ACCESS_LOG = "the line is not in the common or combined format of access logs; for another, give the option PATTERN"
_ESCAPED_FIELDS = ("remote_user", "request", "referer", "user_agent")
# An opening parenthesis counts only outside literal text, an escape and a class of characters.
_PATTERN_PART = re.compile(
    r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|\(\?<(?=\w)|\((?!\?)", re.DOTALL
)


class LogReader:
    """It fills only the columns that a field names. The stream or table gives the others their defaults."""

    def __init__(self, columns: tuple[Column, ...], layout: TextLayout) -> None:
        self._layout = layout
        self._fields = fields_for(columns, layout)

    def read(self, records: Records) -> Iterator[Decoded]:
        lines, layout = records.lines, self._layout
        verdicts = Verdicts(lines, records.first_line + np.arange(len(lines)), matches(lines, rb"^\s*$"), layout)
        verdicts.check_bytes(pc.binary_length(lines).to_numpy())
        sound, unmatched = verdicts.sound, np.zeros(len(lines), bool)
        found = fields_in(pc.ascii_rtrim(lines.take(sound).cast(pa.string()), "\r\n"), layout)
        unmatched[sound] = mask(found.is_null())
        verdicts.refuse(unmatched, SqlState.BAD_COPY_FORMAT, _NO_MATCH if layout.pattern else _NO_ACCESS_LOG)
        found = found.drop_null()
        texts = [found.field(name) for name in self._fields.values()]
        values = [parse_column(text, column, layout) for text, column in zip(texts, self._fields, strict=True)]
        yield verdicts.decoded(list(self._fields), texts, values)


def fields_for(columns: Sequence[Column], layout: TextLayout) -> dict[Column, str]:
    """Return the field that fills each column. Raise if no row could be good."""
    names = field_names(layout)
    found = {column: name for name, column in zip(names, named_columns(names, columns), strict=True) if column}
    if layout.pattern is None:
        others = {other: name for name, each in _OTHER_NAMES.items() for other in each}
        found |= {each: others[each.name.lower()] for each in columns if each.name.lower() in others}
    for column in columns:
        if column not in found and (column.needs_value or not found):
            what = "the access log has no field" if layout.pattern is None else "PATTERN has no group"
            message = f'{what} for column "{column.name}", but only {", ".join(names)}'
            raise SqlError(SqlState.UNDEFINED_COLUMN, message)
    return {column: found[column] for column in columns if column in found}


def field_names(layout: TextLayout) -> list[str]:
    """Raise if the layout's pattern is not valid."""
    if layout.pattern is None:
        return list(ACCESS_LOG_FIELDS)
    try:
        names = [each.name for each in pc.extract_regex(pa.array([""]), _with_only_named_groups(layout.pattern)).type]
    except pa.ArrowInvalid as error:
        fault = str(error).removeprefix("Invalid regular expression: ")
        hint = "The syntax is that of RE2, which has no lookahead, lookbehind or backreferences."
        raise SqlError(SqlState.INVALID_REGULAR_EXPRESSION, f"PATTERN is not valid: {fault}", hint=hint) from None
    if len(set(names)) < len(names):
        raise SqlError(SqlState.INVALID_REGULAR_EXPRESSION, "PATTERN has two groups of the same name")
    if not names:
        message = r"PATTERN needs a named group for each column, such as (?<status>\d+)"
        raise SqlError(SqlState.INVALID_REGULAR_EXPRESSION, message)
    return names


def fields_in(lines: pa.StringArray, layout: TextLayout) -> pa.StructArray:
    """Return the text of each line's fields, or NULL for a line that does not match. The lines have no line ends."""
    if layout.pattern is None:
        found = pc.extract_regex(lines, _ACCESS_LOG)
        texts = _access_log_fields(found)
    else:
        found = pc.extract_regex(lines, _with_only_named_groups(layout.pattern))
        texts = {field.name: values for field, values in zip(found.type, found.flatten(), strict=True)}
    nulls = pa.array(["", layout.null if layout.pattern else layout.null or "-"])
    values = [pc.if_else(pc.is_in(text, nulls), None, text) for text in texts.values()]
    return pa.StructArray.from_arrays(values, list(texts), mask=found.is_null())


def _access_log_fields(found: pa.StructArray) -> dict[str, pa.StringArray]:
    texts = {field.name: values for field, values in zip(found.type, found.flatten(), strict=True)}
    # Apache writes an empty user's name in quotes.
    texts["remote_user"] = pc.if_else(pc.equal(texts["remote_user"], '""'), "", texts["remote_user"])
    texts |= {name: _unescaped(texts[name]) for name in _ESCAPED_FIELDS}
    texts["extra"] = pc.binary_join_element_wise(texts["extra"], texts["rest"], "")
    method, path, protocol = pc.extract_regex(texts["request"], _REQUEST).flatten()
    # Only the oldest requests have no protocol, and they have a path from the root. Others are garbage.
    is_request = pc.or_(pc.not_equal(protocol, ""), pc.starts_with(path, "/"))
    texts |= {"method": pc.if_else(is_request, method, None), "path": pc.if_else(is_request, path, None)}
    texts["protocol"] = protocol
    return {name: texts[name] for name in ACCESS_LOG_FIELDS}


def _unescaped(text: pa.StringArray) -> pa.StringArray:
    r"""Undo Apache's and nginx's escapes of a quote and a backslash. The others may stand for bytes that are no text.

    >>> print(_unescaped(pa.array([r'\"a\x22 \\x22 \x5C \x16']))[0])
    "a" \x22 \ \x16
    """
    if not pc.any(pc.match_substring(text, "\\")).as_py():
        return text
    # No line holds a NUL, so one can stand in for a backslash meanwhile.
    for escape, character in (("\\\\", "\0"), ("\\x5C", "\0"), ('\\"', '"'), ("\\x22", '"'), ("\0", "\\")):
        text = pc.replace_substring(text, escape, character)
    return text


def _with_only_named_groups(pattern: str) -> str:
    r"""Arrow takes no group without a name.

    >>> print(_with_only_named_groups(r"(?<n>(a|b)+) \( [(]"))
    (?P<n>(?:a|b)+) \( [(]
    """
    return _PATTERN_PART.sub(lambda part: {"(": "(?:", "(?<": "(?P<"}.get(part[0], part[0]), pattern)
