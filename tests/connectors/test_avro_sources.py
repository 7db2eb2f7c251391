"""Avro from a Kafka topic with a schema registry, from a growing file, and on the ports."""

import asyncio
import contextlib
from decimal import Decimal

import numpy as np
import pytest

from tailrace.connectors.interface import ConnectorError
from tailrace.connectors.kafka import registry as registries
from tailrace.connectors.kafka.avro import AvroMessages
from tailrace.connectors.messages.entries import as_events
from tailrace.model.definitions import Column, Name, Stream
from tailrace.model.errors import SqlError
from tailrace.model.types import DOUBLE, INTEGER, JSONB, TEXT
from tests.avro_files import blocks_of, container, logical, record
from tests.connectors.helpers import ask, wait_for_state
from tests.connectors.test_kafka import job_for
from tests.far_ends.common import free_port
from tests.far_ends.kafka import Broker
from tests.far_ends.registry import Registry
from tests.harness import PATIENCE, wait_until

COLUMNS = (Column("n", INTEGER), Column("price", DOUBLE), Column("venue", TEXT, default="'none'"), Column("at", JSONB))
TRADES = Stream(1, Name("public", "s"), COLUMNS, "ts")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def registry(stack):
    return Registry(stack)


def job_with(options):
    return job_for(f"CREATE SOURCE pull FROM 'kafka://127.0.0.1:1/t' INTO s WITH ({options})", TRADES)


def reader_of(url):
    """Return a function from messages to their rows, and their refusals' causes."""
    messages = AvroMessages(job_with(f"registry = '{url}'"), None)

    def read(*values):
        [batch] = as_events(asyncio.run(messages.read(values, np.empty(0, np.int64), [])), COLUMNS)
        return [tuple(row.values()) for row in batch.rows.to_pylist()], [each.detail for each in batch.refusals]

    return read


def test_versions_of_a_schema_keep_their_order_in_one_batch(registry):
    old = registry.register("t-value", record(n="int", px="float"))
    price = {"field": {"type": "double", "aliases": ["px"]}}
    new = registry.register("t-value", record(venue="string", price=price, n="long"))
    olds = [registry.message(old, {"n": n, "px": 0.5}) for n in (1, 3)]
    rows, causes = reader_of(registry.url)(olds[0], registry.message(new, {"n": 2, "price": 2, "venue": "X"}), olds[1])
    assert (rows, causes) == ([(1, 0.5, "none", None), (2, 2, "X", None), (3, 0.5, "none", None)], [])


def test_references(registry):
    unit = {"type": "enum", "name": "geo.Unit", "symbols": ["deg"]}
    refers = [{"subject": "unit", "version": registry.register("unit", unit)}]
    refers.insert(
        0,
        {
            "subject": "place",
            "version": registry.register("place", record("geo.Place", unit="Unit"), references=[*refers]),
        },
    )
    whole = record(n="int", at=record("geo.Place", unit=unit))
    number = registry.register("t-value", record(n="int", at="geo.Place"), whole, references=refers)
    rows, _ = reader_of(registry.url)(registry.message(number, {"n": 1, "at": {"unit": "deg"}}))
    assert rows == [(1, None, "none", '{"unit": "deg"}')]


def test_a_bad_message_costs_only_itself(registry):
    good = registry.message(registry.register("t-value", record(n="int", venue="string")), {"n": 1, "venue": "X"})
    bad = {
        b'{"n": 1}': "not in Confluent's format",
        b"\0\0": "not in Confluent's format",
        b"\0\0\0\1\0\2": "no schema with the id 256",
        good[:-1]: "not one whole record",
        good + b"\0": "not one whole record",
        good[:5]: "not one whole record",
        good + bytes(5 << 20): "over 4194304 bytes",
        registry.message(registry.register("p", "int", schemaType="PROTOBUF"), 1): "type PROTOBUF is not supported",
        registry.message(registry.register("q", record(m="int")), {"m": 1}): 'no field "n"',
    }
    rows, causes = reader_of(registry.url)(b"", *(each for message in bad for each in (message, good)), good[:-1])
    assert rows == [(1, None, "X", None)] * len(bad)
    assert all(part in cause for part, cause in zip([*bad.values(), "whole"], causes, strict=True)), causes


@pytest.mark.parametrize("status", [302, 401, 404, 429, 500, "closed"])
def test_a_registry_that_fails_refuses_no_message(registry, status):
    message = registry.message(registry.register("t-value", record(n="int")), {"n": 1})
    registry.status = status
    with pytest.raises(ConnectorError, match=r"registry at 127\.0\.0\.1") as failure:
        reader_of(f"http://app:hush@127.0.0.1:{free_port()}" if status == "closed" else registry.url)(message)
    assert "hush" not in str(failure.value)


