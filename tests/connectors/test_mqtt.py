"""MQTT against Mosquitto with its default settings, and against scripted brokers for what Mosquitto never does."""

import asyncio
import contextlib
import getpass
import itertools
import json
import resource
import socket
import ssl
import subprocess
import time

import numpy as np
import pyarrow as pa
import pytest
import trustme
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from tailrace.catalog.catalog import Catalog
from tailrace.connectors import mqtt
from tailrace.connectors.interface import Batch, ConnectorError, RefusedRowsError
from tailrace.connectors.mqtt import packets
from tailrace.connectors.mqtt.session import GapFinder
from tailrace.model.connectors import Site
from tailrace.model.definitions import Column, Name, Stream
from tailrace.model.types import INTEGER, TEXT, TIMESTAMP
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements.connectors import job_of, plan_connector
from tests.conftest import program
from tests.connectors.helpers import STREAM, archived, ask, wait_for_state
from tests.far_ends.common import TS, Listening
from tests.far_ends.mqtt import Mosquitto
from tests.harness import PATIENCE, wait_until

COLUMNS = (Column("n", INTEGER), Column("note", TEXT), Column("ts", TIMESTAMP))
CATALOG = Catalog([Stream(1, Name("public", "s"), COLUMNS, "ts")])
WELCOME, PONG = b"\x20\x03\0\0\0", b"\xd0\0"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def broker(stack, tmp_path):
    return Mosquitto(stack, tmp_path)


