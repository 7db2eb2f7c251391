"""One operation on a small database, with a fault of the disk at one of its steps.

Two servers with no fault show what the tables hold with the operation and without it. A server with a fault must come
back as one of the two, and the client's answer must say which, or say that it cannot. It must then take more writes,
and still have all of them after a kill.
"""

import re
import shutil
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg

from tests.crashes.disk import Fault
from tests.crashes.workloads import SMALL_STATE
from tests.harness import PATIENCE, Server, text_rows, wait_until

SNAPSHOT_ROWS = 1000
SCHEMA = """
CREATE STREAM s (n integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE TABLE followed (n integer PRIMARY KEY, v integer);
CREATE TABLE plain (n integer);
CREATE ACTIVE TABLE ticks APPEND AS SELECT count(DISTINCT n), window_end() FROM s < VISIBLE '2 h' ADVANCE '1 h' >;
CREATE MATERIALIZED VIEW joined AS SELECT v, count(*), max(n) FROM s JOIN followed USING (n) GROUP BY v;
"""
# The sums are of powers, so that a row that is lost cannot make up for one that is doubled.
READINGS = [
    *(f"SELECT count(*), sum(n), sum(n::bigint * n) FROM {name}" for name in ("s", "followed", "plain")),
    *("TABLE ticks", "TABLE joined", "TABLE tcq_errors", "SELECT name FROM tcq_queries"),
]
CLEAR_ERROR = re.compile(r"disk is full|cannot write to the data folder|the runtime process has ended")
IN_DOUBT = "may or may not have been stored"
QUIET_SECONDS = 0.3


def rows_of_s(first, last, at):
    return f"INSERT INTO s SELECT n, '2026-01-05 {at}' FROM generate_series({first}, {last}) AS n"


BEFORE = [
    "INSERT INTO followed SELECT n, n % 3 FROM generate_series(1, 9000, 7) AS n",
    rows_of_s(1, SNAPSHOT_ROWS + 1, "08:30"),
    rows_of_s(2001, 2020, "09:30"),
]
AFTER = [
    "INSERT INTO plain VALUES (7); UPDATE followed SET v = v + 10 WHERE n % 5 = 0",
    rows_of_s(8001, 8020, "10:45"),
]
LAST = "ADVANCE STREAM s TO '2026-01-05 13:00'"


def statement(text):
    def run(server):
        try:
            with server.connect() as sql:
                sql.execute(text)
        except psycopg.Error as error:
            return f"{error.sqlstate} {error}"
        return None

    return run


def execute(server, *texts):
    for text in texts:
        assert not (error := statement(text)(server)), f"{text}: {error}"


def feed(text):
    def run(server):
        [answer] = server.send(text)
        return None if answer.startswith("OK") else answer

    return run


def stop(server):
    server.process.terminate()
    server.process.wait(PATIENCE)


def start(server):
    """A start that fails must say why."""
    server.launch()
    if not server.await_ready():
        server.process.wait(PATIENCE)
        assert server.process.returncode < 0 or "data folder" in server.log.read_text(), server.log.read_text()


# Each returns the client's error, if it has one.
OPERATIONS = {
    "nothing": lambda server: None,
    "stream": statement(rows_of_s(3001, 3020, "10:30")),
    "stream feed": feed("s\n3004,2026-01-05 10:30\n"),
    "revision": statement(rows_of_s(3001, 3020, "08:40")),
    "correction": statement("UPDATE s SET n = n + 4000 WHERE n < 20"),
    "table": statement("INSERT INTO plain SELECT generate_series(1, 2000)"),
    "table feed": feed("plain\n1\n"),
    "followed table": statement("DELETE FROM followed WHERE n % 4 = 0"),
    "followed table feed": feed("followed\n2,5\n"),
    "snapshot": statement(rows_of_s(3001, 3001 + SNAPSHOT_ROWS, "10:30")),
    "create": statement("CREATE MATERIALIZED VIEW more AS SELECT n % 9, max(n) FROM s GROUP BY 1"),
    "refresh": statement("REFRESH MATERIALIZED VIEW joined"),
    "truncate": statement("TRUNCATE followed"),
    "stop": stop,
    "start": start,
    "first start": start,
}
OPERATIONS |= {f"checkpoint at {name}": OPERATIONS[name] for name in ("stream", "table", "followed table")}
# Once its log has passed 16 MiB, DuckDB makes a checkpoint in the next commit.
LONG_LOG = "CREATE TABLE filler AS SELECT repeat('x', 17000000)"


