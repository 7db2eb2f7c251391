"""The Kafka source and sink, against librdkafka's broker."""

import asyncio
import contextlib
import json
import time
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from confluent_kafka import KafkaError

from tailrace.catalog.catalog import Catalog
from tailrace.connectors import kafka
from tailrace.connectors.interface import Batch, ConnectorError, RefusedRowsError
from tailrace.connectors.kafka.topic import Topic
from tailrace.model.connectors import Site
from tailrace.model.definitions import Column, Name, Stream
from tailrace.model.types import INTEGER, TEXT, TIMESTAMP
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements.connectors import job_of, plan_connector
from tests.connectors.helpers import STREAM, archived, ask, wait_for_state
from tests.far_ends.common import free_port
from tests.far_ends.kafka import FETCH, FIND_COORDINATOR, PRODUCE, Broker
from tests.harness import PATIENCE, wait_until

N, TS = Column("n", INTEGER), Column("ts", TIMESTAMP)
TIMED = Stream(1, Name("public", "s"), (N, TS), "ts")
with_and_without_ids = pytest.mark.parametrize("gives_ids", [True, False])


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def gives_ids():
    return True


@pytest.fixture
def broker(stack, gives_ids):
    broker = Broker(stack, gives_ids)
    broker.create("t")
    return broker


def job_for(statement, stream):
    catalog = Catalog([stream])
    return job_of(plan_connector(parse(statement)[0], catalog, 2), catalog, Site())


def time_of(n):
    return datetime(2026, 1, 5) + timedelta(seconds=n)


def message(*numbers):
    return "\n".join(json.dumps({"n": n, "ts": str(time_of(n))}) for n in numbers)


def send(broker, placed):
    """`placed` are pairs of a partition and a message."""
    producer = broker.producer(batch_num_messages=500)
    for partition, value in placed:
        producer.produce("t", value, partition=partition)
    assert not producer.flush(PATIENCE)


def spread(numbers):
    return [(n % 4, message(n)) for n in numbers]


def make_anew(broker, numbers):
    broker.delete("t")
    broker.create("t")
    send(broker, spread(numbers))


class Source:
    """Runs a source as the server does, but only while it is asked for more."""

    def __init__(self, stack, address, position=None, options="format = json"):
        self.job = job_for(f"CREATE SOURCE pull FROM 'kafka://{address}/t' INTO s WITH ({options})", TIMED)
        self.position, self.taken, self.by_partition, self.warnings, self.errors = position, [], {}, [], []
        self._runner, self._pieces = stack.enter_context(asyncio.Runner()), None
        stack.callback(self.stop)

    def stop(self):
        if self._pieces:
            self._runner.run(asyncio.wait_for(self._pieces.aclose(), PATIENCE))
        self._pieces = None

    def step(self):
        self._pieces = self._pieces or kafka.read(self.job, self.position)
        try:
            piece = self._runner.run(asyncio.wait_for(anext(self._pieces), PATIENCE))
        except ConnectorError as error:
            self.errors.append(str(error))
            return self.stop()
        self.position = json.loads(json.dumps(piece.position))
        self.warnings += filter(None, [piece.warning])
        self.with_more = {each.number for each in piece.partitions if each.has_more}
        for each in piece.partitions:
            numbers = [n for event in each.events for n in event.rows["n"].to_pylist()]
            self.by_partition.setdefault(each.number, []).extend(numbers)
            self.taken += numbers
        return None

    def take(self, total):
        while len(self.taken) < total:
            assert len(self.errors) < 5, self.errors
            self.step()
        return sorted(self.taken)


