"""What is at the other end of each kind of connector: real servers, on loopback.

Each has `source` and `sink`, the rest of a CREATE statement; `give`, which offers numbers to the source; `taken`, the
numbers that the sink has delivered; and `drop`, which breaks every connection.
"""

import contextlib
import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import confluent_kafka as kafka
import paho.mqtt.client as mqtt
import psutil
import psycopg
import pyarrow.parquet as pq

from tests.conftest import program
from tests.harness import PATIENCE, wait_until

TS = "2026-01-05 09:00:00"


def csv_lines(numbers):
    return "".join(f"{n},{TS}\n" for n in numbers).encode()


def json_message(n):
    return json.dumps({"n": n, "ts": TS}, indent=n % 2 or None)


def numbers_in(text):
    return [int(line.partition(",")[0]) for line in text.splitlines(True) if line[0].isdigit() and line[-1] == "\n"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def break_connections_to(port):
    """Of those that this process has accepted."""
    for each in psutil.Process().net_connections("tcp"):
        if each.laddr.port == port and each.raddr:
            with contextlib.suppress(OSError), socket.socket(fileno=os.dup(each.fd)) as link:
                link.shutdown(socket.SHUT_RDWR)


def in_thread(work, *arguments):
    def quietly():
        with contextlib.suppress(OSError):
            work(*arguments)

    threading.Thread(target=quietly, daemon=True).start()


class Listening:
    """Runs `serve` on a thread for each connection."""

    def __init__(self, stack, serve):
        listening = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = listening.getsockname()[1]
        stack.callback(listening.shutdown, socket.SHUT_RDWR)
        stack.callback(self.drop)

        def accept():
            while True:
                in_thread(serve, stack.enter_context(listening.accept()[0]))

        in_thread(accept)

    def drop(self):
        break_connections_to(self.port)


class CsvFile:
    """Its way to drop a connection is to be rotated."""

    def __init__(self, stack, files):
        self.source, self.sink = "FROM 'file:in.csv' INTO s", "FROM s TO 'file:out/rows.csv'"
        self.files, self.rotations = files, 0

    def give(self, numbers):
        with (self.files / "in.csv").open("ab") as file:
            file.write(b"n,ts\n" * (not file.tell()) + csv_lines(numbers))

    def taken(self):
        return [n for path in self.files.glob("out/*") for n in numbers_in(path.read_text())]

    def drop(self):
        self.rotations += 1
        for path in filter(Path.exists, (self.files / "in.csv", self.files / "out/rows.csv")):
            path.rename(f"{path}-{20260100 + self.rotations}")


class JsonFile:
    """It is rotated by copying and truncating."""

    def __init__(self, stack, files):
        self.source, self.sink = "FROM 'file:in.jsonl' INTO s", "FROM s TO 'file:out.jsonl'"
        self.path, self.out = files / "in.jsonl", files / "out.jsonl"
        self.out.touch()

    def give(self, numbers):
        with self.path.open("a") as file:
            file.writelines(json.dumps({"n": n, "ts": TS}) + "\n" for n in numbers)

    def taken(self):
        return [json.loads(line)["n"] for line in self.out.read_text().splitlines(True) if line[-1] == "\n"]

    def drop(self):
        if self.path.exists():
            shutil.copy(self.path, f"{self.path}-{20260100 + len([*self.path.parent.iterdir()])}")
            self.path.write_text("")


class ParquetFiles:
    def __init__(self, stack, files):
        self.sink, self.files = "FROM s TO 'file:out.parquet' WITH (linger = '10 ms')", files

    def taken(self):
        return [n for path in self.files.glob("out-*.parquet") for n in pq.read_table(path)["n"].to_pylist()]

    def drop(self):
        pass


class Tcp:
    def __init__(self, stack, files):
        self.received, self.readers = [], queue.Queue()
        self.listening = Listening(stack, self.serve)
        url, self.drop = f"'tcp://127.0.0.1:{self.listening.port}'", self.listening.drop
        self.source, self.sink = f"FROM {url} INTO s WITH (first_line = 'send')", f"FROM s TO {url}"

    def serve(self, link):
        for line in link.makefile():
            self.readers.put(link) if line == "send\n" else self.received.extend(numbers_in(line))

    def give(self, numbers):
        self.readers.get(timeout=PATIENCE).sendall(csv_lines(numbers))

    def taken(self):
        return list(self.received)


class Webhook:
    """After a drop it also refuses a post, and takes one without answering."""

    def __init__(self, stack, files):
        self.received, self.mishaps, hook = [], [], self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                rows = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = hook.mishaps.pop() if hook.mishaps else 204
                status = status if self.headers["Authorization"] == "Bearer hush" else 401
                hook.received += [row["n"] for row in rows if status in (204, None)]
                self.close_connection = status is None
                if status:
                    self.send_response_only(status)
                    self.end_headers()

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        stack.callback(server.shutdown)
        in_thread(server.serve_forever, 0.01)
        self.sink = f"FROM s TO 'http://127.0.0.1:{server.server_port}/hush' WITH (authorization = 'Bearer hush')"

    def taken(self):
        return list(self.received)

    def drop(self):
        self.mishaps += [None, 503]


class Kafka:
    """librdkafka's own broker, which runs in the process of the client that asks for it."""

    def __init__(self, stack, files):
        self.producer = kafka.Producer({"test.mock.num.brokers": 1, "enable.idempotence": True, "log_level": 0})
        [broker] = self.producer.list_topics("in", PATIENCE).brokers.values()
        address, self.port, self.received = f"{broker.host}:{broker.port}", broker.port, []
        self.source, self.sink = (
            f"FROM 'kafka://{address}/in' INTO s",
            f"FROM s TO 'kafka://{address}/out' WITH (key = n)",
        )
        self.consumer = kafka.Consumer({"bootstrap.servers": address, "group.id": "test", "log_level": 0})
        stack.callback(self.consumer.close)
        partitions = self.producer.list_topics("out", PATIENCE).topics["out"].partitions
        self.consumer.assign([kafka.TopicPartition("out", each, 0) for each in partitions])

    def give(self, numbers):
        for n in numbers:
            self.producer.produce("in", json_message(n), str(n))
        assert not self.producer.flush(PATIENCE)

    def taken(self):
        for message in self.consumer.consume(10_000, 0.01):
            if not message.error():
                assert json.loads(message.value())["n"] == int(message.key())
                self.received.append(int(message.key()))
        return list(self.received)

    def drop(self):
        break_connections_to(self.port)


class Mqtt:
    """Tailrace reaches Mosquitto through a relay, whose connections can be broken."""

    def __init__(self, stack, files):
        self.port, self.received, subscribed = free_port(), [], threading.Event()
        (settings := files.parent / "mosquitto.conf").write_text(
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\nmax_queued_messages 0\n"
        )
        broker = stack.enter_context(
            subprocess.Popen([program("mosquitto"), "-c", settings], stderr=subprocess.DEVNULL)
        )
        stack.callback(broker.terminate)
        wait_until(lambda: is_listening(self.port))
        relay = Listening(stack, self.relay)
        url, self.drop = f"mqtt://127.0.0.1:{relay.port}", relay.drop
        self.source, self.sink = f"FROM '{url}/in/#' INTO s", f"FROM s TO '{url}/out'"
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        self.client.on_message = lambda _, __, message: self.received.append(json.loads(message.payload)["n"])
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.connect("127.0.0.1", self.port)
        self.client.subscribe("out", 1)
        self.client.loop_start()
        stack.callback(self.client.disconnect)
        assert subscribed.wait(PATIENCE)

    def relay(self, near):
        def copy(source, target):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self.port)) as far:
            in_thread(copy, far, near)
            copy(near, far)

    def give(self, numbers):
        [self.client.publish("in/here", json_message(n), 1) for n in numbers][-1].wait_for_publish(PATIENCE)

    def taken(self):
        return list(self.received)


