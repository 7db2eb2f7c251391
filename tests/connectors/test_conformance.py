"""One suite for every source and sink: each keeps its promise across dropped connections, a crash and a restart."""

import pytest

from tests import far_ends
from tests.connectors.helpers import STREAM, archived, ask, wait_for_state
from tests.harness import wait_until

EXACTLY_ONCE, AT_LEAST_ONCE = list, set
SOURCES = {"CsvFile": EXACTLY_ONCE, "JsonFile": EXACTLY_ONCE, "Kafka": EXACTLY_ONCE, "Postgres": EXACTLY_ONCE}
SOURCES |= {"Mqtt": AT_LEAST_ONCE}
SINKS = dict.fromkeys(("CsvFile", "JsonFile", "ParquetFiles", "Tcp", "Webhook", "Kafka", "Mqtt"), AT_LEAST_ONCE)
SINKS |= {"Postgres": EXACTLY_ONCE}
ROUND = 300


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
