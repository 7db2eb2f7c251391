"""One suite for every source and sink: each keeps its promise across dropped connections, a crash and a restart."""

import contextlib
import struct
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import errors

from tailrace.catalog.catalog import Catalog
from tailrace.model.definitions import Column, Name, Stream
from tailrace.model.errors import SqlError
from tailrace.model.types import TIMESTAMP
from tailrace.sql.parser import parse
from tailrace.sql.plan_connectors import plan_connector
from tests import far_ends
from tests.harness import Server, text_rows, wait_until

STREAM = "CREATE STREAM s (n integer, ts timestamp CQTIME) TYPE ARCHIVED"
EXACTLY_ONCE, AT_LEAST_ONCE = list, set
SOURCES = {"CsvFile": EXACTLY_ONCE, "JsonFile": EXACTLY_ONCE, "Kafka": EXACTLY_ONCE, "Postgres": EXACTLY_ONCE}
SOURCES |= {"Mqtt": AT_LEAST_ONCE}
SINKS = dict.fromkeys(("CsvFile", "JsonFile", "ParquetFiles", "Tcp", "Webhook", "Kafka", "Mqtt"), AT_LEAST_ONCE)
SINKS |= {"Postgres": EXACTLY_ONCE}
ROUND = 300


@pytest.fixture
def files(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.fixture
def server(tmp_path, files):
    with Server(tmp_path, "--files", str(files)) as running:
        yield running
        assert not any(text in running.log.read_text() for text in ("Traceback", "hush")), running.log.read_text()


@pytest.fixture
def end(kind, files):
    with contextlib.ExitStack() as stack:
        yield getattr(far_ends, kind)(stack, files)


def ask(server, statement):
    with server.connect() as sql:
        cursor = sql.execute(statement)
        return text_rows(cursor) if cursor.description else None


def archived(server):
    return [int(n) for (n,) in ask(server, "SELECT n FROM s")]


def wait_for_state(server, state):
    return wait_until(lambda: ask(server, f"SELECT * FROM tcq_connectors WHERE state = '{state}'"))


def rounds():
    return (range(start, start + ROUND) for start in range(0, 100 * ROUND, ROUND))


@pytest.mark.parametrize("kind", SOURCES)
def test_a_source(server, end, kind):
    numbers = rounds()

    def give_and_see(count):
        end.give(given := next(numbers))
        wait_until(lambda: len(set(archived(server))) >= given.stop + count)
        return given.stop

    ask(server, f"{STREAM}; CREATE SOURCE pull {end.source}")
    end.give(next(numbers)) if "File" in kind else None
    assert "hush" not in str(wait_for_state(server, "running"))
    give_and_see(0)
    # Each mishap comes while rows are on their way, and more are offered while the server is away.
    for mishap in (end.drop, server.kill, server.stop, lambda: server.children["ingress"].kill()):
        end.give(next(numbers))
        mishap()
        for _ in range(2 * (mishap in (server.kill, server.stop))):
            end.drop()
            end.give(next(numbers))
        server.start() if server.process.poll() is not None else None
        total = give_and_see(0)
    ask(server, "DROP SOURCE pull")
    assert sorted(SOURCES[kind](archived(server))) == list(range(total))
    assert ask(server, "SELECT rejected, (SELECT count(*) FROM tcq_connectors) FROM tcq_streams") == [("0", "0")]


@pytest.mark.parametrize("kind", SINKS)
def test_a_sink(server, end, kind):
    numbers = rounds()

    def feed():
        given = next(numbers)
        assert server.send(b"s\n" + far_ends.csv_lines(given))[0].startswith(f"OK accepted={ROUND} ")
        return given.stop

    ask(server, f"{STREAM}; INSERT INTO s VALUES (-1, '{far_ends.TS}'); CREATE SINK push {end.sink}")
    for mishap in (end.drop, server.kill, server.stop, lambda: server.children["egress"].kill(), end.drop):
        feed()
        mishap()
        server.start() if server.process.poll() is not None else None
        total = feed()
        wait_until(lambda total=total: len(set(end.taken())) >= total)
    wait_until(lambda: ask(server, "SELECT position FROM tcq_connectors") == [(f"cqseq {total + 1}",)])
    assert sorted(SINKS[kind](end.taken())) == list(range(total))
    assert "hush" not in str(ask(server, "TABLE tcq_connectors"))


@pytest.mark.parametrize("kind", ["Tcp"])
def test_a_tcp_source_connects_again(server, end):
    ask(server, f"{STREAM}; CREATE SOURCE pull {end.source}")
    for count, mishap in enumerate((end.drop, server.stop, end.drop), 1):
        end.give([count])
        wait_until(lambda count=count: len(archived(server)) == count)
        mishap()
        server.start() if server.process.poll() is not None else None
    wait_until(lambda: "closed the connection" in str(ask(server, "SELECT last_error FROM tcq_connectors")))


@pytest.mark.parametrize("kind", ["Webhook"])
def test_a_sink_of_an_unarchived_stream_outlasts_failures_and_drains_at_a_stop(server, end):
    ask(
        server,
        f"CREATE STREAM s (n integer, ts timestamp CQTIME); CREATE SINK push {end.sink[:-1]}, linger = '1 hour')",
    )
    end.drop()
    server.send(b"s\n" + far_ends.csv_lines(range(2500)))
    wait_until(lambda: len(set(end.taken())) == 2000)
    server.stop()
    assert set(end.taken()) == set(range(2500))


def test_retention_waits_for_a_sink_and_truncate_starts_connectors_again(server, files):
    (files / "in.csv").write_text("".join(f"{day},2026-01-{day:02} 09:00:00\n" for day in range(1, 21)))
    (out := files / "out.csv").mkdir()
    ask(server, f"{STREAM} WITH (retention = '1 day'); CREATE SINK push FROM s TO 'file:out.csv'")
    ask(server, "CREATE SOURCE pull FROM 'file:in.csv' INTO s")
    assert "directory" in wait_for_state(server, "retrying")[0][6]
    server.kill()
    out.rmdir()
    out.touch()
    server.start()
    wait_until(lambda: far_ends.numbers_in(out.read_text()) == [*range(1, 21)] and len(archived(server)) < 5)
    wait_until(lambda: ("cqseq 20",) in ask(server, "SELECT position FROM tcq_connectors"))
    ask(server, "TRUNCATE s")
    wait_until(lambda: far_ends.numbers_in(out.read_text()) == [*range(1, 21)] * 2)


def test_a_file_that_is_truncated_after_its_header_or_replaced_by_a_longer_copy(server, files):
    def write(name, numbers):
        (files / name).write_bytes(b"n,ts\n" + far_ends.csv_lines(numbers))

    write("in.csv", [])
    ask(server, f"{STREAM}; CREATE SOURCE pull FROM 'file:in.csv' INTO s")
    wait_until(lambda: ask(server, "SELECT position FROM tcq_connectors") == [("in.csv, byte 5",)])
    server.stop()
    write("in.csv.1", [1, 2])
    write("in.csv", [3])
    (files / "in.csv.2.gz").touch()
    server.start()
    wait_until(lambda: 3 in archived(server))
    write("copy", [3, 4])
    (files / "copy").rename(files / "in.csv")
    wait_until(lambda: 4 in archived(server))
    assert archived(server) == [1, 2, 3, 4]
    assert "in.csv.2.gz is compressed" in ask(server, "SELECT last_error FROM tcq_connectors")[0][0]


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


def test_a_missing_library_gives_the_line_that_installs_it(monkeypatch):
    [statement] = parse("CREATE SOURCE c FROM 'kafka://127.0.0.1:9092/t' INTO s")
    catalog = Catalog([Stream(1, Name("public", "s"), (Column("ts", TIMESTAMP),), "ts")])
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(SqlError) as raised:
        plan_connector(statement, catalog, 2)
    assert "pip install confluent-kafka" in raised.value.hint
