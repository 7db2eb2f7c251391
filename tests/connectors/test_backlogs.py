"""What a sink has yet to deliver is kept, and can always be delivered."""

import json

import duckdb
import pyarrow.parquet as pq
import pytest
from psycopg import errors

from tailrace.catalog.folder import DataFolder
from tailrace.runtime.deliveries import MAX_UNDELIVERED
from tests.conftest import on_small_disk
from tests.connectors.helpers import STREAM, ask, wait_for_state
from tests.far_ends import TS, csv_lines, numbers_in
from tests.harness import Server, wait_until

UNARCHIVED = STREAM.removesuffix(" TYPE ARCHIVED")


def delivered(path):
    return numbers_in(path.read_text()) if path.is_file() else []


def insert(server, first, last, padding=None):
    more = "" if padding is None else f", {padding}"
    ask(server, f"INSERT INTO s SELECT n, '{TS}'{more} FROM generate_series({first}, {last}) AS n ORDER BY n")


def test_an_unarchived_backlog_outlasts_a_pause_a_stop_and_the_egress_process(server, files):
    """It is larger than memory holds, and the stream gains a column meanwhile."""
    ask(server, f"{UNARCHIVED[:-1]}, note text); CREATE SINK push FROM s TO 'file:out.csv'; ALTER SINK push PAUSE")
    for first in range(0, 5000, 1000):
        insert(server, first, first + 999, "repeat('x', 10000)")
    server.children["egress"].kill()
    ask(server, "ALTER STREAM s ADD COLUMN more integer")
    insert(server, 5000, 5009)
    server.stop()
    server.start()
    wait_for_state(server, "paused")
    insert(server, 5010, 5019)
    ask(server, "ALTER SINK push RESUME")
    wait_until(lambda: ask(server, "SELECT position FROM tcq_connectors") == [("cqseq 5020",)])
    assert delivered(files / "out.csv") == [*range(5020)]
    assert ask(server, "TABLE tcq_errors") == []


def test_a_crash_costs_only_an_unarchived_backlog_and_says_so(server, files):
    ask(server, f"{UNARCHIVED}; CREATE STREAM kept (n integer, ts timestamp CQTIME) TYPE ARCHIVED")
    ask(server, "CREATE STREAM derived AS SELECT * FROM kept")
    for name in ("s", "derived"):
        ask(server, f"CREATE SINK of_{name} FROM {name} TO 'file:{name}.csv'; ALTER SINK of_{name} PAUSE")
    for number, mishap in enumerate((server.stop, server.kill, None)):
        for name in (b"s\n", b"kept\n"):
            server.send(name + csv_lines([number]))
        if mishap:
            mishap()
            server.start()
    ask(server, "ALTER SINK of_s RESUME; ALTER SINK of_derived RESUME")
    wait_until(lambda: all(2 in delivered(files / name) for name in ("s.csv", "derived.csv")))
    assert (delivered(files / "s.csv"), delivered(files / "derived.csv")) == ([0, 2], [0, 1, 2])
    assert ask(server, "SELECT query, sqlstate FROM tcq_errors") == [("sink of_s", "XX001")]


def test_a_backlog_of_wide_rows_is_drained_in_batches_of_bounded_size(server, files):
    ask(server, f"{STREAM[:-15]}, note text) TYPE ARCHIVED")
    ask(server, "CREATE SINK push FROM s TO 'file:out.parquet' WITH (linger = '0 s'); ALTER SINK push PAUSE")
    for first in range(0, 1200, 200):
        insert(server, first, first + 199, "repeat('x', 100000)")
    ask(server, "ALTER SINK push RESUME")
    wait_until(lambda: ask(server, "SELECT position FROM tcq_connectors") == [("cqseq 1200",)])
    counts = [pq.read_metadata(path).num_rows for path in files.rglob("*.parquet") if path.is_file()]
    assert sum(counts) == 1200 and max(counts) * 100_000 < 50 << 20


def test_a_backlog_outlasts_a_crash_once_its_stream_is_derived_from_an_archive(server, files):
    ask(server, f"{UNARCHIVED}; CREATE STREAM kept (n integer, ts timestamp CQTIME) TYPE ARCHIVED")
    ask(server, "CREATE STREAM d AS SELECT * FROM s; CREATE SINK push FROM d TO 'file:out.csv'; ALTER SINK push PAUSE")
    insert(server, 1, 2)
    ask(server, "CREATE OR REPLACE STREAM d AS SELECT * FROM kept")
    server.kill()
    server.start()
    ask(server, "ALTER SINK push RESUME")
    wait_until(lambda: delivered(files / "out.csv") == [1, 2])


def test_retention_waits_for_a_sink_that_was_paused_through_a_truncate(server, files):
    ask(server, f"{STREAM} WITH (retention = '1 day'); CREATE SINK push FROM s TO 'file:out.csv'")
    ask(server, f"ALTER SINK push PAUSE; INSERT INTO s VALUES (0, '{TS}'); TRUNCATE s")
    for day in range(1, 10):
        ask(server, f"INSERT INTO s VALUES ({day}, '2026-01-0{day}')")
    ask(server, "ALTER SINK push RESUME")
    wait_until(lambda: 9 in delivered(files / "out.csv"))
    assert delivered(files / "out.csv") == [*range(1, 10)]


