"""StreamBench's four tasks on made-up packets: checked from a capture, and then offered at rising rates."""

import argparse
import io
import socket
import struct
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tests.harness import Server, wait_until

APPLICATION = (Path(__file__).parent.parent / "examples/streambench/streambench.sql").read_text()
_START, _STEP = np.datetime64("2024-03-04T09:30:00.000000"), 0.02
# A run that ends later than this has a backlog that max_lag does not allow, or has slowed its sender.
_KEPT_PACE_SECONDS = 1.5
# The four tasks cost less than reading the packets, so it takes a fifth to overload the queries.
_BURDEN = """
    CREATE ACTIVE TABLE burden APPEND AS SELECT count(*) FROM packets < VISIBLE '1 second' ADVANCE '1 second' >
    WHERE md5(repeat(src_port::text, 400)) <> ''"""
_PORTS = np.array([443, 80, 53, 22, 25, 5432, 8080, 51413])
_FRAME = np.dtype(
    [
        *((name, "<u4") for name in ("seconds", "micros", "captured", "length")),
        *(("macs", "V12"), ("ethertype", ">u2"), ("version", "u1"), ("ip", "V8"), ("protocol", "u1"), ("sum", ">u2")),
        *(("src", ">u4"), ("dst", ">u4"), ("src_port", ">u2"), ("dst_port", ">u2"), ("numbers", "V8")),
        *(("offset", "u1"), ("tcp_flags", "u1"), ("rest", "V6")),
    ]
)
_EXPECTED = {
    "load": """
        SELECT t, coalesce(sum(n), 0) / 60, sum(bytes) / 60, 0 FROM ticks LEFT JOIN seconds
        ON second >= t - INTERVAL 1 MINUTE AND second < t GROUP BY t""",
    "by_service": """
        SELECT t, name, sum(n) FROM ticks JOIN seconds ON second >= t - INTERVAL 5 MINUTE AND second < t
        JOIN services ON dst_port = port WHERE epoch(t) % 10 = 0 GROUP BY ALL""",
    "syn_floods": """
        SELECT second + INTERVAL 1 SECOND, sum(syns), sum(n) FROM seconds
        GROUP BY 1 HAVING 3 * sum(syns) > 2 * sum(n)""",
}


def packets(count, seconds, seed=6):
    """One second in seven is a SYN flood."""
    random, micros = np.random.default_rng(seed), np.arange(count) * (seconds * 1_000_000) // count
    is_syn = random.random(count) < np.where(micros // 1_000_000 % 7 == 3, 0.8, 0.05)
    return pa.table(
        {
            "ts": _START + micros,
            "length": np.where(is_syn, 60, random.choice([66, 576, 1500], count) - random.integers(7, size=count)),
            "src": (10 << 24) + random.zipf(1.3, count) % 65_536,
            "dst": (10 << 24) + 65_536 + random.integers(200, size=count),
            "protocol": np.full(count, 6),
            "src_port": random.integers(1024, 65_536, count),
            "dst_port": _PORTS[np.minimum(random.geometric(0.45, count), len(_PORTS)) - 1],
            "tcp_flags": np.where(is_syn, 2, 16),
        }
    )


def write_capture(path, rows):
    frames = np.zeros(len(rows), _FRAME)
    for name in rows.column_names[1:]:
        frames[name] = rows[name].to_numpy()
    frames["seconds"], frames["micros"] = np.divmod(rows["ts"].to_numpy().astype(np.int64), 1_000_000)
    frames["captured"], frames["ethertype"], frames["version"], frames["offset"] = (
        _FRAME.itemsize - 16,
        0x800,
        0x45,
        0x50,
    )
    path.write_bytes(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65_535, 1) + frames.tobytes())


def as_text(rows):
    for name in ("src", "dst"):
        numbers, codes = np.unique(rows[name].to_numpy(), return_inverse=True)
        dotted = pc.binary_join_element_wise(
            *(pa.array(numbers >> by & 255).cast(pa.string()) for by in (24, 16, 8, 0)), "."
        )
        rows = rows.set_column(rows.schema.get_field_index(name), name, dotted.take(codes))
    return rows


def as_csv(rows):
    pa.csv.write_csv(rows, text := io.BytesIO(), pa.csv.WriteOptions(include_header=False, quoting_style="none"))
    return text.getvalue()


def expected(sql, rows, seconds):
    batch = duckdb.connect().register("packets", rows)
    batch.execute("CREATE TABLE services (port integer, name text)")
    batch.executemany("INSERT INTO services VALUES (?, ?)", sql.execute("SELECT * FROM services").fetchall())
    batch.execute(f"""
        CREATE TABLE ticks AS SELECT timestamp '{_START}' + to_seconds(n) AS t FROM range(1, {seconds + 1}) AS r (n);
        CREATE TABLE seconds AS SELECT date_trunc('second', ts) AS second, dst_port, count(*) AS n,
            sum(length) AS bytes, countif(tcp_flags = 2) AS syns FROM packets GROUP BY ALL""")
    return {name: sorted(batch.sql(query).fetchall()) for name, query in _EXPECTED.items()}


