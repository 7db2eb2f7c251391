"""Sources that fill tables."""

import contextlib

import pyarrow as pa
import pyarrow.parquet as pq

from tests.connectors.helpers import ask
from tests.far_ends.kafka import Broker
from tests.harness import PATIENCE, wait_until


def wait_for(server, query, rows):
    wait_until(lambda: ask(server, query) == rows)


def test_files_are_read_once_through_a_crash_and_again_after_truncate(server, files):
    ask(server, "CREATE TABLE t (n int, id serial); CREATE MATERIALIZED VIEW v AS SELECT count(*), sum(n) FROM t")
    ask(server, "CREATE SOURCE a FROM 'file:a.json' INTO t")
    lines = [f'{{"n": {n}}}\n' for n in range(50_000)]
    (files / "a.json").write_text("".join(lines[:100]))
    wait_for(server, "SELECT * FROM v", [("100", "4950")])
    with (files / "a.json").open("a") as file:
        file.writelines(lines[100:])
    server.kill()
    server.start()
    whole = [("50000", str(sum(range(50_000))))]
    wait_for(server, "SELECT * FROM v", whole)
    ask(server, "TRUNCATE t")
    wait_for(server, "SELECT count(*), sum(n) FROM t WHERE id > 50000", whole)
    assert ask(server, "SELECT * FROM v") == whole

    ask(server, "CREATE TABLE stock (item text PRIMARY KEY, qty int NOT NULL)")
    changes = {"item": ["nut", "bolt", "nut", "cog"], "qty": ["1", "2", "?", None], "op": ["i", "i", "d", "u"]}
    pq.write_table(pa.table(changes), files / "b.parquet")
    ask(server, "CREATE SOURCE b FROM 'file:b.parquet' INTO stock WITH (op = 'op')")
    wait_for(server, "SELECT stream, line FROM tcq_rejected", [("stock", "4")])
    assert ask(server, "SELECT * FROM stock") == [("bolt", "2")]
    ask(server, "ALTER SOURCE b PAUSE; DROP TABLE t, stock CASCADE")
    assert ask(server, "SELECT * FROM tcq_connectors") == []


def test_a_kafka_message_with_no_value_deletes_its_key(server):
    topics = {
        "one": [
            *((key, f'{{"k": "{key}", "v": 1}}') for key in ("a", "b,c", "d", "e", "f")),
            *((key, None) for key in ("a", "b,c", '{"k":\n"d"}', "absent", None, b"\xff", '{"other": 1}')),
            ("e", ""),
            ("a", '{"k": "a", "v": 2}'),
        ],
        "two": [
            *((None, f"u,{n},x,1") for n in range(4)),
            *((key, None) for key in ("0,x", '{"n": 1, "k": "x"}', '"2,x', "2")),
            (None, "d,3,x,"),
            (None, "u,9,x,1"),
        ],
        "days": [
            *((None, f'{{"op": "c", "after": {{"day": {day}, "note": "long"}}}}') for day in range(4)),
            (None, '{\n "op": "u",\n "after": {"day": 3, "note": "__debezium_unavailable_value"}\n}'),
            ('{"day": 0}', None),
            ('{"schema": {"fields": [{"field": "day", "type": "int32"}]}, "payload": {"day": 1}}', None),
            ("1970-01-03", None),
        ],
    }
    with contextlib.ExitStack() as stack:
        producer = (broker := Broker(stack)).producer()
        for topic, messages in topics.items():
            broker.create(topic, 1)
            for key, value in messages:
                producer.produce(topic, value, key)
        assert not producer.flush(PATIENCE)
        ask(server, "CREATE TABLE one (k text PRIMARY KEY, v int NOT NULL)")
        ask(server, "CREATE TABLE two (n int, k text, v int, PRIMARY KEY (n, k))")
        ask(server, f"CREATE SOURCE a FROM 'kafka://{broker.address}/one' INTO one")
        ask(server, f"CREATE SOURCE b FROM 'kafka://{broker.address}/two' INTO two WITH (format = csv, op = 'op')")
        ask(server, "CREATE TABLE days (day date PRIMARY KEY, note text)")
        ask(server, f"CREATE SOURCE c FROM 'kafka://{broker.address}/days' INTO days WITH (envelope = debezium)")
        wait_for(server, "SELECT * FROM days", [("1970-01-04", "long")])
        wait_for(server, "SELECT * FROM one ORDER BY 1", [("a", "2"), ("e", "1"), ("f", "1")])
        wait_for(server, "SELECT n FROM two ORDER BY 1", [("2",), ("9",)])
        wait_for(
            server, "SELECT stream, count(*) FROM tcq_rejected GROUP BY 1 ORDER BY 1", [("one", "2"), ("two", "2")]
        )

        # What a sink writes, a source can read.
        for name, key in (("a", "t"), ("b", "j"), ("c", "t, j")):
            broker.create(name, 2)
            url, columns = f"'kafka://{broker.address}/{name}'", f"(t text, j jsonb, PRIMARY KEY ({key}))"
            ask(server, f"CREATE TABLE from_{name} {columns}; CREATE TABLE to_{name} {columns}")
            ask(server, f"CREATE SINK push_{name} FROM from_{name} TO {url}")
            ask(server, f"CREATE SOURCE pull_{name} FROM {url} INTO to_{name}")
            ask(server, f"""INSERT INTO from_{name} VALUES ('{{x}}', '{{"j": 1}}'), ('', '2'), ('kept', '1')""")
        for name in "abc":
            wait_for(server, f"SELECT count(*) FROM to_{name}", [("3",)])
            ask(server, f"DELETE FROM from_{name} WHERE t <> 'kept'")
        for name in "abc":
            wait_for(server, f"SELECT * FROM to_{name}", [("kept", "1")])
        server.stop()