def test_a_sink_drains_although_the_disk_is_full(tmp_path, files):
    with Server(tmp_path, "--files", str(files), prefix=on_small_disk(tmp_path / "data")) as server:
        (out := files / "out.csv").mkdir()
        ask(server, f"{STREAM[:-15]}, note text) TYPE ARCHIVED; CREATE SINK push FROM s TO 'file:out.csv'")
        count = 0
        with pytest.raises(errors.DiskFull):
            while True:
                insert(server, count, count + 9999, "md5(n::text) || md5((-n)::text) || md5((0.5 + n)::text)")
                count += 10_000
        out.rmdir()
        ask(server, "ALTER SINK push SET (linger = '0 s')")
        wait_until(lambda: ask(server, "SELECT position FROM tcq_connectors") == [(f"cqseq {count}",)])
    assert delivered(out) == [*range(count)] and count > 100_000


@pytest.mark.parametrize("kind", ["Webhook"])
def test_a_sink_waits_rather_than_lose_a_refused_row(server, end):
    end.most_bytes = 0
    ask(server, f"{STREAM}; CREATE SINK push {end.sink}")
    ask(server, f"INSERT INTO tcq_undelivered (sink) SELECT 'push' FROM generate_series(3, {MAX_UNDELIVERED})")
    insert(server, 1, 5)
    assert "tcq_undelivered has 10000 rows of this sink" in wait_for_state(server, "retrying")[0][6]
    kept = "SELECT cqseq, cause, content FROM tcq_undelivered WHERE cqseq > 0 ORDER BY 1"
    rows = [(cqseq, cause[:18], json.loads(content)["n"]) for cqseq, cause, content in ask(server, kept)]
    assert rows == [("1", "the answer was 413", 1), ("2", "the answer was 413", 2)]
    ask(server, "DELETE FROM tcq_undelivered WHERE cqseq IS NULL")
    wait_until(lambda: ask(server, "SELECT position FROM tcq_connectors") == [("cqseq 5",)])
    server.kill()
    server.start()
    assert [cqseq for cqseq, _, _ in ask(server, kept)] == ["1", "2", "3", "4", "5"]


@pytest.mark.parametrize("crashes", [False, True])
def test_sinks_pass_over_deleted_rows_and_get_each_tick_as_it_was_closed(server, files, crashes):
    minutes = "SELECT sum(n)::int AS n, window_end() AS ts FROM s < VISIBLE '1 minute' ADVANCE '1 minute' >"
    ask(server, f"{STREAM}; CREATE STREAM minutes TYPE ARCHIVED AS {minutes}")
    for name in ("s", "minutes"):
        ask(server, f"CREATE SINK of_{name} FROM {name} TO 'file:{name}.csv'; ALTER SINK of_{name} PAUSE")
    for n in range(1, 7):
        ask(server, f"INSERT INTO s VALUES ({n}, '2024-01-01 00:0{n}:30')")
        if n % 2 == 0:
            ask(server, f"DELETE FROM s WHERE n = {n - 1}")
    ask(server, "UPDATE s SET n = 40 WHERE n = 4")
    if crashes:
        server.kill()
        server.start()
    ask(server, "ALTER SINK of_s RESUME; ALTER SINK of_minutes RESUME")
    ask(server, "INSERT INTO s VALUES (7, '2024-01-01 00:07:30')")
    wait_until(lambda: 7 in delivered(files / "s.csv") and 6 in delivered(files / "minutes.csv"))
    assert delivered(files / "s.csv") == [2, 40, 6, 7]
    assert delivered(files / "minutes.csv") == [1, 2, 3, 4, 5, 6]


def test_a_sink_of_a_derived_archive_gets_a_backlog_table_if_it_has_none(server, files):
    """Format 1 had none."""
    ask(server, f"{STREAM}; CREATE STREAM copied TYPE ARCHIVED AS SELECT * FROM s")
    ask(server, "CREATE SINK push FROM copied TO 'file:out.csv'")
    insert(server, 1, 2)
    wait_until(lambda: ask(server, "SELECT position FROM tcq_connectors") == [("cqseq 2",)])
    ask(server, "ALTER SINK push PAUSE")
    insert(server, 3, 4)
    server.stop()
    with duckdb.connect(DataFolder(server.data).database) as database:
        [(name,)] = database.sql("SELECT table_name FROM duckdb_tables() WHERE table_name ^@ '#backlog'").fetchall()
        database.execute(f'DROP TABLE "{name}"')
    server.start()
    ask(server, "ALTER SINK push RESUME")
    wait_until(lambda: 4 in delivered(files / "out.csv"))
    assert delivered(files / "out.csv") == [1, 2, 3, 4]
