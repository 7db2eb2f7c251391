"""Sources and sinks of files."""

import struct
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors

from tests import far_ends
from tests.connectors.helpers import STREAM, archived, ask, wait_for_state
from tests.harness import wait_until


def test_a_file_that_is_truncated_after_its_header_or_replaced_by_a_longer_copy(server, files):
    def write(name, numbers):
        (files / name).write_bytes(b"n,ts\n" + far_ends.csv_lines(numbers))

    write("in.csv", [])
    ask(server, f"{STREAM}; CREATE SOURCE pull FROM 'file:in.csv' INTO s")
    wait_until(lambda: ask(server, "SELECT position FROM tcq_connectors") == [("in.csv, byte 5",)])
    server.stop()
    write("in.csv.1", [1, 2])
    write("in.csv", [3])
    server.start()
    wait_until(lambda: 3 in archived(server))
    write("copy", [3, 4])
    (files / "copy").rename(files / "in.csv")
    wait_until(lambda: 4 in archived(server))
    assert archived(server) == [1, 2, 3, 4]
    assert ask(server, "SELECT last_error FROM tcq_connectors") == [(None,)]


def test_a_parquet_source_converts_by_name_and_reads_each_file_once(server, files):
    times = pa.array([datetime(2026, 1, 5, 9, tzinfo=UTC)] * 3, pa.timestamp("ns", "Asia/Tokyo"))
    rows = {
        "TS": times,
        "n": [1, 2**40, 3],
        "price": [Decimal("1.50")] * 3,
        "tags": [["a b"], [], None],
        "more": [0] * 3,
    }
    pq.write_table(pa.table(rows | {"meta": [{"k": 1}] * 3}), files / "in.parquet")
    ask(server, "CREATE STREAM s (n integer, price real, tags text[], meta jsonb, ts timestamptz CQTIME) TYPE ARCHIVED")
    ask(server, "CREATE SOURCE pull FROM 'file:in.parquet' INTO s")
    wait_until(lambda: archived(server))
    assert ask(server, "SELECT line FROM tcq_rejected") == [("2",)]
    server.kill()
    server.start()
    wait_for_state(server, "running")
    assert ask(server, "TABLE s") == [
        ("1", "1.5", '{"a b"}', '{"k": 1}', "2026-01-05 09:00:00+00"),
        ("3", "1.5", None, '{"k": 1}', "2026-01-05 09:00:00+00"),
    ]


def test_a_capture_is_read_as_it_grows(server, files):
    def record(packet):
        return struct.pack("<IIII", 1767603600, 250_000, len(packet), len(packet) + 100) + packet

    ports = struct.pack("!HH8xBB6x", 50_000, 443, 0x50, 0x12)
    four = struct.pack("!B5xHBB2x4B4B", 0x45, 0, 64, 6, 10, 0, 0, 1, 192, 168, 1, 9) + ports
    six = struct.pack("!B5xBB15xB2B13xB", 0x60, 17, 5, 1, 0x20, 0x01, 2) + ports[:8]
    # The first packet's payload looks like a record, and is none.
    frames = [b"\x08\x00" + four + record(b"inside"), b"\x81\x00\0\1\x86\xdd" + six, b"\x08\x06" + bytes(28)]
    data = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
    data += b"".join(record(bytes(12) + frame) for frame in frames) * 50
    (path := files / "in.pcap").write_bytes(data[:200])
    columns = "src inet, dst text, protocol smallint, dst_port integer, tcp_flags integer, length integer"
    ask(server, f"CREATE STREAM s ({columns}, ts timestamp CQTIME) TYPE ARCHIVED")
    ask(server, "CREATE SOURCE pull FROM 'file:in.pcap' INTO s")
    wait_until(lambda: ask(server, "TABLE s"))
    server.kill()
    path.write_bytes(data)
    server.start()
    wait_until(lambda: len(ask(server, "TABLE s")) >= 150)
    assert ask(server, "TABLE s") == [
        ("10.0.0.1", "192.168.1.9", "6", "443", "18", "176", "2026-01-05 09:00:00.25"),
        ("::1", "2001::2", "17", "443", None, "166", "2026-01-05 09:00:00.25"),
        (None, None, None, None, None, "142", "2026-01-05 09:00:00.25"),
    ] * 50  # fmt: skip


def test_files_stay_inside_their_folder_and_connectors_are_for_administrators(server, files, tmp_path):
    (files / "link").symlink_to(tmp_path)
    ask(server, f"{STREAM}; CREATE USER feeder; GRANT INSERT, SELECT ON s TO feeder")
    for url in ("file:../log", f"file:{tmp_path}/log", f"file://{tmp_path}/log", "file:link/log", "file:%2e%2e/log"):
        for statement in (f"SOURCE c FROM '{url}' INTO s", f"SINK c FROM s TO '{url}'"):
            with pytest.raises(errors.InsufficientPrivilege, match="not inside"):
                ask(server, f"CREATE {statement}")
    with server.connect(user="feeder") as sql, pytest.raises(errors.InsufficientPrivilege):
        sql.execute("CREATE SOURCE c FROM 'file:in.csv' INTO s")
