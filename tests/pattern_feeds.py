"""Random feeds for patterns, and running queries over them in random batches."""

from datetime import datetime, timedelta
from typing import NamedTuple

START = datetime(2024, 3, 4, 9, 30)
COLUMNS = "n integer, k text, v integer, ts timestamp CQTIME"


class Row(NamedTuple):
    n: int
    k: str | None
    v: int | None
    second: int
    stream: str


def random_feed(rng, count, streams="s", keys=("a", "b", None), sticky=0.0):
    """Times often tie. A `sticky` feed keeps its value for long runs."""
    rows, second, v = [], 0, 0
    for n in range(count):
        second += rng.choice([0, 0, 1, 1, 2, 9 * (not sticky)])
        v = v if rng.random() < sticky else rng.choice([*range(6), *range(6), None])
        rows.append(Row(n, rng.choice(keys), v, second, rng.choice(streams)))
    return rows


def at(second):
    return START + timedelta(seconds=second)


def play(rng, server, schema, rows, streams, end, midway=None):
    """Send the rows in random batches, each stream at its own pace, and a heartbeat to `end`."""
    left, sizes = {name: [row for row in rows if row.stream == name] for name in streams}, rng.choice(_BATCH_SIZES)
    while names := [name for name in streams if left[name]]:
        name, size = rng.choice(names), rng.choice(sizes)
        batch, left[name] = left[name][:size], left[name][size:]
        lines = [f"{row.n},{row.k or ''},{'' if row.v is None else row.v},{at(row.second)}\n" for row in batch]
        if left[name] and rng.random() < 0.3:
            lines.append(f"\\advance {at(rng.randint(batch[-1].second, left[name][0].second))}\n")
        [answer] = server.send(f"{schema}.{name}\n{''.join(lines)}")
        assert answer.startswith(f"OK accepted={len(batch)} rejected=0 late=0"), answer
        if midway and 2 * sum(map(len, left.values())) < len(rows):
            midway, _ = None, midway()
    for name in streams:
        server.send(f"{schema}.{name}\n\\advance {at(end)}\n")


_BATCH_SIZES = [(1, 2, 3, 30), (5, 20, 60), (1000,)]
