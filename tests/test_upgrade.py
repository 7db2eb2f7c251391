"""The numerics of format 1 keep their values, and its queries go on with their state. See formats/numerics/."""

import json
import tarfile
from decimal import Decimal, InvalidOperation

import psycopg
import pyarrow as pa
import pytest

from tailrace.functions.numeric.columns import Numerics
from tailrace.ipc.messages import Rows
from tailrace.model.definitions import Column
from tailrace.model.types import NUMERIC
from tailrace.runtime.overload.log import MessageLog
from tailrace.runtime.overload.queue import InputQueue, Place
from tests.formats.numerics import CUT, END, HERE, define, feed, printed
from tests.harness import Server, text_rows, wait_until

IN_NO_ORDER = ("too_late", "totals", "by_grade", "spreads", "near_quotients", "nested")


def unpacked(name, folder):
    with tarfile.open(HERE / "1.tar.xz") as files:
        files.extractall(folder, filter="data")
    return folder / name, json.loads((folder / name / "printed.json").read_text())


def values(rows, name):
    """Those that passed through doubles are compared to 13 digits."""

    def value(text):
        try:
            return f"{Decimal(text):.12e}" if "near" in name else str(Decimal(text).normalize())
        except (InvalidOperation, TypeError):
            return str(text)

    return sorted([*map(value, row)] for row in rows)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    """What this release makes of the whole feed, which is the same in both schemas."""
    with Server(tmp_path_factory.mktemp("whole")) as server:
        define(server)
        feed(server, 0, END)
        return printed(server)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stopped", "killed"])
def test_queries_go_on_with_their_state(name, uninterrupted, tmp_path):
    folder, before = unpacked(name, tmp_path)
    with Server(folder) as server:
        opened = printed(server)
        # What has been converted is read a second time, from the write-ahead log or from new snapshots.
        (server.stop if name == "stopped" else server.kill)()
        server.start()
        feed(server, CUT, END)
        after = printed(server)
        with server.connect() as sql:
            check_definitions(sql)
    assert opened == before
    for table, rows in before.items():
        if name == "stopped" or table.startswith("archived"):
            old = 0 if table.rpartition(".")[2] in IN_NO_ORDER else len(rows)
            assert values(after[table][old:], table) == values(uninterrupted[table][old:], table), table
    assert "runtime WARNING" not in server.log.read_text()
    assert 'column "mixed" of stream archived.bars stays numeric(12,2)' in server.log.read_text()


def check_definitions(sql):
    # What was made as a materialized view is a REPLACE table, which the statements for views still take.
    assert sql.execute("SELECT relkind FROM pg_class WHERE oid = 'archived.totals'::regclass").fetchone() == ("r",)
    before = sorted(text_rows(sql.execute("TABLE archived.totals")), key=str)
    sql.execute("REFRESH MATERIALIZED VIEW archived.totals")
    assert sorted(text_rows(sql.execute("TABLE archived.totals")), key=str) == before
    sql.execute("DROP MATERIALIZED VIEW archived.totals")
    added = sql.execute("INSERT INTO prices (amount) VALUES (0.1234567890123) RETURNING id, amount, fee, steps, small")
    assert text_rows(added) == [("7", "0.1234567890123", "0.25", "{1.5,2}", "1.5")]
    assert text_rows(sql.execute("SELECT gross FROM taxed WHERE id = 7")) == [("0.146913578924637",)]
    for statement, error in (
        ("INSERT INTO prices (amount) VALUES (19.900)", psycopg.errors.UniqueViolation),
        ("INSERT INTO prices (amount) VALUES (1e15)", psycopg.errors.CheckViolation),
        ("INSERT INTO prices (amount, small) VALUES (1, 20)", psycopg.errors.CheckViolation),
        ("INSERT INTO prices (amount, small) VALUES (1, 1e-12)", psycopg.errors.NumericValueOutOfRange),
        ("""INSERT INTO documents VALUES ('{"a": 1.50}', 3)""", psycopg.errors.UniqueViolation),
    ):
        with pytest.raises(error):
            sql.execute(statement)


@pytest.mark.slow
@pytest.mark.parametrize("line", ["converting active table unarchived.totals", "computes as before"])
def test_a_kill_during_the_upgrade_or_the_recovery_after_it_loses_no_row(line, tmp_path):
    folder, before = unpacked("stopped", tmp_path)

    class Killed(Server):
        def start(self):
            self.launch()
            wait_until(lambda: line in self.log.read_text())
            self.kill()

    Killed(folder)
    with Server(folder) as server:
        assert printed(server) == before
        with server.connect() as sql:
            assert not text_rows(sql.execute("SELECT * FROM tcq_errors"))


def test_rows_that_wait_in_a_queue_get_their_streams_types(tmp_path):
    rows = pa.table({"price": pa.array([Decimal("1.50"), None], pa.decimal128(38, 9))})
    MessageLog(tmp_path, 1).append(0, Rows(1, rows, None, 0, []))
    queue = InputQueue(tmp_path, 1, Place(0), 0, lambda: None, [Column("price", NUMERIC)])
    prices = queue.take(10).message.rows["price"].combine_chunks()
    assert prices.type == NUMERIC.arrow
    assert Numerics.of(prices).text.to_pylist() == ["1.5", None]
