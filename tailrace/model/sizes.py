"""Amounts of memory, spelled as in PostgreSQL's settings."""

import re

from tailrace.model.errors import SqlError, SqlState

UNLIMITED = 1 << 62
STEP_BYTES = 1 << 30
"""What one step of a query may make at once, unless max_state is set."""
LEAST_MEMORY = 512 << 20
"""The smallest budget in which the server runs."""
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


def parse_limit(text: str) -> int:
    return UNLIMITED if text.strip().lower() == "unlimited" else parse_size(text)


def format_size(size: int) -> str:
    if size == UNLIMITED:
        return "unlimited"
    return next((f"{size // each}{name}" for name, each in _UNITS.items() if size % each == 0), f"{size} bytes")


def state_too_large(limit: int, is_pattern: bool = True) -> SqlError:
    remedy = "Make the pattern stricter or its intervals shorter" if is_pattern else "Give it a smaller window"
    bound = format_size(limit) if limit == STEP_BYTES else f"max_state ({format_size(limit)})"
    message = f"the query stopped: its state is larger than {bound}"
    return SqlError(SqlState.LIMIT_EXCEEDED, message, hint=f"{remedy}, or SET max_state before making it.")