@pytest.fixture
def run():
    """Run a coroutine on the test's one event loop."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        yield lambda work: runner.run(asyncio.wait_for(work, PATIENCE))


@pytest.fixture
def source(run):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(contextlib.closing(Source(run, *arguments, **options)))


class Source:
    """Calls `read` as the ingress process does. A piece counts as committed once `pull` has returned it."""

    def __init__(self, run, url, position=None, folder_id="", client_id=None):
        options = "" if client_id is None else f"WITH (client_id = '{client_id}')"
        self.pieces = mqtt.read(job(f"CREATE SOURCE pull FROM '{url}' INTO s {options}", folder_id), position)
        self.run, self.position, self.numbers, self.warnings = run, position, [], []

    def pull(self):
        piece = self.run(anext(self.pieces))
        self.position = json.loads(json.dumps(piece.position or self.position))
        self.numbers += [n for event in piece.events for n in event.rows["n"].to_pylist()]
        self.warnings += [piece.warning] if piece.warning else []
        return piece

    def connect(self):
        while not self.pull().is_connected:
            pass
        return self

    def read_to(self, number):
        while number not in self.numbers:
            self.pull()
        return self.numbers

    def stop(self):
        """Stop while waiting for more, so that every piece is acknowledged. Return the position."""

        async def interrupt():
            waiting = asyncio.ensure_future(anext(self.pieces))
            await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])

        self.run(interrupt())
        # The broker's answers may have been in already. They make a piece with no rows, and no wait to interrupt.
        self.close()
        return self.position

    def close(self):
        """Stop as if the last piece could not be committed."""
        self.run(self.pieces.aclose())


def job(statement, folder_id=""):
    return job_of(plan_connector(parse(statement)[0], CATALOG, 2), CATALOG, Site(folder_id=folder_id))


def messages(numbers, **more):
    return [json.dumps({"n": n, "ts": TS, **more}).encode() for n in numbers]


def numbers_of(payloads):
    return [json.loads(each)["n"] for each in list(payloads)]


def batch(notes, first=0):
    numbers = np.arange(first, first + len(notes))
    times = pa.array([0] * len(notes), pa.timestamp("us"))
    return Batch(pa.table({"n": pa.array(numbers, pa.int32()), "note": notes, "ts": times}), numbers, "run")


async def write_all(url, *batches):
    """Return for each batch None, or its RefusedRowsError."""
    outcomes = []
    async with mqtt.open_sink(job(f"CREATE SINK push FROM s TO '{url}'")) as write:
        for each in batches:
            try:
                outcomes.append(await write(each))
            except RefusedRowsError as error:
                outcomes.append(error)
    return outcomes


def scripted(stack, answer):
    """Return the URL of a broker that replies to each packet with `answer(packet)`."""

    def serve(link):
        splitter = packets.Splitter()
        while data := link.recv(1 << 16):
            for packet in splitter.feed(data):
                if packet.kind == packets.DISCONNECT:
                    return link.shutdown(socket.SHUT_RDWR)
                link.sendall(answer(packet) or b"")
        return None

    return f"mqtt://user:hush@127.0.0.1:{Listening(stack, serve).port}/t"


def puback(packet, reason=0):
    return b"\x40\x03" + packets.read_message(packet).packet_id.to_bytes(2) + bytes([reason])


# With a server


def test_a_burst_arrives_whole(server, broker):
    ask(server, f"{STREAM}; CREATE SOURCE pull FROM '{broker.url}/in/#' INTO s")
    wait_for_state(server, "running")
    broker.burst("in/here", messages(range(60_000)))
    wait_until(lambda: ask(server, "SELECT max(n) FROM s") == [("59999",)])
    assert sorted(archived(server)) == list(range(60_000))
    assert ask(server, "SELECT last_error FROM tcq_connectors") == [(None,)]


def test_pauses_and_a_stop_double_no_row(server, broker):
    ask(server, f"{STREAM}; CREATE SOURCE pull FROM '{broker.url}/in' INTO s")
    wait_for_state(server, "running")
    for first in range(0, 2000, 100):
        for start in range(first, first + 100, 20):
            broker.burst("in", messages(range(start, start + 20)))
        if first == 1000:
            server.stop()
            server.start()
        else:
            ask(server, "ALTER SOURCE pull PAUSE; ALTER SOURCE pull RESUME")
        wait_until(lambda first=first: first + 99 in archived(server))
    assert archived(server) == list(range(2000))


def test_rows_move_when_over_a_thousand_connections_are_open(server, broker, stack):
    received = broker.subscribe("out")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    for role in ("ingress", "egress"):
        for _ in range(1100):
            stack.enter_context(server.dial(role))
        wait_until(lambda role=role: server.children[role].num_fds() > 1100)
    ask(server, f"{STREAM}; CREATE SOURCE pull FROM '{broker.url}/in' INTO s")
    wait_for_state(server, "running")
    ask(server, f"CREATE SINK push FROM s TO '{broker.url}/out'")
    broker.burst("in", messages(range(10)))
    wait_until(lambda: numbers_of(received) == list(range(10)))


# A source's messages


def test_a_burst_waits_for_a_slow_commit(broker, source):
    pull = source(f"{broker.url}/t").connect()
    broker.burst("t", messages(range(20_000)))
    assert pull.read_to(19_999) == list(range(20_000))
    assert not pull.warnings


def test_packet_ids_start_over_with_no_loss_and_no_warning(broker, source):
    pull = source(f"{broker.url}/t").connect()
    for start in range(0, 70_000, 14_000):
        broker.burst("t", messages(range(start, start + 14_000)))
        pull.read_to(start + 13_999)
    assert (pull.numbers, pull.warnings) == (list(range(70_000)), [])


def test_a_message_comes_again_until_it_is_committed(broker, source):
    url = f"{broker.url}/t"
    first = source(url).connect()
    before = first.position
    broker.burst("t", messages([1]))
    first.read_to(1)
    first.close()
    second = source(url, before)
    assert second.read_to(1) == [1]
    third = source(url, second.stop())
    broker.burst("t", messages([2]))
    assert third.read_to(2) == [2]
    assert first.warnings == second.warnings == third.warnings == []


def test_a_backlog_longer_than_the_buffers_comes_in_bounded_pieces(broker, source, monkeypatch):
    monkeypatch.setattr(mqtt.connection, "_READ_AHEAD_BYTES", 20_000)
    monkeypatch.setattr(mqtt.connection, "_RECEIVE_BYTES", 10_000)
    position = source(f"{broker.url}/t").connect().stop()
    broker.burst("t", messages(range(500), note="x" * 1000))
    pull = source(f"{broker.url}/t", position)
    while len(pull.numbers) < 500:
        assert sum(len(event.rows) for event in pull.pull().events) <= 10
    assert pull.numbers == list(range(500))


def test_a_message_too_long_to_hold_costs_only_itself(broker, source, monkeypatch):
    monkeypatch.setattr(packets, "MAX_READ_PACKET_BYTES", 1 << 20)
    pull = source(f"{broker.url}/t").connect()
    broker.burst("t", [*messages([1]), b"x" * (2 << 20), *messages([2])])
    assert pull.read_to(2) == [1, 2]
    assert pull.warnings == ["a message of over 1 MiB was skipped"]


def test_a_message_may_have_properties_and_any_qos(broker, source):
    pull, client = source(f"{broker.url}/t").connect(), broker.client()
    properties = packets.Properties(packets.PUBLISH)
    properties.UserProperty = ("long", "x" * 300)
    for qos in range(3):
        client.publish("t", messages([qos])[0], qos, properties=properties).wait_for_publish(PATIENCE)
    assert pull.read_to(2) == [0, 1, 2]


@pytest.mark.parametrize("qos", [0, 1])
def test_a_retained_message_comes_once(broker, source, qos):
    url, client = f"{broker.url}/t", broker.client()
    client.publish("t", messages([1])[0], qos, retain=True)
    client.publish("elsewhere", b"", 1).wait_for_publish(PATIENCE)
    failing = source(url)
    position = failing.pull().position
    assert failing.pull().events
    failing.close()
    seen = []
    for number in (2, 3):
        pull = source(url, position).connect()
        broker.burst("t", messages([number]))
        seen += pull.read_to(number)
        position = pull.stop()
    assert seen == [1, 2, 3]


# Losses


def test_each_lost_session_is_reported_once(broker, source):
    url = f"{broker.url}/t"
    pull = source(url).connect()
    assert not pull.warnings
    for restarts in (True, False, True, False):
        position = pull.stop()
        if restarts:
            broker.stop()
            broker.start()
        pull = source(url, position).connect()
        assert ["has no session" in each for each in pull.warnings] == [True] * restarts
        broker.burst("t", messages([1]))
        assert pull.read_to(1) == [1]


def test_a_lost_session_is_reported_again_if_the_report_was_not_committed(broker, source):
    failing = source(f"{broker.url}/t", {"session": "forgotten"})
    position = failing.pull().position
    assert "has no session" in failing.pull().warning
    failing.close()
    assert "has no session" in source(f"{broker.url}/t", position).connect().warnings[0]


def test_a_source_that_never_connected_has_lost_nothing(broker, source):
    position = source(f"{broker.url}/t").pull().position
    assert not source(f"{broker.url}/t", position).connect().warnings


def test_an_overflow_of_the_brokers_queue_is_reported(broker, source):
    url = f"{broker.url}/t"
    position = source(url).connect().stop()
    broker.burst("t", messages(range(1500)))
    pull = source(url, position)
    assert pull.read_to(999) == list(range(1000))
    pull = source(url, pull.stop()).connect()
    broker.burst("t", messages([1500]))
    assert pull.read_to(1500) == [1500]
    [warning] = pull.warnings
    assert "packet ids skip 500;" in warning


@pytest.mark.parametrize(
    "ids",
    [
        pytest.param([*range(1, 500), *range(1, 200), *range(500, 600)], id="the lowest free id"),
        pytest.param([n * 7919 % 65_535 + 1 for n in range(100)], id="random ids"),
        pytest.param([*range(1, 50), 0, 0, 50], id="QoS 0"),
    ],
)
def test_other_ways_to_number_packets_are_not_taken_for_losses(ids):
    assert GapFinder().count_missing(packets.Message(each, False, b"") for each in ids) == 0


def test_after_a_gap_the_source_connects_again_for_what_the_broker_held_back(stack, source, monkeypatch):
    def published(numbers):
        return b"".join(packets.publish("t", n, messages([n])[0]) for n in numbers)

    monkeypatch.setattr(mqtt.source, "_QUIET_SECONDS", 0.01)
    resent = b"\x3a" + published([20])[1:]
    greetings = iter([WELCOME + published([*range(1, 20), 21]), b"\x20\x03\1\0\0" + resent])
    answers = {packets.SUBSCRIBE: b"\x90\x04\0\1\0\1", packets.PINGREQ: PONG}
    url = scripted(
        stack, lambda packet: next(greetings) if packet.kind == packets.CONNECT else answers.get(packet.kind)
    )
    pull = source(url)
    assert sorted(pull.read_to(20)) == list(range(1, 22))
    assert len(pull.warnings) == 1


# Whose session it is


@pytest.mark.parametrize("folder_id", ["", "original"])
def test_a_copy_leaves_the_originals_messages_until_it_takes_over(broker, source, folder_id):
    url = f"{broker.url}/t"
    backup = source(url, None, folder_id).connect().stop()
    broker.burst("t", messages([1]))
    copy = source(url, backup, "copy").connect()
    [warning] = copy.warnings
    assert f"gone, ALTER SOURCE pull SET (client_id = '{backup['client_id']}') takes" in warning
    original = source(url, backup, folder_id).connect()
    broker.burst("t", messages([2]))
    assert (original.read_to(2), copy.read_to(2)) == ([1, 2], [2])
    original.stop()
    position = source(url, copy.stop(), "copy").connect().stop()
    broker.burst("t", messages([3]))
    heir = source(url, position, "copy", client_id=backup["client_id"])
    assert (heir.read_to(3), heir.warnings, heir.position["client_id"]) == ([3], [], backup["client_id"])


def test_a_copy_can_take_over_before_it_first_runs(broker, source):
    backup = source(f"{broker.url}/t", None, "original").connect().stop()
    broker.burst("t", messages([1]))
    heir = source(f"{broker.url}/t", backup, "copy", client_id=backup["client_id"])
    assert (heir.read_to(1), heir.warnings) == ([1], [])


def test_a_copy_does_not_obey_a_client_id_that_it_inherited(broker, source):
    url = f"{broker.url}/t"
    position = source(url, None, "original", "named").connect().stop()
    assert position["client_id"] == "named"
    broker.burst("t", messages([1]))
    warnings = []
    for client_id in ("named", "named", ""):
        copy = source(url, position, "copy", client_id).connect()
        position, warnings = copy.stop(), warnings + copy.warnings
        assert position["client_id"] != "named"
    assert ["set client_id to ''" in each for each in warnings] == [True]
    assert source(url, position, "copy", "named").read_to(1) == [1]


def test_a_position_of_format_1_keeps_its_session(broker, source):
    name = source(f"{broker.url}/t").connect().stop()["client_id"]
    broker.burst("t", messages([1]))
    pull = source(f"{broker.url}/t", {"session": name})
    assert (pull.read_to(1), pull.warnings) == ([1], [])


def test_a_changed_topic_ends_the_old_subscriptions(broker, source):
    position = source(f"{broker.url}/a").connect().stop()
    # This try subscribes to b, but fails before it can commit that.
    failing = source(f"{broker.url}/b", position)
    position = failing.pull().position
    failing.pull()
    failing.close()
    pull = source(f"{broker.url}/c", position).connect()
    for number, topic in enumerate("abc"):
        broker.burst(topic, messages([number]))
    assert (pull.read_to(2), pull.warnings, pull.position["topics"]) == ([2], [], ["c"])


# Sinks


def test_a_large_batch_is_delivered_whole_at_a_pace_that_subscribers_can_follow(broker, run):
    received, start = broker.subscribe("t"), time.monotonic()
    assert run(write_all(f"{broker.url}/t", batch([""] * 16_384))) == [None]
    assert time.monotonic() - start > 3
    wait_until(lambda: len(received) >= 16_384)
    assert numbers_of(received) == list(range(16_384))


def test_a_sink_keeps_within_the_receive_maximum(stack, run):
    held, most_held = [], []

    def answer(packet):
        """Acknowledge only at a ping, which the sink sends while it waits."""
        if packet.kind == packets.CONNECT:
            return b"\x20\x09\0\0\x06\x21\0\3\x13\0\1"  # Receive Maximum 3, Server Keep Alive 1 s
        if packet.kind == packets.PUBLISH:
            return held.append(puback(packet))
        most_held.append(len(held))
        return PONG + b"".join(held.pop() for _ in range(len(held)))

    assert run(write_all(scripted(stack, answer), batch([""] * 5))) == [None]
    assert max(most_held) == 3


@pytest.mark.parametrize("limit", ["max_packet_size 200", "message_size_limit 200"])
def test_a_row_that_is_too_large_is_refused_and_the_others_go(stack, tmp_path, run, limit):
    broker = Mosquitto(stack, tmp_path, limit)
    received, large = broker.subscribe("t"), "x" * 300
    refusal, after = run(write_all(f"{broker.url}/t", batch(["", large, "", large, ""]), batch([""], first=5)))
    assert (refusal.undelivered, after) == ([1, 3], None)
    wait_until(lambda: numbers_of(received) == [0, 2, 4, 5])


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_row_whose_format_is_invalid_is_refused(stack, run, hangs_up):
    def answer(packet):
        if packet.kind != packets.PUBLISH:
            return WELCOME if packet.kind == packets.CONNECT else PONG
        if b"bad" in packet.body:
            return b"\xe0\x01\x99" if hangs_up else puback(packet, 0x99)
        return puback(packet)

    refusal, after = run(write_all(scripted(stack, answer), batch(["", "bad"]), batch([""])))
    assert (str(refusal), refusal.undelivered, after) == (
        "the broker refused a message: payload format invalid",
        [1],
        None,
    )


@pytest.mark.parametrize("reason", [0x87, 0x97])
def test_a_missing_permission_or_a_quota_is_no_fault_of_a_row(stack, run, reason):
    url = scripted(stack, lambda packet: puback(packet, reason) if packet.kind == packets.PUBLISH else WELCOME)
    with pytest.raises(ConnectorError, match=r"not authorized|quota exceeded"):
        run(write_all(url, batch([""])))


# Connections


@pytest.mark.parametrize(
    ("answers", "ends"),
    [
        pytest.param({}, ["source", "sink"], id="says nothing"),
        pytest.param({packets.CONNECT: WELCOME, packets.PINGREQ: PONG}, ["source", "sink"], id="answers only pings"),
        pytest.param({packets.CONNECT: WELCOME + b"\x90\x04\0\1\0\1" + PONG}, ["source"], id="falls silent"),
    ],
)
def test_a_stall_ends_in_a_timeout(stack, run, source, monkeypatch, answers, ends):
    async def error_of(work):
        return (await asyncio.gather(work, return_exceptions=True))[0]

    async def read_on(pieces):
        async for _ in pieces:
            pass

    for module in (mqtt.connection, mqtt.source, mqtt.sink):
        monkeypatch.setattr(module, "PATIENCE", 0.2)
    url = scripted(stack, lambda packet: answers.get(packet.kind))
    for end in ends:
        work = read_on(source(url).pieces) if end == "source" else write_all(url, batch([""]))
        assert isinstance(run(error_of(work)), TimeoutError)


@pytest.mark.parametrize(
    ("greeting", "error"),
    [
        (b"\x20\x0a\0\x86\x07\x1f\0\4hush", "the broker refused the connection: bad user name or password"),
        (WELCOME + b"\xe0\x09\x8e\x07\x1f\0\4hush", "the broker ended the connection: session taken over"),
        (WELCOME + b"\x90\x0b\0\1\x07\x1f\0\4hush\x87", "the broker refused the subscription: not authorized"),
        (b"\x20\x02\0\1", "the other end does not speak MQTT 5"),
    ],
)
def test_an_error_gives_the_reason_and_none_of_the_brokers_words(stack, source, greeting, error):
    with pytest.raises(ConnectorError) as raised:
        source(scripted(stack, lambda packet: greeting if packet.kind == packets.CONNECT else None)).connect()
    assert str(raised.value) == error


def test_tls_and_a_login(stack, tmp_path, run, source, monkeypatch):
    authority, pem, passwords = trustme.CA(), tmp_path / "broker.pem", tmp_path / "passwords"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    passwords.write_text("user:hush\n")
    subprocess.run([program("mosquitto_passwd"), "-U", passwords], check=True)
    settings = f"user {getpass.getuser()}", f"certfile {pem}", f"keyfile {pem}", f"password_file {passwords}"
    address = f"127.0.0.1:{Mosquitto(stack, tmp_path, *settings).port}/t"
    with pytest.raises(ssl.SSLCertVerificationError):
        source(f"mqtts://user:hush@{address}").connect()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    with pytest.raises(ConnectorError, match="refused the connection"):
        source(f"mqtts://user:wrong@{address}").connect()
    pull = source(f"mqtts://user:hush@{address}").connect()
    run(write_all(f"mqtts://user:hush@{address}", batch(["", ""])))
    assert pull.read_to(1) == [0, 1]


@given(st.lists(st.sampled_from([0, 1, 121, 122, 16_377, 16_378]), max_size=5), st.sets(st.integers(0, 40_000)))
def test_packets_are_found_however_the_bytes_are_divided(sizes, cuts):
    data = b"".join(packets.publish("t", 7, b"x" * size) for size in sizes)
    splitter, edges = packets.Splitter(), sorted({0, 1, 2, *cuts, len(data)})
    found = [packet for start, end in itertools.pairwise(edges) for packet in splitter.feed(data[start:end])]
    assert [len(packets.read_message(each).payload) for each in found] == sizes