def test_each_row_comes_once_and_in_its_partitions_order_across_stops(stack, broker, monkeypatch):
    monkeypatch.setattr(kafka.source, "_MESSAGES_PER_FETCH", 2)
    send(broker, [(p, message(*range(start + p, start + 20, 4))) for start in range(0, 100, 20) for p in range(4)])
    source = Source(stack, broker.address)
    while len(source.taken) < 100:
        source.take(len(source.taken) + 1)
        source.stop()
    assert source.by_partition == {p: list(range(p, 100, 4)) for p in range(4)}
    assert (source.position["shown"], source.warnings) == ("0:5, 1:5, 2:5, 3:5", [])


def test_partitions_with_unread_messages_are_not_silent(stack, broker, monkeypatch):
    monkeypatch.setattr(kafka.source, "_MESSAGES_PER_FETCH", 2)
    send(broker, [(n % 3, message(n)) for n in range(30)])
    source = Source(stack, broker.address)
    source.take(1)
    assert source.with_more == {0, 1, 2}
    source.take(30)
    assert source.with_more == set()


def test_the_markers_of_transactions_stall_nothing(stack, broker):
    producer = broker.producer(transactional_id="test")
    producer.init_transactions(PATIENCE)
    for start in (0, 6):
        producer.begin_transaction()
        for partition, value in spread(range(start, start + 6)):
            producer.produce("t", value, partition=partition)
        producer.commit_transaction(PATIENCE)
    assert Source(stack, broker.address).take(12) == list(range(12))


@with_and_without_ids
@pytest.mark.parametrize("stops", [True, False])
@pytest.mark.parametrize("count", [3, 40, 100])
def test_a_topic_that_is_made_anew_is_reported_and_read(stack, broker, gives_ids, stops, count):
    send(broker, spread(range(40)))
    source = Source(stack, broker.address)
    source.take(40)
    assert bool(source.position["topic_id"]) == gives_ids
    if stops:
        source.stop()
    make_anew(broker, range(40, 40 + count))
    source.take(40 + count)
    source.stop()
    send(broker, spread([40 + count]))
    assert source.take(41 + count) == list(range(41 + count))
    [warning] = source.warnings
    assert "made anew" in warning


@with_and_without_ids
@pytest.mark.parametrize("position", [None, {"offsets": {"0": 2, "1": 2, "2": 2, "3": 2}}])
def test_a_new_topic_is_noticed_before_any_message_was_taken(stack, broker, position):
    send(broker, spread(range(8)))
    source = Source(stack, broker.address, position, options="start = latest")
    source.step()
    source.stop()
    make_anew(broker, range(8, 40))
    assert (source.take(32), len(source.warnings)) == (list(range(8, 40)), 1)


def test_latest_reads_all_of_a_topic_that_is_made_after_the_source(stack, broker):
    broker.delete("t")
    source = Source(stack, broker.address, options="start = latest")
    while not source.errors:
        source.step()
    broker.create("t")
    send(broker, spread(range(10)))
    assert (source.take(10), source.warnings) == (list(range(10)), [])


def test_latest_is_when_a_source_first_tried_to_reach_its_broker(stack, broker, monkeypatch):
    began, early = time.time(), Source(stack, f"127.0.0.1:{free_port()}", options="start = latest")
    with monkeypatch.context() as patch:
        patch.setattr("tailrace.connectors.kafka.client.REQUEST_SECONDS", 0.1)
        while not early.errors:
            early.step()
    since = early.position["since"]
    assert int(began * 1000) <= since <= time.time() * 1000
    send(broker, spread(range(10)))
    # librdkafka's broker finds no offset by time.
    monkeypatch.setattr(Topic, "offsets_since", lambda _, __, when: {since: {0: 2, 1: 2}}[when])
    assert Source(stack, broker.address, early.position, options="start = latest").take(2) == [8, 9]


@with_and_without_ids
def test_a_position_of_format_1_goes_on_exactly_also_at_another_address(stack, broker):
    send(broker, spread(range(20)))
    old = Source(stack, broker.address, {"offsets": {"0": 3, "1": 3, "2": 2, "3": 2}, "shown": "0:3, 1:3, 2:2, 3:2"})
    assert old.take(10) == list(range(10, 20))
    send(broker, spread(range(20, 30)))
    moved = Source(stack, f"localhost:{broker.port}", old.position)
    assert (moved.take(10), old.warnings, moved.warnings) == (list(range(20, 30)), [], [])


