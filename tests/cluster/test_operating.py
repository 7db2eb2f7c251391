"""Seeing a server's workers, changing their number, and what they may take."""

import json
import urllib.request
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tailrace.cluster.local import LocalLauncher
from tailrace.cluster.partitions import Partitions
from tailrace.cluster.pool import Pool
from tailrace.ipc.budget import divide
from tailrace.ipc.process import Assignment
from tailrace.model.errors import SqlError
from tests.cluster.notebook import Notebook
from tests.harness import PATIENCE, Server, have_ended, wait_until

SCHEMA = """
    CREATE STREAM s (k int, v int, ts timestamp CQTIME);
    CREATE ACTIVE TABLE totals REPLACE AS
        SELECT k, count(*) AS n FROM s < VISIBLE '1 day' ADVANCE '1 second' > GROUP BY k
"""


def tick(sql, second, value=1):
    """Add a row for each of 100 keys, and check that the totals have that and all before it."""
    at = f"timestamp '2026-01-05' + interval '1 s' * {second}"
    sql.execute(f"INSERT INTO s SELECT k, {value}, {at} FROM generate_series(1, 100) k")
    sql.execute(f"ADVANCE STREAM s TO '2026-01-05 00:00:{second + 1:02}'")
    assert sql.execute("SELECT n, count(*) FROM totals GROUP BY 1").fetchall() == [(second + 1, 100)]


def settled(sql, count):
    """Return the workers' processes, once there are so many, and all 8 partitions are spread over them."""

    def processes():
        rows = sql.execute("SELECT pid, partitions FROM tcq_workers WHERE state <> 'lost'").fetchall()
        shares = [share or 0 for _, share in rows]
        return len(rows) == count and all(shares) and sum(shares) == 8 and [pid for pid, _ in rows]

    return [psutil.Process(pid) for pid in wait_until(processes)]


def folders(server):
    return {int(each.name) for each in server.data.glob("scratch/workers/*")}


def test_idle_partitions_follow_the_workers_that_come_and_go(tmp_path):
    with Server(tmp_path, "--workers", "2") as server, server.connect() as sql:
        sql.execute(SCHEMA)
        tick(sql, 0)
        first = settled(sql, 2)
        shares = [each for (own,) in sql.execute("SELECT operators::text FROM tcq_workers") for each in json.loads(own)]
        assert sorted(number for each in shares for number in each["partitions"]) == list(range(8))
        assert all(each["state_bytes"] and each["cpu_seconds"] for each in shares)
        assert sql.execute("SELECT bool_and(sent_bytes > 0 AND received_bytes > 0) FROM tcq_workers").fetchone()[0]
        with urllib.request.urlopen(f"http://127.0.0.1:{server.ports['http']}/metrics") as page:
            assert page.read().count(b"\ntailrace_worker_partitions{") == 2

        sql.execute("ALTER SYSTEM SET workers = 3")
        assert settled(sql, 3)[:2] == first
        assert sql.execute("SELECT moves > 0 FROM tcq_workers WHERE worker = 2").fetchone()[0]
        tick(sql, 1)

        first[0].kill()
        wait_until(lambda: first[0].pid not in folders(server))
        second = settled(sql, 3)
        sql.execute("ALTER SYSTEM SET workers TO 1")
        tick(sql, 2)
        assert settled(sql, 1) == second[:1]
        wait_until(lambda: folders(server) == {second[0].pid})
        assert not any(each.is_running() for each in second[1:])
        tick(sql, 3)

        server.stop()
        assert have_ended(second[:1]) and not folders(server)
        assert server.log.read_text().count("ERROR") == 1


def test_a_tick_in_a_worker_is_charged_to_its_query_and_fails_alone_for_memory(tmp_path):
    with Server(tmp_path, "--workers", "2", "--memory-limit", "2GB") as server, server.connect() as sql:
        sql.execute(SCHEMA)
        sql.execute("""
            CREATE ACTIVE TABLE greedy APPEND AS
            SELECT k, max(md5(repeat('x', v))) FROM s < VISIBLE '1 second' ADVANCE '1 second' > GROUP BY k
        """)
        tick(sql, 0)
        workers = sql.execute("SELECT pid FROM tcq_workers").fetchall()
        tick(sql, 1, value=500_000_000)
        assert sql.execute("SELECT count(*) FROM greedy").fetchone()[0] == 100
        totals = "SELECT (SELECT sum(cpu_seconds) FROM tcq_queries), (SELECT sum(cpu_seconds) FROM tcq_workers)"
        charged_before, spent_before = sql.execute(totals).fetchone()
        tick(sql, 2, value=1_000_000)
        assert sql.execute("SELECT count(*) FROM greedy").fetchone()[0] == 200
        assert sql.execute("SELECT query, sqlstate FROM tcq_errors").fetchall() == [("greedy", "53200")]
        assert {pid for (pid,) in workers} - {None} <= {pid for (pid,) in sql.execute("SELECT pid FROM tcq_workers")}
        charged, spent = sql.execute(totals).fetchone()
        assert charged - charged_before > 0.8 * (spent - spent_before) > 0


def test_a_worker_stops_the_call_that_takes_the_server_past_its_budget(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    # DuckDB's own limit is out of reach.
    budget = replace(divide(8 << 30), total=512 << 20)
    assignment = Assignment(str(tmp_path), {}, -1, None, 0, None, None, 0, budget, False, 1)
    pool = Pool(LocalLauncher(assignment), 1, lambda future: future.exception())
    notebooks = Partitions.empty(pool, "notebooks", Notebook, 1)
    notebooks.ask(notebooks.to_all("write", [1]))
    (worker,) = pool.workers
    hoard = "SELECT length(string_agg(repeat('x', 1000) || range, ',')) FROM range(2000000)"
    with pytest.raises(SqlError, match="the server's limit is 512MB, and this query was taking the most"):
        notebooks.ask(notebooks.to_all("query", hoard))
    assert notebooks.ask(notebooks.to_all("read")) == {0: [1]}
    assert pool.workers == (worker,)
    pool.close(PATIENCE)
