import contextlib
import json
import socket
import subprocess
import threading

import paho.mqtt.client as mqtt

from tests.conftest import program
from tests.far_ends.common import (
    Listening,
    free_port,
    in_thread,
    is_listening,
    json_message,
)
from tests.harness import PATIENCE, wait_until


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
