"""A session's settings. One that would change an answer is accepted only with the value that we honour."""

import re

from tailrace import __version__
from tailrace.model.definitions import DEFAULT_MAX_STATE
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.sizes import format_size, parse_size
from tailrace.model.system import POSTGRES_VERSION
from tailrace.model.times import UTC, find_zone

# For each: its default, and a pattern for the values that mean the same to us.
_FIXED = {
    "server_version": (f"{POSTGRES_VERSION} (Tailrace {__version__})", None),
    "server_version_num": ("150000", None),
    "server_encoding": ("UTF8", None),
    "integer_datetimes": ("on", None),
    "transaction_isolation": ("read committed", "read committed"),
    "client_encoding": ("UTF8", "'?(utf-?8|unicode|sql_ascii)'?"),
    "DateStyle": ("ISO, MDY", "iso(, ?mdy)?"),
    "IntervalStyle": ("postgres", "postgres"),
    "standard_conforming_strings": ("on", "on|true"),
    "search_path": ("public", r'("?\$user"?, ?)?public'),
    "statement_timeout": ("0", "0"),
    "extra_float_digits": ("1", "[123]"),
}
_FREE = {
    "application_name": "",
    "TimeZone": UTC,
    "client_min_messages": "notice",
    "max_state": format_size(DEFAULT_MAX_STATE),
}
_NAMES = {name.lower(): name for name in (*_FIXED, *_FREE)}
REPORTED = (
    *("server_version", "server_encoding", "client_encoding", "DateStyle", "IntervalStyle", "TimeZone"),
    *("integer_datetimes", "standard_conforming_strings", "application_name"),
)


class Settings:
    def __init__(self) -> None:
        self._changed: dict[str, str] = {}

    def get(self, name: str) -> tuple[str, str]:
        """Return the setting's proper name, and its value."""
        name = _proper(name)
        return name, _FIXED[name][0] if name in _FIXED else self._changed.get(name, _FREE[name])

    @property
    def zone(self) -> str:
        return self.get("TimeZone")[1]

    def set(self, name: str | None, value: str | None) -> None:
        if name is None:
            self._changed.clear()
        elif (name := _proper(name)) in _FREE:
            if name == "max_state" and value is not None:
                parse_size(value)
            if name == "TimeZone" and value is not None:
                value = find_zone(value)
            self._changed[name] = _FREE[name] if value is None else value[:63]
        elif (same := _FIXED[name][1]) is None:
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'parameter "{name}" cannot be changed')
        elif value is not None and not re.fullmatch(same, value.lower()):
            raise not_built(f"a {name} other than {_FIXED[name][0]}")

    def shows(self, severity: str) -> bool:
        least = self.get("client_min_messages")[1].lower()
        return least != "error" and (least != "warning" or severity == "WARNING")


def is_known(name: str) -> bool:
    return name.lower() in _NAMES


def _proper(name: str) -> str:
    if not is_known(name):
        raise SqlError(SqlState.UNDEFINED_OBJECT, f'unrecognized configuration parameter "{name}"')
    return _NAMES[name.lower()]
