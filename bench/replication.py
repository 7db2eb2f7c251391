"""Following a PostgreSQL: the first copy against COPY TO, and the lag while pgbench writes all that it can."""

import argparse
import contextlib
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.conftest import program
from tests.far_ends.postgres import Cluster
from tests.harness import Server, wait_until

TABLES = {
    "pgbench_accounts": "aid integer PRIMARY KEY, bid integer, abalance integer, filler char(84)",
    "pgbench_tellers": "tid integer PRIMARY KEY, bid integer, tbalance integer, filler char(84)",
    "pgbench_branches": "bid integer PRIMARY KEY, bbalance integer, filler char(88)",
    "pgbench_history": "tid integer, bid integer, aid integer, delta integer, mtime timestamp, filler char(22)",
}
TOTALS = """
    SELECT (SELECT count(*) FROM pgbench_history) AS transactions, (SELECT max(mtime) FROM pgbench_history) AS newest,
        (SELECT coalesce(sum(delta), 0) FROM pgbench_history) AS history,
        (SELECT sum(abalance) FROM pgbench_accounts) AS accounts,
        (SELECT sum(tbalance) FROM pgbench_tellers) AS tellers, (SELECT sum(bbalance) FROM pgbench_branches) AS branches
"""
DIGEST = "SELECT count(*), sum(aid::bigint * bid), sum(aid::bigint * abalance) FROM pgbench_accounts"


def follow(sql, cluster, table):
    """Return the seconds until its copy is committed."""
    sql.execute(f"CREATE TABLE {table} ({TABLES[table]})")
    began = time.perf_counter()
    sql.execute(f"CREATE SOURCE {table}_in FROM '{cluster.url()}' INTO {table} WITH (publication = bench)")
    while sql.execute("SELECT 1 FROM tcq_connectors WHERE state <> 'running'").fetchone():
        time.sleep(0.02)
    return time.perf_counter() - began


def copy_to(cluster, folder):
    began = time.perf_counter()
    command = [program("psql"), "-q", cluster.url(), "-c", f"\\copy pgbench_accounts TO '{folder / 'copied'}'"]
    subprocess.run(command, check=True)
    return time.perf_counter() - began


def measure_copy(sql, cluster, folder, runs):
    ours, theirs = [], []
    for _ in range(runs):
        theirs.append(copy_to(cluster, folder))
        sql.execute("DROP TABLE IF EXISTS pgbench_accounts CASCADE")
        ours.append(follow(sql, cluster, "pgbench_accounts"))
    digest = sql.execute(DIGEST).fetchone()
    assert digest == cluster.sql.execute(DIGEST).fetchone()
    own, other = statistics.median(ours), statistics.median(theirs)
    print(
        f"copy of {digest[0]:,} rows: {own:.2f} s, against {other:.2f} s for COPY TO: "
        f"{other / own:.2f} of its speed (target 0.5)"
    )


def start_pgbench(cluster, seconds):
    command = [program("pgbench"), "-n", "-c", "8", "-j", "2", "-M", "prepared", "-T", str(seconds), cluster.url()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def rate_of(pgbench):
    return float(re.search(r"tps = ([\d.]+)", pgbench.communicate()[0])[1])


def measure_lag(sql, cluster, seconds):
    sql.execute(f"CREATE MATERIALIZED VIEW totals AS {TOTALS}")
    pgbench, lags = start_pgbench(cluster, seconds), []
    while time.sleep(0.25) or pgbench.poll() is None:
        _, newest, *sums = sql.execute("SELECT * FROM totals").fetchone()
        assert len(set(sums)) == 1, "a part of a transaction was seen"
        if newest:
            lags.append((cluster.sql.execute("SELECT localtimestamp").fetchone()[0] - newest).total_seconds())
    ended, [(count,)] = time.perf_counter(), cluster.sql.execute("SELECT count(*) FROM pgbench_history")
    wait_until(lambda: sql.execute("SELECT transactions FROM totals").fetchone() == (count,), patience=600)
    catching_up, rate = time.perf_counter() - ended, rate_of(pgbench)
    for here, there in (("SELECT * FROM totals", TOTALS), (DIGEST, DIGEST)):
        assert sql.execute(here).fetchone() == cluster.sql.execute(there).fetchone()
    first, last = (statistics.median(part) for part in (lags[: len(lags) // 4], lags[-len(lags) // 4 :]))
    print(
        f"pgbench at {rate:,.0f} transactions a second: the view is {first:.2f} s behind in the first quarter, "
        f"{last:.2f} s in the last and {max(lags):.2f} s at most, and equal {catching_up:.2f} s after the end"
    )


def measure_backlog(sql, cluster, seconds):
    """pgbench has the machine to itself, and then the source has."""
    for table in TABLES:
        sql.execute(f"ALTER SOURCE {table}_in PAUSE")
    rate = rate_of(start_pgbench(cluster, seconds))
    [(count,)], began = cluster.sql.execute("SELECT count(*) FROM pgbench_history"), time.perf_counter()
    for table in TABLES:
        sql.execute(f"ALTER SOURCE {table}_in RESUME")
    while sql.execute("SELECT transactions FROM totals").fetchone() != (count,):
        time.sleep(0.05)
    ratio = seconds / (time.perf_counter() - began)
    assert sql.execute("SELECT * FROM totals").fetchone() == cluster.sql.execute(TOTALS).fetchone()
    print(f"pgbench alone at {rate:,.0f} a second: its backlog is taken at {ratio:.1f} times that rate (target 1)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=50, help="pgbench's: 100,000 accounts for each")
    parser.add_argument("--seconds", type=int, default=40)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cluster = Cluster(stack, "--wal_level=logical")
        initialise = [program("pgbench"), "-i", "-q", "-s", str(options.scale), cluster.url()]
        subprocess.run(initialise, check=True, stderr=subprocess.DEVNULL)
        cluster.sql.execute("CREATE PUBLICATION bench FOR ALL TABLES; CHECKPOINT")
        sql = stack.enter_context(stack.enter_context(Server(folder)).connect())
        measure_copy(sql, cluster, folder, options.runs)
        if options.seconds:
            for table in list(TABLES)[1:]:
                follow(sql, cluster, table)
            measure_lag(sql, cluster, options.seconds)
            measure_backlog(sql, cluster, options.seconds // 2)


if __name__ == "__main__":
    main()
