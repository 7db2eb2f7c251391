"""Converting the snapshots of format 1. It is done in memory as each is read, so the file stays as it was."""

import re

import numpy as np
import pyarrow as pa

from tailrace.state import stateful
from tailrace.state.trace import Run

Tables = dict[str, pa.Table]
# Format 1 had DuckDB's keys, and ended a layout with a hash of some. With this hash, they are the same bytes as ours.
_SAME_KEYS = " keys 894559782066006200"


class NotCarriedError(Exception):
    """Today's plan of a query cannot take over its state. The text says why."""


def layout_of(old: str) -> str:
    return old.removesuffix(_SAME_KEYS)


def converted(old: Tables) -> Tables:
    """What format 2 no longer stores, such as a join's indexes, is left in, and never read."""
    new = dict(old)
    for path in old:
        if found := re.fullmatch(r"(.*/index)/keys", path):
            keys, ids = _arrays(old, path), _arrays(old, f"{found[1]}/ids")
            new |= stateful.save([*map(Run, keys, ids)], f"{found[1]}/runs")
        elif path == "/agenda/runs":
            new |= stateful.save([Run(lines[0], lines[1:]) for lines in _arrays(old, path)], path)
        elif path == "/groups/unsent_added":
            unsent, added = stateful.restore(None, old, "/groups/unsent"), stateful.restore(0, old, path)
            counts = np.where(np.arange(0 if unsent is None else len(unsent)) < added, 1, -1)
            new |= stateful.save(counts, "/groups/unsent_counts")
    return new


def _arrays(old: Tables, path: str) -> list[np.ndarray]:
    return [stateful.restore(None, old, f"{path}/{index}") for index in range(old[path][0][0].as_py())]