@with_and_without_ids
def test_retention_is_reported_only_if_it_drops_unread_messages(stack, broker):
    send(broker, [(0, message(0)), (1, message(1))])
    source = Source(stack, broker.address)
    source.take(2)
    source.stop()
    send(broker, [(1, message(2))])
    send(broker, [(0, message(3)), (1, message(4))])
    broker.drop_before("t", 0, 1)
    broker.drop_before("t", 1, 2)
    assert source.take(4) == [0, 1, 3, 4]
    assert source.warnings == ["partition 1 no longer has offset 1, so it is read from 2"]


@with_and_without_ids
@pytest.mark.parametrize("code", [KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError.COORDINATOR_NOT_AVAILABLE])
def test_a_source_needs_no_group(stack, broker, code):
    broker.refuse(FIND_COORDINATOR, code, times=1000)
    send(broker, spread(range(10)))
    source = Source(stack, broker.address)
    assert (source.take(10), source.errors) == (list(range(10)), [])


def test_fetches_that_bring_nothing_end_in_a_timeout(stack, broker, monkeypatch):
    monkeypatch.setattr(kafka.source, "PATIENCE", 0.1)
    send(broker, spread(range(10)))
    broker.refuse(FETCH, KafkaError.NOT_LEADER_FOR_PARTITION, times=1000)
    source = Source(stack, broker.address)
    source.step()
    source.step()
    assert source.errors == ["the broker did not send the messages of partition 0 in time"]


@pytest.mark.parametrize("options", ["security_protocol = sasl_plaintext", "sasl_mechanism = hush"])
def test_no_error_has_the_password(stack, monkeypatch, options):
    monkeypatch.setattr(kafka.client, "REQUEST_SECONDS", 0.2)
    source = Source(stack, f"me:hush@127.0.0.1:{free_port()}", options=options)
    source.step()
    [error] = source.errors
    assert "hush" not in error


def write_each(broker, *batches):
    """Write lists of texts through one sink. Return what each write raised."""
    stream = replace(TIMED, columns=(Column("note", TEXT),))
    job = job_for(f"CREATE SINK push FROM s TO 'kafka://{broker.address}/one' WITH (format = csv)", stream)

    async def run():
        raised = []
        async with kafka.open_sink(job) as write:
            for notes in batches:
                batch = Batch(pa.table({"note": notes}), np.arange(len(notes)), "run")
                raised += await asyncio.gather(write(batch), return_exceptions=True)
        return raised

    broker.create("one", partitions=1)
    return asyncio.run(run())


def written(stack, broker, count):
    return [each.value().decode() for each in broker.consumer(stack, "one").consume(count, PATIENCE)]


def test_a_sink_names_the_rows_that_are_too_large_and_goes_on(stack, broker):
    large = "x" * 1_100_000
    among, alone, after = write_each(broker, ["a", large, "b", large], [large], ["c"])
    assert (among.undelivered, alone.undelivered, after) == ([1, 3], None, None)
    assert "too large" in str(alone)
    assert written(stack, broker, 3) == ["a", "b", "c"]


@pytest.mark.parametrize("code", ["MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE", "INVALID_RECORD"])
def test_a_sink_names_the_rows_that_the_broker_refuses_and_goes_on(stack, broker, code):
    broker.refuse(PRODUCE, getattr(KafkaError, code))
    # The two do not fit in one request.
    notes = ["a" * 600_000, "b" * 600_000]
    refused, after = write_each(broker, notes, ["c"])
    assert (refused.undelivered, after) == ([0], None)
    assert written(stack, broker, 2) == [notes[1], "c"]