class Postgres:
    def __init__(self, stack, files):
        folder, port = stack.enter_context(tempfile.TemporaryDirectory()), free_port()
        # PostgreSQL refuses to run as root.
        account = {"cwd": folder} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        shutil.chown(folder, account.get("user", os.geteuid()))
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        initdb = [program("initdb"), "-A", "trust", "-U", "test", "-E", "UTF8", "--locale=C", "--no-sync", "data"]
        subprocess.run(initdb, check=True, **account, **quiet)
        command = [program("postgres"), "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        server = stack.enter_context(subprocess.Popen(command, **account, **quiet))
        stack.callback(server.send_signal, signal.SIGINT)
        url = f"postgresql://test:hush@127.0.0.1:{port}/postgres"
        self.sql = stack.enter_context(wait_until(lambda: _connected(url)))
        self.sql.execute(
            'CREATE TABLE given (id serial, "N" integer, ts timestamp); CREATE TABLE "Taken" (ts timestamp, n bigint)'
        )
        self.source = f"FROM '{url}' INTO s WITH (table = given, key = id, interval = '20 ms')"
        self.sink = f"""FROM s TO '{url}' WITH (table = '"Taken"')"""

    def give(self, numbers):
        self.sql.execute('INSERT INTO given ("N", ts) SELECT unnest(%s::integer[]), %s', [list(numbers), TS])

    def taken(self):
        return [n for (n,) in self.sql.execute('SELECT n FROM "Taken"')]

    def drop(self):
        self.sql.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'tailrace'")


def _connected(url):
    with contextlib.suppress(psycopg.OperationalError):
        return psycopg.connect(url, autocommit=True)
