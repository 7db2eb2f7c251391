"""Errors and notices as a PostgreSQL client sees them."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class SqlState(StrEnum):
    SUCCESS = "00000"
    WARNING = "01000"
    PROTOCOL_VIOLATION = "08P01"
    FEATURE_NOT_SUPPORTED = "0A000"
    CARDINALITY_VIOLATION = "21000"
    DATA_EXCEPTION = "22000"
    STRING_TOO_LONG = "22001"
    OUT_OF_RANGE = "22003"
    NULL_NOT_ALLOWED = "22004"
    INVALID_DATETIME = "22007"
    DATETIME_OUT_OF_RANGE = "22008"
    INVALID_USE_OF_ESCAPE = "2200C"
    SUBSTRING_ERROR = "22011"
    DIVISION_BY_ZERO = "22012"
    INVALID_REGULAR_EXPRESSION = "2201B"
    INVALID_LOGARITHM = "2201E"
    INVALID_POWER = "2201F"
    INVALID_WIDTH_BUCKET = "2201G"
    INVALID_LIMIT = "2201W"
    INVALID_OFFSET = "2201X"
    ARRAY_ELEMENT = "2202E"
    INVALID_SAMPLE = "2202H"
    INVALID_ENCODING = "22021"
    INVALID_FRAME_OFFSET = "22013"
    INVALID_PARAMETER_VALUE = "22023"
    INVALID_ESCAPE = "22025"
    SUBSCRIPT_ERROR = "2202E"
    INVALID_TEXT = "22P02"
    INVALID_BINARY = "22P03"
    BAD_COPY_FORMAT = "22P04"
    UNTRANSLATABLE_CHARACTER = "22P05"
    NOT_NULL_VIOLATION = "23502"
    UNIQUE_VIOLATION = "23505"
    CHECK_VIOLATION = "23514"
    ACTIVE_TRANSACTION = "25001"
    READ_ONLY_TRANSACTION = "25006"
    NO_ACTIVE_TRANSACTION = "25P01"
    IN_FAILED_TRANSACTION = "25P02"
    IDLE_IN_TRANSACTION = "25P03"
    UNDEFINED_STATEMENT = "26000"
    INVALID_AUTHORIZATION = "28000"
    INVALID_PASSWORD = "28P01"
    DEPENDENT_OBJECTS = "2BP01"
    UNDEFINED_CURSOR = "34000"
    EXTERNAL_ROUTINE = "38000"
    ROUTINE_GIVEN_UP = "39000"
    INVALID_SAVEPOINT = "3B001"
    UNDEFINED_SCHEMA = "3F000"
    SERIALIZATION_FAILURE = "40001"
    COMPLETION_UNKNOWN = "40003"
    INSUFFICIENT_PRIVILEGE = "42501"
    SYNTAX_ERROR = "42601"
    DUPLICATE_COLUMN = "42701"
    AMBIGUOUS_COLUMN = "42702"
    UNDEFINED_COLUMN = "42703"
    UNDEFINED_OBJECT = "42704"
    DUPLICATE_OBJECT = "42710"
    DUPLICATE_ALIAS = "42712"
    DUPLICATE_FUNCTION = "42723"
    GROUPING_ERROR = "42803"
    DATATYPE_MISMATCH = "42804"
    WRONG_OBJECT_TYPE = "42809"
    CANNOT_COERCE = "42846"
    UNDEFINED_FUNCTION = "42883"
    GENERATED_ALWAYS = "428C9"
    UNDEFINED_TABLE = "42P01"
    UNDEFINED_PARAMETER = "42P02"
    DUPLICATE_CURSOR = "42P03"
    DUPLICATE_STATEMENT = "42P05"
    DUPLICATE_SCHEMA = "42P06"
    DUPLICATE_TABLE = "42P07"
    INVALID_COLUMN_REFERENCE = "42P10"
    INVALID_DEFINITION = "42P16"
    INVALID_RECURSION = "42P19"
    WINDOWING_ERROR = "42P20"
    DISK_FULL = "53100"
    OUT_OF_MEMORY = "53200"
    TOO_MANY_CONNECTIONS = "53300"
    LIMIT_EXCEEDED = "53400"
    PROGRAM_LIMIT = "54000"
    TOO_COMPLEX = "54001"
    NOT_IN_PREREQUISITE_STATE = "55000"
    OBJECT_IN_USE = "55006"
    CANNOT_CHANGE_SETTING = "55P02"
    QUERY_CANCELED = "57014"
    ADMIN_SHUTDOWN = "57P01"
    CRASH_SHUTDOWN = "57P02"
    IO_ERROR = "58030"
    INTERNAL_ERROR = "XX000"
    DATA_LOST = "XX001"


@dataclass(eq=False, repr=False)
class SqlError(Exception):
    """A fault that costs one statement, row or tick. `position` counts characters from 1."""

    state: SqlState
    message: str
    detail: str | None = None
    hint: str | None = None
    position: int | None = None

    def __post_init__(self) -> None:
        super().__init__(self.state, self.message)

    def __str__(self) -> str:
        return self.message

    def as_line(self) -> str:
        """Return the message and hint for a protocol that has one line for both."""
        return one_line(f"{self.message}. {self.hint}" if self.hint else self.message)


class Canceled(BaseException):
    """A call was interrupted. It is no fault of any row, so nothing that retries or skips on errors may catch it."""


class StartupError(Exception):
    """The server cannot start as it was asked to. The text is for whoever started it."""


@dataclass(frozen=True)
class Notice:
    message: str
    severity: Literal["NOTICE", "WARNING"] = "NOTICE"
    state: SqlState = SqlState.SUCCESS
    hint: str | None = None


def warning(message: str, state: SqlState = SqlState.WARNING, hint: str | None = None) -> Notice:
    return Notice(message, "WARNING", state, hint)


def not_built(feature: str, hint: str | None = None, position: int | None = None) -> SqlError:
    return SqlError(SqlState.FEATURE_NOT_SUPPORTED, f"{feature} is not supported yet", hint=hint, position=position)


def denied(what: str) -> SqlError:
    return SqlError(SqlState.INSUFFICIENT_PRIVILEGE, f"permission denied for {what}")


def canceled(cause: str = "user request") -> SqlError:
    return SqlError(SqlState.QUERY_CANCELED, f"canceling statement due to {cause}")


def shutting_down() -> SqlError:
    return SqlError(SqlState.ADMIN_SHUTDOWN, "the server is shutting down")


def terminated() -> SqlError:
    return SqlError(SqlState.ADMIN_SHUTDOWN, "terminating connection due to administrator command")


def runtime_lost() -> SqlError:
    hint = "The server recovers by itself. What was not acknowledged may or may not have been stored."
    return SqlError(SqlState.CRASH_SHUTDOWN, "the runtime process has ended unexpectedly", hint=hint)


def disk_full(detail: str | None = None) -> SqlError:
    hint = "Free some space. Writes are taken again as soon as there is room."
    # The CSV ports have no field for the code.
    return SqlError(SqlState.DISK_FULL, "the data folder's disk is full (53100)", detail, hint)


def disk_failed(detail: str) -> SqlError:
    hint = "Check its disk."
    return SqlError(SqlState.IO_ERROR, "cannot write to the data folder (58030)", detail, hint)


def in_doubt(error: SqlError) -> SqlError:
    """Return what clients are told when this error ends the runtime, perhaps after their write's commit."""
    hint = "The server recovers once the cause is gone. What was not acknowledged may or may not have been stored."
    return SqlError(error.state, error.message, error.detail, hint)


def internal(error: BaseException) -> SqlError:
    return SqlError(SqlState.INTERNAL_ERROR, f"internal error: {error!r}", hint="The server's log has the details.")


def one_line(text: str) -> str:
    r"""Escape line breaks and other controls, so that a user's text can neither pass for ours nor steer a terminal.

    >>> print(one_line("a\nOK\x1b"))
    a\nOK\x1b
    """
    return re.sub(r"[\0-\x08\n-\x1f\x7f-\x9f]", lambda control: repr(control[0])[1:-1], text)