def test_a_lack_of_rights_is_no_fault_of_a_row(broker):
    broker.refuse(PRODUCE, KafkaError.TOPIC_AUTHORIZATION_FAILED)
    [error] = write_each(broker, ["x" * 1_100_000, "a"])
    assert isinstance(error, ConnectorError) and not isinstance(error, RefusedRowsError)


def start_source(server, broker, options="format = json"):
    ask(server, f"{STREAM}; CREATE SOURCE pull FROM 'kafka://{broker.address}/t' INTO s WITH ({options})")


def wait_for_rows(server, count):
    """Return how many were accepted, late and rejected."""
    counts = "SELECT accepted, late, rejected FROM tcq_streams"
    wait_until(lambda: sum(map(int, ask(server, counts)[0])) >= count)
    return tuple(map(int, ask(server, counts)[0]))


@pytest.mark.parametrize("policy", ["BLOCK", "SPOOL"])
def test_a_server_merges_a_skewed_backlog_by_time(server, broker, policy):
    future = json.dumps({"n": -1, "ts": "2999-01-01"})
    send(broker, [(0, future), (1, "nonsense"), (2, None), *((2 - n // 15_000, message(n)) for n in range(45_000))])
    ask(
        server, f"CREATE STREAM s (n int, ts timestamp CQTIME) TYPE ARCHIVED ON OVERLOAD {policy} WITH (lateness = '0')"
    )
    ask(server, f"CREATE SOURCE pull FROM 'kafka://{broker.address}/t' INTO s WITH (format = json)")
    assert wait_for_rows(server, 45_002) == (45_000, 0, 2)
    wait_until(lambda: ask(server, "SELECT count(*) FROM s WHERE cqseq = n + 1") == [("45000",)])


def test_a_server_names_the_partition_that_holds_the_clock(server, broker):
    send(broker, [(0, message(1)), (1, message(9))])
    ask(server, "CREATE STREAM s (n int, ts timestamp CQTIME) TYPE ARCHIVED WITH (sender_timeout = '1 hour')")
    ask(server, "CREATE ACTIVE TABLE seen APPEND AS SELECT n FROM s < NOW >")
    ask(server, f"CREATE SOURCE pull FROM 'kafka://{broker.address}/t' INTO s WITH (format = json)")
    wait_for_rows(server, 2)
    assert "partition 0 of source pull" in ask(server, "SELECT waiting_for FROM tcq_queries")[0][0]
    ask(server, "DROP SOURCE pull")
    wait_until(lambda: ask(server, "SELECT count(*) FROM seen") == [("2",)])


def test_a_server_reads_a_topic_that_was_made_anew_while_it_was_stopped(server, broker):
    send(broker, [(0, message(n)) for n in range(10)])
    start_source(server, broker)
    wait_for_rows(server, 10)
    server.stop()
    make_anew(broker, range(10, 110))
    server.start()
    wait_until(lambda: 109 in archived(server))
    assert sorted(archived(server)) == list(range(110))
    assert "made anew" in str(ask(server, "SELECT last_error FROM tcq_connectors"))


def test_a_server_loses_only_the_bad_message(server, broker):
    ordinary = [f"{n},{time_of(n)}" for n in range(2, 1002)]
    odd = [f"0,{time_of(0)}".encode("utf-16"), f"ts,n\n{time_of(1)},1", '2,"open']
    send(broker, [(0, each) for each in odd + ordinary])
    start_source(server, broker, "format = csv")
    assert wait_for_rows(server, 1003) == (1002, 0, 1)


def test_a_server_reads_from_a_broker_that_denies_groups(server, broker):
    broker.refuse(FIND_COORDINATOR, KafkaError.GROUP_AUTHORIZATION_FAILED, times=1000)
    send(broker, [(0, message(n)) for n in range(10)])
    start_source(server, broker)
    assert wait_for_rows(server, 10) == (10, 0, 0)
    wait_for_state(server, "running")