def _open_headers(server):
    peer = server.dial("egress")
    peer.sendall(b"SELECT * FROM headers\n")
    assert peer.recv(1000).startswith(b"ts,")
    return peer


def from_capture(server, files, count, seconds):
    """Check every row of the four tasks. Return the packets a second."""
    write_capture(files / "packets.pcap", rows := packets(count, seconds))
    with server.connect() as sql:
        sql.execute(APPLICATION)
        with _open_headers(server) as peer:
            began, pieces, lines = time.monotonic(), [], 0
            sql.execute("CREATE SOURCE capture FROM 'file:packets.pcap' INTO packets")
            while lines < count:
                pieces.append(peer.recv(1 << 20))
                lines += pieces[-1].count(b"\n")
        rate = count / (time.monotonic() - began)
        sql.execute(f"ADVANCE STREAM packets TO '{_START + seconds * 1_000_000}'")
        wanted = as_text(rows).select(["ts", "src", "dst", "src_port", "dst_port", "length"])
        options = (
            pa.csv.ReadOptions(column_names=wanted.column_names),
            None,
            pa.csv.ConvertOptions(column_types=wanted.schema),
        )
        assert pa.csv.read_csv(io.BytesIO(b"".join(pieces)), *options).equals(wanted), "the headers differ"
        for name, answer in expected(sql, rows, seconds).items():
            assert answer and sorted(sql.execute(f"SELECT * FROM {name}")) == answer, f"{name} differs"
    return rate


def offer(rate, seconds, application=APPLICATION):
    """Return the share of packets taken, task 2's worst error, task 1's response times, and how late it all ended."""
    rows, steps = packets(int(rate * seconds), seconds), round(seconds / _STEP)
    edges, text = np.linspace(0, len(rows), steps + 1).astype(int), as_text(rows)
    pieces = [as_csv(text[first:after]) for first, after in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        sql.execute(application)
        with _open_headers(server) as reader, server.dial("ingress") as feed, ThreadPoolExecutor(1) as pool:
            began, lines = time.monotonic(), [0]
            reading = pool.submit(_responses, reader, began, lines)
            feed.sendall(b"packets\n")
            for step, piece in enumerate(pieces, 1):
                time.sleep(max(0, began + step * _STEP - time.monotonic()))
                feed.sendall(piece)
            feed.sendall(f"\\advance {_START + seconds * 1_000_000}\n\\.\n".encode())
            taken = int(feed.makefile().read().split()[1].removeprefix("accepted="))
            behind = time.monotonic() - began - seconds
            wait_until(lambda: lines[0] >= taken)
            reader.shutdown(socket.SHUT_RDWR)
        found, exact = (
            np.array([row[1:3] for row in sorted(each)], float)
            for each in (sql.execute("SELECT * FROM load"), expected(sql, rows, seconds)["load"])
        )
    return taken / len(rows), np.abs(found / exact - 1).max(), reading.result(), behind


def _responses(peer, began, lines):
    """Return, for each piece that comes, how long ago its first whole row was due to be sent."""
    times = []
    while data := peer.recv(1 << 20):
        lines[0] += data.count(b"\n")
        if b"," in (line := data[data.find(b"\n") + 1 :][:40]) and data.count(b"\n") > 1:
            captured = (np.datetime64(line.partition(b",")[0].decode()) - _START) / np.timedelta64(1, "s")
            times.append(time.monotonic() - began - (captured // _STEP + 1) * _STEP)
    return times


def report(thousands, seconds, application):
    share, error, responses, behind = offer(1000 * thousands, seconds, application)
    median, p99 = np.percentile(responses, [50, 99])
    print(f"{thousands:5},000 a second: {share:6.1%} taken, done {behind:.2f} s after the last;", end=" ")
    print(f"task 2 off by {error:.4%}; task 1 in {median:.3f} s, p99 {p99:.3f} s", flush=True)
    return share, behind


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packets", type=int, default=5_000_000, help="in the capture")
    parser.add_argument("--seconds", type=int, default=20, help="for each rate")
    parser.add_argument(
        "--rates", type=int, nargs="+", default=[100, 400, 600, 800, 1000, 1200, 1400, 1600], help="in thousands"
    )
    parser.add_argument("--overload", type=int, default=600, help="the rate beside a costly query, in thousands")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as files:
        with Server(Path(folder), "--files", files) as server:
            rate = from_capture(server, Path(files), arguments.packets, 600)
        print(f"from a capture: {rate:,.0f} packets a second", flush=True)
    shares = {}
    for rate in arguments.rates:
        share, behind = report(rate, arguments.seconds, APPLICATION)
        if behind > _KEPT_PACE_SECONDS:
            break
        shares[rate] = share
    for least in (1, 0.98, 0.95):
        print(f"{least:.0%} are taken up to {max((r for r in shares if shares[r] >= least), default=0)},000 a second")
    print("beside a costly query:")
    report(arguments.overload, arguments.seconds, APPLICATION + _BURDEN)


if __name__ == "__main__":
    main()
