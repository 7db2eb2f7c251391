"""Feeding the application through the ingress port, and reading its answers from the egress port."""

import math
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from bench.linear_road.validator import ANSWERS

APPLICATION = Path(__file__).parents[2] / "examples/linear_road/linear_road.sql"
_QUIET_SECONDS = 0.5


def write_input(folder, steps):
    """Write road.parquet and road.csv. Return each second's time, and where its rows end in the CSV."""
    seconds, options = [], pa.csv.WriteOptions(include_header=False)
    with ExitStack() as files:
        text, table = files.enter_context((folder / "road.csv").open("wb")), None
        for rows in steps:
            table = table or files.enter_context(pa.parquet.ParquetWriter(folder / "road.parquet", rows.schema))
            table.write_table(rows)
            times, starts = np.unique(rows["time"].to_numpy(), return_index=True)
            for second, (first, after) in zip(times.tolist(), pairwise([*starts, len(rows)]), strict=True):
                pa.csv.write_csv(rows[first:after], text, options)
                seconds.append((second, text.tell()))
    return seconds


def run(server, folder, seconds, history, paced_from=math.inf):
    """Write each answer's CSV. Return the seconds that the unpaced part took, and the paced answers' response times.

    A second's rows are all due at its start, and a heartbeat follows them. Response times count from then.
    """
    with server.connect() as sql:
        sql.execute(APPLICATION.read_text())
        sql.execute(history)
    is_over = [False]
    with ThreadPoolExecutor(len(ANSWERS)) as pool, ExitStack() as peers:
        readers = {name: peers.enter_context(_subscribe(server, name)) for name in ANSWERS}
        reading = {name: pool.submit(_read, peer, folder / f"{name}.csv", is_over) for name, peer in readers.items()}
        try:
            warming, zero = _feed(server, folder / "road.csv", seconds, paced_from)
        finally:
            is_over[0] = True
        arrivals = {name: each.result() for name, each in reading.items()}
    with server.connect() as sql:
        assert not (errors := sql.execute("SELECT * FROM tcq_errors LIMIT 5").fetchall()), errors
    return warming, {name: _responses(folder / f"{name}.csv", own, zero, paced_from) for name, own in arrivals.items()}


def _subscribe(server, name):
    peer = server.dial("egress")
    peer.sendall(f"SELECT {', '.join(['time', ANSWERS[name][1], *ANSWERS[name][2]])} FROM {name}\n".encode())
    header = peer.recv(1000)
    assert header.startswith(b"time,") and header.count(b"\n") == 1, header
    peer.settimeout(_QUIET_SECONDS)
    return peer


def _read(peer, path, is_over):
    """Return when each piece came, and how many rows it ended. Once the feed is answered, all are on their way."""
    arrivals = []
    with path.open("wb") as file:
        while True:
            was_over = is_over[0]
            try:
                data = peer.recv(1 << 20)
            except TimeoutError:
                if was_over:
                    return arrivals
                continue
            assert data, "the server closed the connection"
            arrivals.append((time.monotonic(), data.count(b"\n")))
            file.write(data)


def _feed(server, path, seconds, paced_from):
    """Return the unpaced part's duration, and the moment that the paced part takes for time 0."""
    with server.dial("ingress") as peer, peer.makefile() as answers, path.open("rb") as file:
        peer.settimeout(None)
        peer.sendall(b"road\n")
        began, zero, warming = time.monotonic(), None, None
        for second, end in seconds:
            if second >= paced_from and zero is None:
                peer.sendall(b"\\sync\n")
                answers.readline()
                warming, zero = time.monotonic() - began, time.monotonic() - second
            # Read before it is due, so that the sender's disk is not timed.
            rows = file.read(end - file.tell()) + _heartbeat(second + 1)
            time.sleep(0 if zero is None else max(0, zero + second - time.monotonic()))
            peer.sendall(rows)
        peer.sendall(_heartbeat(seconds[-1][0] + 31))
        peer.shutdown(socket.SHUT_WR)
        assert "rejected=0 late=0" in (answer := answers.read()), answer
    return warming or time.monotonic() - began, zero


def _heartbeat(second):
    return f"\\advance {np.datetime64(second, 's')}\n".encode()


def _responses(path, arrivals, zero, paced_from):
    if zero is None or not arrivals:
        return np.empty(0)
    options = pa.csv.ReadOptions(autogenerate_column_names=True)
    times = pa.csv.read_csv(path, options, convert_options=pa.csv.ConvertOptions(include_columns=["f0"]))[0].to_numpy()
    came, counts = zip(*arrivals, strict=True)
    return (np.repeat(came, counts) - zero - times)[times >= paced_from]
