"""Keeping imports cheap, since they are most of what a start costs."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """For a process's first imports. What they make stays, so the collector need not look at it, now or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _WithoutPandas:
    """pyarrow and DuckDB import pandas at their first batch if they can, which stalls it for a third of a second."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def do_without_extras() -> None:
    """Turn off what our libraries would start unasked."""
    sys.meta_path.insert(0, _WithoutPandas())
    # NumPy's threads for linear algebra spin when they start, in this process and in its children.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
