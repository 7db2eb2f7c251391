"""What holds for connectors of any kind."""

import sys

import pytest

from tailrace.catalog.catalog import Catalog
from tailrace.model.definitions import Column, Name, Stream
from tailrace.model.errors import SqlError
from tailrace.model.types import TIMESTAMP
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements.connectors import plan_connector
from tests import far_ends
from tests.connectors.helpers import STREAM, archived, ask, wait_for_state
from tests.harness import wait_until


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


def test_a_missing_library_gives_the_line_that_installs_it(monkeypatch):
    [statement] = parse("CREATE SOURCE c FROM 'kafka://127.0.0.1:9092/t' INTO s")
    catalog = Catalog([Stream(1, Name("public", "s"), (Column("ts", TIMESTAMP),), "ts")])
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(SqlError) as raised:
        plan_connector(statement, catalog, 2)
    assert "pip install confluent-kafka" in raised.value.hint


def test_alter_keeps_the_position(server, files):
    def states():
        return ask(server, "SELECT state, url FROM tcq_connectors ORDER BY name")

    def give(name, numbers):
        with (files / name).open("ab") as file:
            file.write(far_ends.csv_lines(numbers))

    give("in.csv", [1, 2])
    ask(server, f"{STREAM}; CREATE SINK push FROM s TO 'file:out.csv'; CREATE SOURCE pull FROM 'file:in.csv' INTO s")
    wait_until(lambda: ("cqseq 2",) in ask(server, "SELECT position FROM tcq_connectors"))
    ask(server, "ALTER SOURCE pull PAUSE; ALTER SINK push PAUSE")
    ask(server, f"INSERT INTO s VALUES (3, '{far_ends.TS}')")
    (files / "in.csv").rename(files / "moved.csv")
    give("moved.csv", [4])
    ask(server, "ALTER SOURCE pull SET (url = 'file:moved.csv')")
    ask(server, "ALTER SINK push SET (url = 'file:new.txt', delimiter = ';', header = false)")
    ask(server, "ALTER SINK push RESET (delimiter)")
    server.kill()
    server.start()
    assert states() == [("paused", "file:moved.csv"), ("paused", "file:new.txt")]
    assert archived(server) == [1, 2, 3]
    ask(server, "ALTER SOURCE pull RESUME; ALTER SINK push RESUME")
    wait_until(lambda: ("cqseq 4",) in ask(server, "SELECT position FROM tcq_connectors"))
    assert archived(server) == [1, 2, 3, 4]
    assert (files / "new.txt").read_bytes() == far_ends.csv_lines([3, 4])


def test_a_copy_can_be_tried_with_its_connectors_off(server, files):
    (files / "in.csv").write_bytes(far_ends.csv_lines([1]))
    server.stop()
    server.flags += ("--connectors", "off")
    server.start()
    ask(server, f"{STREAM}; CREATE SINK push FROM s TO 'file:out.csv'; CREATE SOURCE pull FROM 'file:in.csv' INTO s")
    ask(server, f"INSERT INTO s VALUES (0, '{far_ends.TS}')")
    assert ask(server, "SELECT state FROM tcq_connectors") == [("off",), ("off",)]
    server.stop()
    assert not (files / "out.csv").exists()
    server.flags = server.flags[:-2]
    server.start()
    wait_until(lambda: ("cqseq 2",) in ask(server, "SELECT position FROM tcq_connectors"))
    assert far_ends.numbers_in((files / "out.csv").read_text()) == [0, 1]


def test_a_mistyped_heartbeat_from_a_source_costs_only_itself(server, files):
    (files / "in.csv").write_bytes(far_ends.csv_lines([1]) + b"\\advance 2162-01-05\n" + far_ends.csv_lines([2]))
    ask(server, f"{STREAM}; CREATE SOURCE pull FROM 'file:in.csv' INTO s")
    wait_until(lambda: archived(server) == [1, 2])
    assert ask(server, "SELECT line, reason FROM tcq_rejected") == [("2", "future")]
