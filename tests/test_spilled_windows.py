"""Windows whose state is far past the budget answer as those in memory do, through restarts, backups and faults."""

import contextlib
from pathlib import Path

import psycopg
import pytest

from tests.conftest import on_small_disk
from tests.harness import Server, wait_until
from tests.test_faults import damage, value

TINY = ("--state-memory", "64kB", "--snapshot-rows", "1500")
STREAM = "CREATE STREAM s (n int, k int, note text, ts timestamp CQTIME)"
TICKING = "< VISIBLE '40 minutes' ADVANCE '10 minutes' >"
LONG = "< VISIBLE '40 minutes' >"
QUERIES = {
    "buffer": f"SELECT count(DISTINCT note), min(n) FROM s {TICKING}",
    "panes": f"SELECT k, sum(n) FROM s {TICKING} GROUP BY k",
    "other_lane": f"SELECT k, sum(n) FROM s {TICKING} WHERE n > 700 GROUP BY k",
    "joined": f"SELECT a.n, b.note FROM s a {LONG} JOIN s b {LONG} ON a.k = b.k WHERE a.n % 9 = 0",
    "eager": f"SELECT k, max(n) FROM s {LONG} GROUP BY k",
    "keyed": "SELECT k, min(note) FROM s < PARTITION BY k VISIBLE 2 ROWS > GROUP BY k",
}


def feed(server, first, count):
    """A row a second, of which some come half a minute behind."""
    time = "timestamp '2026-01-05' + (n - (n % 500 = 499)::int * 30) * interval '1 s'"
    rows = f"SELECT n, n * 7919 % 1201, md5(n::text), {time} FROM generate_series({first}, {first + count - 1}) AS n"
    with server.connect() as sql:
        sql.execute(f"INSERT INTO s {rows} ORDER BY n")


def create(server, stream, *names):
    with server.connect() as sql:
        sql.execute(stream)
        for name in names:
            sql.execute(f"CREATE ACTIVE TABLE {name} APPEND AS {QUERIES[name]}")


def results(server, *names):
    with server.connect() as sql:
        assert sql.execute("SELECT * FROM tcq_errors WHERE sqlstate <> '01000'").fetchall() == []
        return {name: sorted(sql.execute(f"TABLE {name}").fetchall(), key=repr) for name in names}


def stored(server):
    return {path.name: path.stat().st_size for path in (server.data / "snapshots").iterdir()}


def test_answers_are_those_in_memory_after_a_kill_and_from_a_backup(server, tmp_path):
    (folder := tmp_path / "spilling").mkdir()
    with Server(folder, *TINY) as spilling:
        for each in (server, spilling):
            create(each, f"{STREAM} TYPE ARCHIVED", *QUERIES)
            for first in range(0, 4000, 1000):
                feed(each, first, 1000)
        assert any((spilling.data / "scratch" / "state").iterdir())
        spilling.kill()
        spilling.start()
        for each in (server, spilling):
            feed(each, 4000, 1000)
        spilling.back_up(tmp_path / "copy" / "data")
    with Server(tmp_path / "copy", *TINY) as restored:
        for each in (server, restored):
            feed(each, 5000, 1000)
        assert results(restored, *QUERIES) == results(server, *QUERIES)
        assert "snapshot" not in restored.log.read_text() + spilling.log.read_text()
        with restored.connect() as sql:
            sql.execute("DROP STREAM s CASCADE")
        assert stored(restored) == {}


def test_a_snapshot_writes_only_new_parts(tmp_path):
    with Server(tmp_path, *TINY) as server:
        create(server, f"{STREAM} TYPE ARCHIVED", "buffer", "panes", "joined")
        for first in range(0, 2400, 400):
            feed(server, first, 400)
        server.stop()
        before = stored(server)
        server.start()
        feed(server, 2400, 10)
        server.stop()
        new = sum(size for name, size in stored(server).items() if name not in before and not name.endswith(".zip"))
        assert new < sum(before.values()) / 20


@pytest.mark.parametrize("budget", ["8MB", "1kB"], ids=["at the start", "when it is read"])
def test_a_damaged_part_is_found_and_its_query_rebuilt(budget, tmp_path):
    with Server(tmp_path, *TINY) as server:
        create(server, f"{STREAM} TYPE ARCHIVED", "buffer")
        feed(server, 0, 400)
        server.stop()
        damage(part := max((server.data / "snapshots").glob("*.run"), key=lambda path: path.stat().st_size))
        server.flags = ("--state-memory", budget)
        server.start()
        assert (part.name in server.log.read_text()) == (budget == "8MB")
        with contextlib.suppress(psycopg.Error), server.connect() as sql:
            sql.execute("ADVANCE STREAM s TO '2026-01-05 00:10:00'")
        wait_until(lambda: "is rebuilt from the archive" in server.log.read_text())
        assert f'"{part.name}" does not have its checksum' in server.log.read_text()
        with server.connect() as sql:
            sql.execute("ADVANCE STREAM s TO '2026-01-05 00:10:01'")
        assert results(server, "buffer") == {"buffer": [(400, 0)]}


def test_rows_wait_in_memory_on_a_full_disk_and_more_are_refused(tmp_path):
    with Server(tmp_path, *TINY, prefix=on_small_disk(tmp_path / "data")) as server, server.connect() as sql:
        sql.execute(STREAM)
        sql.execute("DECLARE c CURSOR WITH HOLD FOR SELECT count(DISTINCT note) FROM s < VISIBLE 7200 ADVANCE 7200 >")
        ballast = Path(f"/proc/{server.process.pid}/root{server.data}/ballast")
        with pytest.raises(OSError, match="No space left"):
            ballast.write_bytes(bytes(64 << 20))
        feed(server, 0, 2000)
        with pytest.raises(psycopg.errors.DiskFull):
            feed(server, 2000, 10)
        ballast.unlink()
        feed(server, 2000, 10)
        sql.execute("ADVANCE STREAM s BY '3 hours'")
        assert value(sql, "FETCH 1 FROM c") == 2010
