"""One suite for every source and sink.

Each keeps its promise across dropped connections, a crash and a restart, and through a backlog, a poison message and a
restore.
"""

import json

import pytest

from tests import far_ends
from tests.connectors.helpers import STREAM, archived, ask, wait_for_state
from tests.harness import Server, wait_until

EXACTLY_ONCE, AT_LEAST_ONCE = list, set
SOURCES = {"CsvFile": EXACTLY_ONCE, "JsonFile": EXACTLY_ONCE, "Kafka": EXACTLY_ONCE, "Postgres": EXACTLY_ONCE}
SOURCES |= {"FolderOfFiles": EXACTLY_ONCE, "EventStream": EXACTLY_ONCE, "Mqtt": AT_LEAST_ONCE}
WITHOUT_POSITIONS = ("TcpFeed", "WebSocketFeed")
SINKS = dict.fromkeys(("CsvFile", "JsonFile", "ParquetFiles", "Tcp", "Webhook", "Kafka", "Mqtt"), AT_LEAST_ONCE)
SINKS |= {"Postgres": EXACTLY_ONCE}
ROUND = 300
BACKLOG = 5000
REFUSE_POISON = ("Webhook", "Kafka", "Postgres")


def rounds(size=ROUND):
    return (range(start, start + size) for start in range(0, 100 * size, size))


@pytest.mark.parametrize("kind", SOURCES)
def test_a_source(server, end, kind):
    # Mosquitto keeps a thousand messages for a subscriber that is away, those that it has not acknowledged included.
    numbers = rounds(ROUND // 2 if kind == "Mqtt" else ROUND)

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


@pytest.mark.parametrize("kind", [*SOURCES, *WITHOUT_POSITIONS])
def test_a_source_through_a_backlog_a_poison_message_and_a_restore(server, end, kind, tmp_path):
    def wait_for(reader, numbers):
        wait_until(lambda: {*numbers} <= {*archived(reader)})

    ask(server, STREAM)
    if kind == "Mqtt":
        # A broker keeps messages only for a subscriber that it knows, and by default only a thousand.
        ask(server, f"CREATE SOURCE pull {end.source}")
        wait_for_state(server, "running")
        ask(server, "ALTER SOURCE pull PAUSE")
    backlog = range(900 if kind == "Mqtt" else BACKLOG)
    end.give(backlog[:500])
    end.give_poison()
    end.give(backlog[500:])
    ask(server, f"CREATE SOURCE IF NOT EXISTS pull {end.source}; ALTER SOURCE pull RESUME")
    wait_for(server, backlog)
    wait_until(lambda: ask(server, "SELECT rejected FROM tcq_streams") == [("1",)])
    server.back_up(tmp_path / "copy" / "data")
    end.give(missed := range(BACKLOG, BACKLOG + 100))
    wait_for(server, missed)
    with Server(tmp_path / "copy", *server.flags) as copy:
        wait_for_state(copy, "running")
        if kind in WITHOUT_POSITIONS:
            wait_until(lambda: len(end.links) == 2)
        end.give(later := range(BACKLOG + 100, BACKLOG + 250))
        keeps_history = kind not in ("Mqtt", *WITHOUT_POSITIONS)
        for reader, expected in ((server, [*missed, *later]), (copy, [*(missed if keeps_history else ()), *later])):
            wait_for(reader, expected)
            assert sorted(archived(reader)) == [*backlog, *expected]
        assert len(ask(copy, "TABLE tcq_errors")) == (kind in ("Mqtt", "WebSocketFeed"))


@pytest.mark.parametrize("kind", SINKS)
def test_a_sink_through_a_backlog_a_poison_row_and_a_restore(server, end, kind, tmp_path):
    def insert(writer, numbers, note=None):
        with writer.connect() as sql:
            sql.execute("INSERT INTO s SELECT unnest(%s::integer[]), %s, %s", [[*numbers], far_ends.TS, note])

    def wait_for(writer, cqseq):
        wait_until(lambda: ask(writer, "SELECT position FROM tcq_connectors") == [(f"cqseq {cqseq}",)])

    ask(server, f"{STREAM}; ALTER STREAM s ADD note text; CREATE SINK push {end.sink}; ALTER SINK push PAUSE")
    backlog, lost, own = (range(*each) for each in ((900 if kind == "Mqtt" else BACKLOG,), (6000, 6100), (7000, 7150)))
    insert(server, backlog[:500])
    insert(server, [far_ends.POISON], "x" * (2 << 20))
    insert(server, backlog[500:])
    ask(server, "ALTER SINK push RESUME")
    wait_for(server, len(backlog) + 1)
    refused = ask(server, "SELECT sink, cqseq, content FROM tcq_undelivered")
    refused = [(sink, cqseq, json.loads(content)["n"]) for sink, cqseq, content in refused]
    assert refused == [("push", "501", far_ends.POISON)] * (kind in REFUSE_POISON)
    # The original and its copy go on to give the same cqseqs to different rows.
    server.back_up(tmp_path / "copy" / "data")
    insert(server, lost)
    wait_for(server, len(backlog) + 101)
    with Server(tmp_path / "copy", *server.flags) as copy:
        insert(copy, own)
        wait_for(copy, len(backlog) + 151)
    insert(server, later := range(8000, 8010))
    wait_for(server, len(backlog) + 111)
    expected = [far_ends.POISON] * (not refused) + [*backlog, *lost, *own, *later]
    wait_until(lambda: len(end.taken()) >= len(expected))
    assert sorted(end.taken()) == expected


@pytest.mark.parametrize("kind", ["Postgres", "ParquetFiles"])
def test_a_copy_repeats_no_row_that_its_original_has_delivered(server, end, tmp_path):
    ask(server, f"{STREAM}; CREATE SINK push {end.sink}; ALTER SINK push PAUSE")
    server.send(b"s\n" + far_ends.csv_lines(range(100)))
    server.back_up(tmp_path / "copy" / "data")
    server.send(b"s\n" + far_ends.csv_lines(range(100, 200)))
    ask(server, "ALTER SINK push RESUME")
    wait_until(lambda: len(end.taken()) == 200)
    with Server(tmp_path / "copy", *server.flags) as copy:
        copy.send(b"s\n" + far_ends.csv_lines(range(200, 350)))
        ask(copy, "ALTER SINK push RESUME")
        wait_until(lambda: ask(copy, "SELECT position FROM tcq_connectors") == [("cqseq 250",)])
    assert sorted(end.taken()) == [*range(350)]
