"""Tailrace, a data stream management system that speaks PostgreSQL."""

from collections.abc import Callable
from typing import Any, TypeVar

__version__ = "0.1.0"

_F = TypeVar("_F", bound=Callable[..., Any])


def function(argument: str, *more: str, returns: str) -> Callable[[_F], _F]:
    """Mark a function over Arrow arrays, for `tailrace serve --functions` to offer in SQL under its own name.

    The arguments are SQL type names. It gets one array for each, NULLs included, and returns one of the same length.
    """

    def mark(python: _F) -> _F:
        python.__dict__["sql_signature"] = ((argument, *more), returns)
        return python

    return mark
