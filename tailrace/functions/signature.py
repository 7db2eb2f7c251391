"""What a caller must know of a function."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

PREFIX = "tailrace_"
ANY = "ANY"
"""If a parameter has this type, DuckDB converts none of the function's arguments."""


class Function(NamedTuple):
    """`compute` takes arrays of one length, which may hold NULLs, and raises SqlError. The types are DuckDB's."""

    compute: Callable[..., pa.Array]
    parameters: tuple[str, ...]
    returns: str
