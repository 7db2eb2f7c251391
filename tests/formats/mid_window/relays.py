"""Real far ends, behind the fixed loopback address that the stored connectors name."""

import contextlib
import json
import socket

import confluent_kafka as kafka
import paho.mqtt.client as mqtt
import paho.mqtt.publish
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests import far_ends
from tests.far_ends.common import in_thread
from tests.harness import PATIENCE, wait_until

ADDRESS, PORTS = "127.26.1.5", (21001, 21002, 21003)
TS = "2026-01-05 09:00:00"


class Relay:
    """It hangs up on every connection while it has no `target` port."""

    def __init__(self, stack, port, target):
        def bind():
            with contextlib.suppress(OSError):
                return socket.create_server((ADDRESS, port))

        # Another run of the test may have the address for a while.
        listening, self.target = stack.enter_context(wait_until(bind, 2 * PATIENCE)), target
        stack.callback(listening.shutdown, socket.SHUT_RDWR)

        def accept():
            while True:
                in_thread(self._serve, listening.accept()[0])

        in_thread(accept)

    def _serve(self, near):
        with near:
            if self.target:
                with socket.create_connection(("127.0.0.1", self.target)) as far:
                    in_thread(_copy, far, near)
                    _copy(near, far)


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    target.shutdown(socket.SHUT_RDWR)


def message(n):
    return json.dumps({"n": n, "ts": TS})


class FarEnds:
    def __init__(self, stack, scratch):
        self.kafka, self.mqtt, self.postgres = (
            kind(stack, scratch / "files") for kind in (far_ends.Kafka, far_ends.Mqtt, far_ends.Postgres)
        )
        self.sql = self.postgres.sql
        self.sql.execute("CREATE TABLE offered (n integer, ts timestamp); CREATE TABLE delivered (LIKE offered)")
        ports = self.kafka.broker.port, self.mqtt.broker.port, self.sql.info.port
        self.relays = [Relay(stack, port, target) for port, target in zip(PORTS, ports, strict=True)]

    def go_away(self):
        for relay in self.relays:
            relay.target = None

    def store(self, numbers):
        """Give them to Kafka and PostgreSQL, which keep what a source has read."""
        producer = kafka.Producer({"bootstrap.servers": f"127.0.0.1:{self.kafka.broker.port}", "log_level": 0})
        for n in numbers:
            producer.produce("in", message(n), partition=n % 7 % 4)
        assert not producer.flush(PATIENCE)
        self.sql.execute("INSERT INTO offered SELECT unnest(%s::integer[]), %s", [list(numbers), TS])

    def publish(self, numbers):
        paho.mqtt.publish.multiple([("in/here", message(n), 1) for n in numbers], "127.0.0.1", self.mqtt.broker.port)

    def taken(self):
        delivered = [n for (n,) in self.sql.execute("SELECT n FROM delivered")]
        return {"kafka_sink": self.kafka.taken(), "mqtt_sink": self.mqtt.taken(), "postgres_sink": delivered}

    def memory(self, session):
        """Return what `recall` needs. `session` is the MQTT source's."""
        sinks = self.sql.execute("SELECT run, sink, cqseq FROM tailrace_sinks").fetchall()
        return {"mqtt_session": session, "tailrace_sinks": sinks}

    def recall(self, memory):
        self.sql.execute("CREATE TABLE tailrace_sinks (run text PRIMARY KEY, sink text, cqseq bigint NOT NULL)")
        self.sql.cursor().executemany("INSERT INTO tailrace_sinks VALUES (%s, %s, %s)", memory["tailrace_sinks"])
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, memory["mqtt_session"], protocol=mqtt.MQTTv5)
        client.on_subscribe = lambda *_: client.disconnect()
        lasting = Properties(PacketTypes.CONNECT)
        lasting.SessionExpiryInterval = 3600
        client.connect("127.0.0.1", self.mqtt.broker.port, clean_start=False, properties=lasting)
        client.subscribe("in/#", 1)
        client.loop_forever()
