"""Amounts of memory, spelled as in PostgreSQL's settings."""

import re

from tailrace.model.errors import SqlError, SqlState

_UNITS = {"TB": 1 << 40, "GB": 1 << 30, "MB": 1 << 20, "kB": 1 << 10}


def parse_size(text: str) -> int:
    """
    >>> parse_size("64 MB"), parse_size("2kb")
    (67108864, 2048)
    """
    units = {name.lower(): size for name, size in _UNITS.items()}
    found = re.fullmatch(r"\s*([1-9]\d{0,6})\s*(\w+)\s*", text.lower())
    if not found or found[2] not in units:
        raise SqlError(
            SqlState.INVALID_PARAMETER_VALUE, f'invalid size "{text}"', hint="Write it like '64MB' or '2GB'."
        )
    return int(found[1]) * units[found[2]]


def format_size(size: int) -> str:
    return next((f"{size // each}{name}" for name, each in _UNITS.items() if size % each == 0), f"{size} bytes")
