"""The rows that the folders are fed, each cut where the server ends."""

import io
import random
import struct
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from tests.formats.mid_window.relays import TS, message
from tests.formats.mid_window.resume import LATER, MOVED

START = datetime.fromisoformat(TS)
# The server ends after about 97 of a feed's 160 seconds, which is no window's edge.
SECONDS, CUT_SECOND = 160, 97


def at(seconds):
    return (START + timedelta(seconds=seconds)).isoformat(" ", "milliseconds")


def trades():
    """Two for each second, out of order within the slack. A few are late or malformed, and some share a time."""
    rng, lines = random.Random(1), []
    for index in range(2 * SECONDS):
        symbol, price = rng.choice(["A", "A", "A", "B", "B", "C", "D", ""]), rng.randrange(100)
        price = {13: "", 57: "n/a"}.get(index % 100, price)
        volume = 0 if index == 2 * CUT_SECOND - 15 else rng.randrange(1, 100)
        delay = 9 if index % 90 == 80 else rng.randrange(7) / 2
        amount, rate = rng.randrange(10_000) / 100, rng.randrange(400) / 4
        lines.append(f"{symbol},{price},{volume},{amount},{rate},n{rng.randrange(20)},{at(4 + index / 2 - delay)}\n")
    return lines


def quotes():
    """Two for each second, with pauses that end sessions. Symbol E is quoted only before the archive's oldest row."""
    rng, lines = random.Random(2), []
    for index in range(2 * SECONDS):
        symbol, time = "E" if index == 5 else rng.choice("AABCD"), index // 44 * 22 + index % 44 * 0.4
        lines.append(f"{symbol},{rng.randrange(100)},{rng.randrange(1, 100)},{at(time)}\n")
    return lines


def counting(rows, seconds=SECONDS):
    return [f"{n},{at(n * seconds / rows)}\n" for n in range(rows)]


def copy(stream, lines, first, last=None):
    return f"COPY {stream} FROM STDIN (PRODUCER 'p', OFFSET {first})\n{''.join(lines[first:last])}"


def parquet(numbers):
    table = pa.table({"ts": pa.repeat(START, len(numbers)), "n": numbers})
    pq.write_table(table, file := io.BytesIO(), compression="zstd")
    return file.getvalue()


def followed_files():
    """Return each file's bytes before and after the cut, which is inside a record.

    The CSV file's delimiter and order of columns, and the capture's byte order, are known only from their first bytes.
    """
    numbers = range(1, LATER.stop)
    records = {
        "in.csv": (b"ts;n\n", [f'"{TS}";{n}\n'.encode() for n in numbers]),
        "in.jsonl": (b"", [f"{message(n)}\n".encode() for n in numbers]),
        "in.pcap": (struct.pack(">IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101), [*map(_packet, numbers)]),
    }
    files = {"in.parquet": (parquet(list(MOVED)), parquet(list(numbers[len(MOVED) :])))}
    for name, (head, rows) in records.items():
        rest = b"".join(rows[len(MOVED) :])
        files[name] = head + b"".join(rows[: len(MOVED)]) + rest[:9], rest[9:]
    return files


def _packet(n):
    header = struct.pack(">BBHHHBBH8B", 0x45, 0, 20, 0, 0, 64, 1, 0, 10, 0, 0, n, 10, 0, 1, 1)
    return struct.pack(">IIII", int(START.replace(tzinfo=UTC).timestamp()), 0, len(header), 100 + n) + header
