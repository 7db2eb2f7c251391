"""DuckDB's errors as PostgreSQL's."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from tailrace.duck.quoting import RAISED_PREFIX
from tailrace.model.errors import Canceled, SqlError, SqlState, disk_failed, disk_full
from tailrace.model.types import NUMERIC

# The first pattern found in the message decides. An Arrow reader passes on the text but not the class.
_STATES = [
    (re.compile(pattern, re.IGNORECASE), state)
    for pattern, state in (
        (r"^Invalid Input Error: (Division|Modulo) by zero", SqlState.DIVISION_BY_ZERO),
        (r"^Invalid Input Error: More than one row", SqlState.CARDINALITY_VIOLATION),
        (r"^(Out of Range|Invalid Input) Error: cannot take square root", SqlState.INVALID_POWER),
        (r"^(Out of Range|Invalid Input) Error: cannot take logarithm", SqlState.INVALID_LOGARITHM),
        (r"^Invalid Input Error: \w+ is undefined outside", SqlState.OUT_OF_RANGE),
        (r"^Binder Error: PERCENTILEs can only take", SqlState.OUT_OF_RANGE),
        (r"^Binder Error: LIMIT/OFFSET cannot be negative", SqlState.INVALID_LIMIT),
        (
            r"^Invalid Input Error: (missing|unexpected|invalid|bad|no argument)[^:]*: ",
            SqlState.INVALID_REGULAR_EXPRESSION,
        ),
        (
            r"^(Conversion|Out of Range) Error: (date and time not in|(date|timestamp|interval)\b.* out of range)",
            SqlState.DATETIME_OUT_OF_RANGE,
        ),
        (r"^\w[\w ]* Error: Like pattern must not end with escape", SqlState.INVALID_ESCAPE),
        (r"^Out of Range Error: Invalid RANGE (PRECEDING|FOLLOWING)", SqlState.INVALID_FRAME_OFFSET),
        (r"^Out of Range Error", SqlState.OUT_OF_RANGE),
        (r"^Conversion Error: Unimplemented type for cast", SqlState.DATATYPE_MISMATCH),
        (r"^Conversion Error: (date|time|timestamp) field value out of range", SqlState.DATETIME_OUT_OF_RANGE),
        (r"^Conversion Error: (invalid (date|time)|.* to INTERVAL)", SqlState.INVALID_DATETIME),
        (
            r"^Conversion Error: .*(out of range|overflow|Could not cast value|Failed to cast decimal)",
            SqlState.OUT_OF_RANGE,
        ),
        (r"^Conversion Error", SqlState.INVALID_TEXT),
        (r"^Constraint Error: NOT NULL", SqlState.NOT_NULL_VIOLATION),
        (r"^Constraint Error: CHECK", SqlState.CHECK_VIOLATION),
        (r"^(Constraint|Transaction\w*) Error: .*(duplicate key|unique)", SqlState.UNIQUE_VIOLATION),
        (r"^Transaction\w* Error.*(could not allocate|failed to (pin|allocate))", SqlState.OUT_OF_MEMORY),
        (r"^Transaction\w* Error", SqlState.SERIALIZATION_FAILURE),
        (r"^Catalog Error: .*Function", SqlState.UNDEFINED_FUNCTION),
        (r"^Catalog Error: Table", SqlState.UNDEFINED_TABLE),
        (r"^Catalog Error", SqlState.UNDEFINED_OBJECT),
        (r"^Binder Error: (No function matches|Could not choose|Cannot compare)", SqlState.UNDEFINED_FUNCTION),
        (r"^Binder Error: .* argument .* must be a constant", SqlState.FEATURE_NOT_SUPPORTED),
        (r"^Binder Error: .*window function", SqlState.WINDOWING_ERROR),
        (r"^Binder Error: .*(GROUP BY|aggregate)", SqlState.GROUPING_ERROR),
        (r"^Binder Error: .*(conflict target|ON CONFLICT)", SqlState.INVALID_COLUMN_REFERENCE),
        (r"^Binder Error: .*(Cannot mix|Cannot combine|type)", SqlState.DATATYPE_MISMATCH),
        (r"^Binder Error: .*not supported", SqlState.FEATURE_NOT_SUPPORTED),
        (r"^Parser Error: .*expression depth", SqlState.TOO_COMPLEX),
        (r"^(Binder|Parser|Syntax) Error", SqlState.SYNTAX_ERROR),
        (r"^(Not implemented|Permission) Error", SqlState.FEATURE_NOT_SUPPORTED),
        (r"^Out of Memory Error", SqlState.OUT_OF_MEMORY),
        (r"^IO Error", SqlState.IO_ERROR),
        (r"^(INTERNAL|FATAL) Error", SqlState.INTERNAL_ERROR),
    )
]
_RAISED = re.compile(rf"Invalid Input Error: {RAISED_PREFIX}(\w{{5}}) (.*)", re.DOTALL)
_RAISED_IN_CHECK = re.compile(rf"Constraint Error: CHECK .*\(Error: {RAISED_PREFIX}(\w{{5}}) (.*)\)", re.DOTALL)
_RAISED_BY_CAST = re.compile(
    rf"Conversion Error: Could not convert string '{RAISED_PREFIX}(\w{{5}}) (.*)' to BOOL", re.DOTALL
)
_RAISED_IN_PYTHON = re.compile(rf"[^\n]*RuntimeError: {RAISED_PREFIX}(\w{{5}}) ([^\n]*)")
_NO_ROOM = re.compile("No space left on device|Disk quota exceeded|File too large")
_NOT_WRITTEN = re.compile(r"(Could not (write|truncate|remove|rename)|Cannot open) file|fsync failed")
_OF_STORAGE = re.compile(r"(IO|FATAL|Transaction\w*) Error")
_MISSING_FUNCTION = re.compile(r"Function with name \"?(.+?)\"? does not exist")
# DuckDB would show the expressions of `unique_keys`, or a numeric's digits as they are stored.
_KEY_BY_VALUE = re.compile(r'struct_extract\(|regexp_replace\(|(key "|, )[?@P_`][0-o]\d*~?[,"]')
_OID_SUFFIX = re.compile(r"#\d+\b")
_KNOWN_STATES = frozenset(SqlState)


def translate(error: Exception) -> SqlError:
    text = str(error)
    raised = (
        _RAISED.match(text)
        or _RAISED_IN_CHECK.match(text)
        or _RAISED_BY_CAST.match(text)
        or _RAISED_IN_PYTHON.match(text)
    )
    if raised and raised[1] in _KNOWN_STATES:
        is_bracketed = raised.re is _RAISED_IN_PYTHON and text.startswith("Constraint Error")
        return SqlError(SqlState(raised[1]), raised[2].removesuffix(")") if is_bracketed else raised[2])
    # The later lines quote our generated SQL, which the user never wrote.
    first_line = text.partition("\n")[0]
    state = next((state for pattern, state in _STATES if pattern.search(first_line)), SqlState.DATA_EXCEPTION)
    if _NO_ROOM.search(first_line) and (isinstance(error, OSError) or _OF_STORAGE.match(first_line)):
        return disk_full(first_line)
    if getattr(error, "errno", None) or (_OF_STORAGE.match(first_line) and _NOT_WRITTEN.search(first_line)):
        return disk_failed(first_line)
    message = _OID_SUFFIX.sub("", first_line.partition(" Error: ")[2] or first_line).replace(NUMERIC.duck, "numeric")
    if state is SqlState.DIVISION_BY_ZERO:
        message = "division by zero"
    elif state is SqlState.UNIQUE_VIOLATION and _KEY_BY_VALUE.search(message):
        message = "duplicate key value violates unique constraint"
    elif missing := _MISSING_FUNCTION.search(message):
        message = f"function {missing[1]} does not exist"
    elif message[1:2].islower():
        message = message[0].lower() + message[1:]
    return SqlError(state, message.rstrip("!."))


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        # An Arrow reader passes on an interrupt's text, but not its class.
        if str(error).lower().startswith("interrupt"):
            raise Canceled from error
        raise translate(error) from error
