import contextlib
import json
import socket
import subprocess
import threading

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tailrace.connectors.mqtt import packets
from tests.conftest import program
from tests.far_ends.common import (
    Listening,
    free_port,
    in_thread,
    is_listening,
    json_message,
)
from tests.harness import PATIENCE, wait_until


class Mosquitto:
    """A broker on loopback, whose other settings are the defaults unless `settings` has lines for them."""

    def __init__(self, stack, folder, *settings):
        self.stack, self.port = stack, free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.settings = folder / f"mosquitto-{self.port}.conf"
        self.settings.write_text("\n".join([f"listener {self.port} 127.0.0.1", "allow_anonymous true", *settings, ""]))
        self.start()
        stack.callback(self.stop)

    def start(self):
        self.process = subprocess.Popen([program("mosquitto"), "-c", self.settings], stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port))

    def stop(self):
        self.process.kill()
        self.process.wait()

    def client(self):
        """Return a paho client. It lets the broker send far ahead, so that it loses nothing by being slow."""
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
        properties = Properties(PacketTypes.CONNECT)
        properties.ReceiveMaximum = 65_535
        client.connect("127.0.0.1", self.port, properties=properties)
        client.loop_start()
        self.stack.callback(client.disconnect)
        return client

    def subscribe(self, topic):
        """Return a list that grows by each message's payload."""
        client, payloads, subscribed = self.client(), [], threading.Event()
        client.on_message = lambda _, __, message: payloads.append(message.payload)
        client.on_subscribe = lambda *_: subscribed.set()
        client.subscribe(topic, 1)
        assert subscribed.wait(PATIENCE)
        return payloads

    def burst(self, topic, payloads):
        """Publish at QoS 1 as fast as the broker reads, which paho cannot. Return when the broker has them all."""
        data = b"".join(packets.publish(topic, index % 65_535 + 1, each) for index, each in enumerate(payloads))
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as link:
            in_thread(link.sendall, packets.connect("", None, True, 0) + data)
            splitter, answers = packets.Splitter(), 0
            while answers < 1 + len(payloads):
                received = link.recv(1 << 20)
                assert received, "the broker hung up"
                answers += len(splitter.feed(received))


class Mqtt:
    """Tailrace reaches Mosquitto through a relay, whose connections can be broken."""

    def __init__(self, stack, files):
        self.broker = Mosquitto(stack, files.parent)
        relay = Listening(stack, self.relay)
        url, self.drop = f"mqtt://127.0.0.1:{relay.port}", relay.drop
        self.source, self.sink = f"FROM '{url}/in/#' INTO s", f"FROM s TO '{url}/out'"
        self.received = self.broker.subscribe("out")

    def relay(self, near):
        def copy(source, target):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self.broker.port)) as far:
            in_thread(copy, far, near)
            copy(near, far)

    def give(self, numbers):
        self.broker.burst("in/here", [json_message(n).encode() for n in numbers])

    def give_poison(self):
        """Offer one message that is no row."""
        self.broker.burst("in/here", ["no row".encode("utf-16")])

    def taken(self):
        return [json.loads(each)["n"] for each in list(self.received)]
