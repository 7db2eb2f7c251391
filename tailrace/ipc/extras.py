"""What our libraries would start unasked, and only users' Python functions can want."""

import os
import sys


class _WithoutPandas:
    """pyarrow and DuckDB import pandas at their first batch if they can, which stalls it for a third of a second."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def do_without_extras() -> None:
    sys.meta_path.insert(0, _WithoutPandas())
    # NumPy's threads for linear algebra spin when they start, in this process and in its children.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