def read(server):
    with server.connect() as sql:
        return {query: Counter(text_rows(sql.execute(query))) for query in READINGS}


@dataclass
class Outcome:
    error: str | None
    tables: dict
    """As they were once the fault was gone."""
    final_tables: dict


class Trials:
    """Each trial starts from a copy of one folder, whose server was killed."""

    def __init__(self, disk, folder):
        self._disk, self._folder = disk, folder
        self._expected, self._steps = {}, {}
        self.log = folder / "copy" / "log"
        """The latest trial's."""
        with self._server("original") as server:
            execute(server, SCHEMA, *BEFORE)

    def steps(self, operation):
        """Return the steps that an operation takes when nothing fails."""
        self._undisturbed(operation)
        return self._steps[operation]

    def check(self, operation, fault, step=0, only="*"):
        """Return the client's error, if any. `Disk.has_failed` then says whether the step came."""
        undone = self._undisturbed("nothing")
        done = undone if OPERATIONS[operation] in (start, stop) else self._undisturbed(operation)
        found = self._run(operation, fault, step, only)
        allowed = [done]
        if found.error:
            assert CLEAR_ERROR.search(found.error), f"the error is not clear: {found.error}"
            allowed = [undone, done] if IN_DOUBT in found.error else [undone]
        expected = next((each for each in allowed if each.tables == found.tables), allowed[0])
        for tables, right in ((found.tables, expected.tables), (found.final_tables, expected.final_tables)):
            for query, rows in tables.items():
                assert rows == right[query], f"after {found.error or 'OK'}, {query} has {rows}, not {right[query]}"
        return found.error

    def _undisturbed(self, operation):
        if operation not in self._expected:
            self._expected[operation] = outcome = self._run(operation, Fault.NONE)
            self._steps[operation] = self._disk.steps
            assert not outcome.error, outcome.error
        return self._expected[operation]

    def _run(self, operation, fault, step=0, only="*"):
        shutil.rmtree(self._folder / "copy", ignore_errors=True)
        if operation != "first start":
            shutil.copytree(self._folder / "original", self._folder / "copy")
        with self._server("copy", is_started=OPERATIONS[operation] is not start) as server:
            if operation.startswith("checkpoint"):
                execute(server, LONG_LOG)
            with self._disk.failing(server.data, fault, step, only):
                error = OPERATIONS[operation](server)
                # Some steps come after the answer.
                deadline = time.monotonic() + QUIET_SECONDS
                wait_until(lambda: self._disk.has_failed or time.monotonic() > deadline)
            if OPERATIONS[operation] in (start, stop) and server.process.poll() is not None:
                server.start()
            wait_until(lambda: not statement("SELECT 1 FROM tcq_queries")(server))
            if operation == "first start":
                execute(server, SCHEMA, *BEFORE)
            tables = read(server)
            execute(server, *AFTER)
            server.kill()
            server.start()
            execute(server, LAST)
            outcome = Outcome(error, tables, read(server))
            log = server.log.read_text()
            assert "Traceback" not in log and "rebuilt" not in log, log
            return outcome

    @contextmanager
    def _server(self, name, is_started=True):
        (self._folder / name).mkdir(exist_ok=True)
        flags = ("--snapshot-rows", str(SNAPSHOT_ROWS), *SMALL_STATE)
        with Server(self._folder / name, *flags, templates=[self._disk.template], is_started=is_started) as server:
            yield server
