"""The same change events, as Debezium writes them, from each kind of source."""

import contextlib
import json

from tests.avro_files import container, record
from tests.connectors.helpers import ask
from tests.far_ends.common import Listening
from tests.far_ends.kafka import Broker
from tests.far_ends.mqtt import Mosquitto
from tests.harness import PATIENCE, wait_until

LEFT_OUT = "__debezium_unavailable_value"


def event(op, lsn, before=None, after=None, table="orders"):
    source = {"connector": "postgresql", "db": "shop", "schema": "public", "table": table, "lsn": lsn}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": 1_767_605_400_000}


EVENTS = [
    event("r", 1, after={"id": 1, "note": "long"}),
    event("r", 1, after={"id": 3, "note": "three"}),
    event("d", 2, before={"id": 1, "note": None}),
    None,
    event("c", 2, after={"id": 2, "note": LEFT_OUT}),
    event("t", 3, table="customers"),
    event("d", 4, before={"id": 3, "note": None}, table="customers"),
    event("u", 5, after={"id": 4, "note": "last"}),
]
ROW = record("Value", id="int", note=["null", "string"])
SOURCE = record("Source", connector="string", db="string", schema="string", table="string", lsn=["null", "long"])
ENVELOPE = record(before=["null", ROW], after=["null", "Value"], source=SOURCE, op="string", ts_ms="long")


def test_a_key_changes_and_another_table_stays_out(server, files):
    lines = [json.dumps(each).encode() + b"\n" for each in EVENTS]
    (files / "events.log").write_bytes(b"".join(lines))
    (files / "events.avro").write_bytes(container(ENVELOPE, list(filter(None, EVENTS))))
    with contextlib.ExitStack() as stack:
        mqtt, tcp = Mosquitto(stack, files.parent), Listening(stack, lambda link: link.sendall(b"".join(lines)))
        (kafka := Broker(stack)).create("t", 1)
        producer = kafka.producer()
        for value, key in (*((line, None) for line in lines[:-1]), (None, '{"id": 3}'), (lines[-1], None)):
            producer.produce("t", value, key)
        assert not producer.flush(PATIENCE)
        sources = {
            "json": ("file:events.log", ""),
            "avro": ("file:events.avro", ""),
            "tcp": (f"tcp://127.0.0.1:{tcp.port}", ""),
            "mqtt": (f"{mqtt.url}/shop/#", ""),
            "kafka": (f"kafka://{kafka.address}/t", ", source_table = 'public.orders'"),
        }
        for name, (url, more) in sources.items():
            ask(server, f"CREATE TABLE from_{name} (id integer PRIMARY KEY, note text)")
            ask(server, f"CREATE SOURCE pull_{name} FROM '{url}' INTO from_{name} WITH (envelope = 'debezium'{more})")
        wait_until(lambda: ask(server, "SELECT state FROM tcq_connectors WHERE name = 'pull_mqtt'") == [("running",)])
        mqtt.burst("shop/all", lines)
        for name in sources:
            wait_until(lambda name=name: ask(server, f"SELECT * FROM from_{name} WHERE id = 4"))
            assert ask(server, f"SELECT * FROM from_{name} ORDER BY id") == [
                ("2", "long"),
                ("3", "three"),
                ("4", "last"),
            ]
        refused = (
            "SELECT stream, count(*) FROM tcq_rejected WHERE detail LIKE '%table shop.public.customers%' GROUP BY 1"
        )
        wait_until(
            lambda: sorted(ask(server, refused)) == [(f"from_{n}", "2") for n in ("avro", "json", "mqtt", "tcp")]
        )
        server.stop()
