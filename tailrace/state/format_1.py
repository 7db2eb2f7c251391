"""Converting the snapshots of format 1. It is done in memory as each is read, so the file stays as it was."""

import re

import numpy as np
import pyarrow as pa

from tailrace.state import stateful
from tailrace.state.arrays import NONE
from tailrace.state.index import Level
from tailrace.state.store import packed
from tailrace.state.trace import Piece, Run

Tables = dict[str, pa.Table]
# Format 1 had DuckDB's keys, and ended a layout with a hash of some. With this hash, they are the same bytes as ours.
_SAME_KEYS = " keys 894559782066006200"


class NotCarriedError(Exception):
    """Today's plan of a query cannot take over its state. The text says why."""


def layout_of(old: str) -> str:
    return old.removesuffix(_SAME_KEYS)


def converted(old: Tables) -> Tables:
    """What format 2 does not use, such as a join's old indexes, is left in, and never read."""
    new = dict(old)
    for path in old:
        if found := re.fullmatch(r"(.*/index)/keys", path):
            keys, ids = _arrays(old, path), _arrays(old, f"{found[1]}/ids")
            levels = [Level([Piece.of(run)]) for run in map(Run, keys, ids) if len(run)]
            new |= stateful.save(levels, f"{found[1]}/levels")
            new |= stateful.save(NONE, f"{found[1].removesuffix('/index')}/behind")
        elif path == "/agenda/runs":
            runs = (Run(lines[0], lines[1:]) for lines in _arrays(old, path))
            new |= stateful.save([Piece.of(run) for run in runs if len(run)], "/agenda/pieces")
        elif path.endswith("/swept_ids"):
            new |= _store(old, path.removesuffix("/swept_ids"))
        elif path.endswith("/buffer"):
            new |= _series(old, path.removesuffix("/buffer"))
        elif path == "/groups/unsent_added":
            unsent, added = stateful.restore(None, old, "/groups/unsent"), stateful.restore(0, old, path)
            counts = np.where(np.arange(0 if unsent is None else len(unsent)) < added, 1, -1)
            new |= stateful.save(counts, "/groups/unsent_counts")
        if path == "/windows/reached":
            new |= _saved("/windows", {"hashed_by": None, "prober/hash_indexes": []})
        elif found := re.fullmatch(r"(/variables/\d+)/times/first", path):
            new |= _saved(found[1], {"base": stateful.restore(0, old, path), "indexes": [], "indexed": []})
    return new


def _store(old: Tables, path: str) -> Tables:
    states = stateful.restore(None, old, f"{path}/states")[: stateful.restore(None, old, f"{path}/slots")]
    edges = np.cumsum([0, *map(len, _arrays(old, f"{path}/chunks"))])
    return _saved(path, {"states": packed(states), "edges": edges})


def _series(old: Tables, path: str) -> Tables:
    """Each was a Fifo. Those that still are one read nothing of this."""
    tail = {f"{path}/tail/{name}": old[f"{path}/{name}"] for name in ("buffer", "offset", "size", "first")}
    return tail | _saved(path, {"blocks": [], "starts": NONE, "lasts": NONE})


def _saved(path: str, values: dict[str, object]) -> Tables:
    return {own: table for name, value in values.items() for own, table in stateful.save(value, f"{path}/{name}")}


def _arrays(old: Tables, path: str) -> list[np.ndarray]:
    return [stateful.restore(None, old, f"{path}/{index}") for index in range(old[path][0][0].as_py())]
