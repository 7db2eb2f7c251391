"""A session's settings. One that would change an answer is accepted only with the value that we honour."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tailrace import __version__
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.sizes import format_size, parse_limit
from tailrace.model.system import POSTGRES_VERSION
from tailrace.model.times import UTC, find_zone

MAX_CUSTOM = 1000
_MAX_VALUE_CHARACTERS = 10_000
_UNITS = {"d": 86_400_000, "h": 3_600_000, "min": 60_000, "s": 1000, "ms": 1}
_LEVELS = "debug[1-5]?|log|info|notice|warning|error"


def _milliseconds(value: str) -> int:
    if not (parts := re.fullmatch(rf"\s*(\d{{1,10}}(?:\.\d*)?)\s*({'|'.join(_UNITS)}|)\s*", value, re.ASCII)):
        raise _invalid(value, 'Valid units are "ms", "s", "min", "h" and "d".')
    return round(float(parts[1]) * _UNITS[parts[2] or "ms"])


def _duration(value: str) -> str:
    size = _milliseconds(value)
    return next(f"{size // each}{unit}" for unit, each in _UNITS.items() if size % each == 0) if size else "0"


def _switch(value: str) -> str:
    if value.lower() not in ("on", "true", "yes", "1", "off", "false", "no", "0"):
        raise _invalid(value, "It must be on or off.")
    return "on" if value.lower() in ("on", "true", "yes", "1") else "off"


def _level(value: str) -> str:
    if not re.fullmatch(_LEVELS, value.lower()):
        raise _invalid(value, "It must be a level, such as notice or warning.")
    return value.lower()


# For each: its default, and a pattern for the values that mean the same to us.
_FIXED = {
    "server_version": (f"{POSTGRES_VERSION} (Tailrace {__version__})", None),
    "server_version_num": ("150000", None),
    "server_encoding": ("UTF8", None),
    "integer_datetimes": ("on", None),
    "max_identifier_length": ("63", None),
    "max_index_keys": ("32", None),
    "in_hot_standby": ("off", None),
    "lc_collate": ("C", None),
    "transaction_isolation": ("read committed", "read (un)?committed"),
    "default_transaction_isolation": ("read committed", "read (un)?committed"),
    "client_encoding": ("UTF8", "'?(utf-?8|unicode|sql_ascii)'?"),
    "DateStyle": ("ISO, MDY", "iso(, ?mdy)?"),
    "IntervalStyle": ("postgres", "postgres"),
    "standard_conforming_strings": ("on", "on|true"),
    "search_path": ("public", r'("?\$user"?, ?)?(pg_catalog, ?)?"?public"?(, ?pg_catalog)?'),
    "extra_float_digits": ("1", "[123]"),
    "bytea_output": ("hex", "hex"),
    "password_encryption": ("scram-sha-256", "scram-sha-256"),
    "default_table_access_method": ("heap", "heap"),
    # Nothing waits for a lock, commits are always synced, and no query is compiled.
    "lock_timeout": ("0", ".*"),
    "synchronous_commit": ("on", ".*"),
    "jit": ("off", ".*"),
}
_FREE: dict[str, tuple[str, Callable[[str], str]]] = {
    "application_name": ("", lambda value: value[:63]),
    "TimeZone": (UTC, find_zone),
    "client_min_messages": ("notice", _level),
    "max_state": ("unlimited", lambda value: format_size(parse_limit(value))),
    "adaptive_routing": ("on", _switch),
    "statement_timeout": ("0", _duration),
    "idle_in_transaction_session_timeout": ("0", _duration),
    "default_transaction_read_only": ("off", _switch),
    "transaction_read_only": ("off", _switch),
}
_NAMES = {name.lower(): name for name in (*_FIXED, *_FREE, "is_superuser", "session_authorization")}
REPORTED = (
    *("server_version", "server_encoding", "client_encoding", "DateStyle", "IntervalStyle", "TimeZone"),
    *("integer_datetimes", "standard_conforming_strings", "application_name", "is_superuser", "session_authorization"),
    *("default_transaction_read_only", "in_hot_standby"),
)
_DEFAULTS = {name: default for name, (default, _) in (*_FIXED.items(), *_FREE.items())}


@dataclass(frozen=True)
class Changes:
    """What SET has done, for the session and for its transaction alone."""

    lasting: dict[str, str]
    local: dict[str, str]


class Settings:
    def __init__(self) -> None:
        self._defaults = _DEFAULTS | {"is_superuser": "on", "session_authorization": ""}
        self.changes = Changes({}, {})
        self._merged: tuple[Changes | None, Mapping[str, str]] = (None, {})

    @property
    def values(self) -> Mapping[str, str]:
        """It is the same object until there are other `changes`."""
        if self._merged[0] is not self.changes:
            values = self._defaults | self.changes.lasting
            values |= {"transaction_read_only": values["default_transaction_read_only"]} | self.changes.local
            self._merged = self.changes, values
        return self._merged[1]

    @property
    def zone(self) -> str:
        return self.values["TimeZone"]

    def get(self, name: str) -> tuple[str, str]:
        """Return the setting's proper name, and its value."""
        if (value := self.values.get(name := _NAMES.get(name.lower(), name.lower()))) is None:
            raise _unknown(name)
        return name, value

    def seconds(self, name: str) -> float | None:
        return None if (value := self.values[name]) == "0" else _milliseconds(value) / 1000

    def begin_session(self, user: str, is_administrator: bool) -> None:
        """What the client asked for at start-up is what RESET goes back to."""
        self._defaults = dict(self.values) | {
            "session_authorization": user,
            "is_superuser": "on" if is_administrator else "off",
        }
        self.changes = Changes({}, {})

    def set(self, name: str | None, value: str | None, local: bool = False) -> None:
        if name is None:
            self.changes = Changes({}, {k: v for k, v in self.changes.local.items() if k == "transaction_read_only"})
            return
        name = _NAMES.get(name.lower(), name.lower())
        if name in _FREE:
            value = self._defaults[name] if value is None else _FREE[name][1](value)
        elif "." in name:
            if (
                len(self.changes.lasting | self.changes.local) >= MAX_CUSTOM
                or len(name + (value or "")) > _MAX_VALUE_CHARACTERS
            ):
                raise SqlError(SqlState.PROGRAM_LIMIT, "the session has too many settings, or this one is too long")
        elif name not in self._defaults:
            raise _unknown(name)
        elif name not in _FIXED or (same := _FIXED[name][1]) is None:
            raise SqlError(SqlState.CANNOT_CHANGE_SETTING, f'parameter "{name}" cannot be changed')
        elif value is None or re.fullmatch(same, value.lower()):
            return
        else:
            raise not_built(f"a {name} other than {_FIXED[name][0]}")
        lasting, others, new = self.changes.lasting, self.changes.local, {name: value or ""}
        if local or name == "transaction_read_only":
            self.changes = Changes(lasting, others | new)
        else:
            self.changes = Changes(lasting | new, {each: old for each, old in others.items() if each != name})

    def shows(self, severity: str) -> bool:
        least = self.values["client_min_messages"]
        return least != "error" and (least != "warning" or severity == "WARNING")


def _unknown(name: str) -> SqlError:
    return SqlError(SqlState.UNDEFINED_OBJECT, f'unrecognized configuration parameter "{name}"')


def _invalid(value: str, hint: str) -> SqlError:
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, f'invalid value for the parameter: "{value}"', hint=hint)