def test_a_proxys_404_is_not_taken_for_an_unknown_id(registry):
    first, second = (registry.message(registry.register("t-value", record(n="int")), {"n": n}) for n in (1, 2))
    read = reader_of(registry.url)
    read(first)
    registry.status = 404
    with pytest.raises(ConnectorError, match="answered 404"):
        read(second)


def test_the_latest_schemas_are_cached(registry, monkeypatch):
    monkeypatch.setattr(registries, "_CACHED_SCHEMAS", 2)
    messages = {n: registry.message(registry.register("t-value", record(n="int")), {"n": n}) for n in (1, 2, 3)}
    read = reader_of(registry.url)
    for n in (1, 2, 1, 3, 1, 2):
        read(messages[n])
    assert [path[-1] for path in registry.asked if "/ids/" in path] == [*"1232"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("format = 'avro'", "need the option registry"),
        ("format = 'json', registry = 'http://host'", "only for the format avro"),
        ("registry = 'host:8081'", "URL is not valid"),
        ("registry = 'http://app:12/hush@host'", "URL is not valid"),
    ],
)
def test_options(options, message):
    with pytest.raises(SqlError, match=message):
        job_with(options)


def test_debeziums_events_and_tombstones_reach_a_table_once_the_registry_is_back(server, stack, registry):
    made = {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    price = logical("bytes", "decimal", precision=9, scale=2)
    row = record("Value", id="int", note=["null", "string"], price=["null", price], made=["null", made])
    events = registry.register(
        "t-value", record("Envelope", before=["null", row], after=["null", "Value"], op="string")
    )
    keys = registry.register("t-key", record("Key", id="int"))
    beats = registry.register("beats", record("Heartbeat", ts_ms="long"))

    def event(op, before=None, **after):
        return None, registry.message(events, {"op": op, "before": before, "after": after or None})

    messages = [
        *(event("r", id=n, note=f"note {n}", price=Decimal("1.50"), made=1) for n in range(1, 7)),
        event("u", id=1, note="__debezium_unavailable_value", price=Decimal("-2.25"), made=9223372036825200000),
        event("u", {"id": 2}, id=20, note="moved"),
        event("d", {"id": 3}),
        (registry.message(keys, {"id": 4}), None),
        (b"5", None),
        (None, registry.message(beats, {"ts_ms": 1})),
        event("u", id=6, made=2**62),
    ]
    broker, registry.status = Broker(stack), 503
    broker.create("t", partitions=1)
    producer = broker.producer()
    for key, value in messages:
        producer.produce("t", value, key)
    assert not producer.flush(PATIENCE)
    ask(server, "CREATE TABLE t (id integer PRIMARY KEY, note text, price numeric, made timestamp)")
    options = f"registry = '{registry.url}', envelope = 'debezium'"
    ask(server, f"CREATE SOURCE pull FROM 'kafka://{broker.address}/t' INTO t WITH ({options})")
    shown = str(wait_for_state(server, "retrying"))
    assert "answered 503" in shown and "hush" not in shown
    registry.status = None
    [(detail,)] = wait_until(lambda: ask(server, "SELECT detail FROM tcq_rejected"))
    assert "out of range" in detail
    expected = [
        ("1", "note 1", "-2.25", "infinity"),
        ("6", "note 6", "1.50", "1970-01-01 00:00:00.000001"),
        ("20", "moved", None, None),
    ]
    wait_until(lambda: ask(server, "SELECT * FROM t ORDER BY id") == expected)


def test_containers_from_a_growing_file_and_on_the_ports(server, files):
    schema = record(n="int")
    header, first, damaged, last = blocks_of(schema, *([{"n": n}, {"n": n + 1}] for n in (1, 3, 5)), codec="deflate")
    (files / "t.avro").write_bytes(header + first + damaged[:2] + b"\xff" + damaged[3:] + last[:-9])
    ask(server, "CREATE TABLE t (n integer)")
    ask(server, "CREATE SOURCE pull FROM 'file:t.avro' INTO t")
    [(detail,)] = wait_until(lambda: ask(server, "SELECT detail FROM tcq_rejected"))
    assert detail.startswith(f"skipped the 2 records of the Avro block at byte {len(header + first)}")
    ask(server, "ALTER SOURCE pull PAUSE")
    wait_for_state(server, "paused")
    with (files / "t.avro").open("ab") as file:
        file.write(last[-9:])
    ask(server, "ALTER SOURCE pull RESUME")
    wait_until(lambda: ask(server, "SELECT * FROM t WHERE n = 6"))
    with server.connect() as sql, sql.cursor().copy("COPY t FROM STDIN (FORMAT avro)") as copy:
        copy.write(container(schema, [{"n": 7}]))
    with server.dial("ingress") as port:
        port.sendall(b"COPY t FROM STDIN (FORMAT avro)\n" + container(schema, [{"n": 8}]))
        port.shutdown(1)
        assert port.makefile().read().startswith("OK accepted=1 rejected=0")
    assert ask(server, "SELECT array_agg(n ORDER BY n) FROM t") == [("{1,2,5,6,7,8}",)]
