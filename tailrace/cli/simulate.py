"""`tailrace simulate`: made-up trades as CSV, at the pace of the wall clock."""

import itertools
import sys
import time
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv

TRADES_PER_SECOND = 20_000
_SYMBOLS = np.array(["ACME", "BOLT", "CORE", "DYNA", "ECHO", "FLUX", "GLOW", "HALO"])
_BATCHES_PER_SECOND = 10


def run(_: Namespace) -> None:
    sys.stdout.buffer.write(b"symbol,price,volume,qtime\n")
    for batch in trades():
        sys.stdout.buffer.write(batch)
        sys.stdout.buffer.flush()


def trades() -> Iterator[bytes]:
    """Wait for each batch's time, and yield it."""
    random = np.random.default_rng()
    prices, count = random.uniform(90, 110, len(_SYMBOLS)), TRADES_PER_SECOND // _BATCHES_PER_SECOND
    for due in itertools.count(time.monotonic(), 1 / _BATCHES_PER_SECOND):
        time.sleep(max(0, due - time.monotonic()))
        # A walk that is drawn back towards 100, so that it can run for days.
        prices *= random.normal(1, 0.003, len(prices)) * (100 / prices) ** 0.0005
        chosen = random.integers(len(_SYMBOLS), size=count)
        columns = {
            "symbol": _SYMBOLS[chosen],
            "price": (prices[chosen] * random.normal(1, 0.0005, count)).round(2),
            "volume": random.integers(1, 50, count) * 100,
            "qtime": np.full(count, np.datetime64(time.time_ns() // 1000, "us")),
        }
        options = pa.csv.WriteOptions(include_header=False, quoting_style="none")
        pa.csv.write_csv(pa.table(columns), text := pa.BufferOutputStream(), options)
        yield text.getvalue().to_pybytes()
