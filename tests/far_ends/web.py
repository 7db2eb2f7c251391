import base64
import hashlib
import struct
import threading

from tests.far_ends.common import Listening, json_message

EVENTS_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n\r\n"
TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10


def read_headers(incoming):
    """Their names are in lower case."""
    lines = iter(lambda: incoming.readline().decode().strip(), "")
    return {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}


def accept_websocket(link, incoming):
    key = read_headers(incoming)["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    proof = base64.b64encode(hashlib.sha1(key.encode()).digest())
    link.sendall(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n")
    link.sendall(b"Sec-WebSocket-Accept: %b\r\n\r\n" % proof)


def frame(kind, data, is_last=True):
    size = bytes([len(data)]) if len(data) < 126 else struct.pack(">BQ", 127, len(data))
    return bytes([0x80 * is_last | kind]) + size + data


def read_frame(incoming):
    """Return the kind and data of a client's short frame."""
    kind, size, *mask = incoming.read(6)
    return kind & 15, bytes(byte ^ mask[at % 4] for at, byte in enumerate(incoming.read(size & 127)))


class EventStream:
    """It keeps all its events, and sends each client those after its Last-Event-ID."""

    def __init__(self, stack, files):
        self.events, self.links, self.lock = [], [], threading.Lock()
        listening = Listening(stack, self.serve)
        self.drop = listening.drop
        self.source = f"FROM 'http://127.0.0.1:{listening.port}/hush' INTO s WITH (authorization = 'Bearer hush')"

    def serve(self, link):
        headers = read_headers(link.makefile("rb"))
        if headers.get("authorization") == "Bearer hush":
            with self.lock:
                link.sendall(
                    EVENTS_HEAD + b"retry: 10\n\n" + b"".join(self.events[int(headers.get("last-event-id", 0)) :])
                )
                self.links.append(link)

    def give(self, numbers):
        self.publish(map(json_message, numbers))

    def give_poison(self):
        self.publish(['{"n": 1, "ts'])

    def publish(self, messages):
        with self.lock:
            first = len(self.events)
            for number, message in enumerate(messages, first + 1):
                data = message.replace("\n", "\ndata: ")
                self.events.append(f"id: {number}\ndata: {data}\n\n".encode())
            for link in list(self.links):
                try:
                    link.sendall(b"".join(self.events[first:]))
                except OSError:
                    self.links.remove(link)


class WebSocketFeed:
    """It keeps what it is given for the first source that subscribes, and from then on sends it to all that have."""

    def __init__(self, stack, files):
        self.data, self.links, self.lock = b"", [], threading.Lock()
        self.source = (
            f"FROM 'ws://127.0.0.1:{Listening(stack, self.serve).port}/hush' INTO s WITH (first_line = 'hush')"
        )

    def serve(self, link):
        accept_websocket(link, incoming := link.makefile("rb"))
        if read_frame(incoming) == (TEXT, b"hush"):
            with self.lock:
                link.sendall(self.data)
                self.data = b""
                self.links.append(link)

    def give(self, numbers):
        self.publish(b"".join(frame((TEXT, BINARY)[n % 3 == 0], json_message(n).encode()) for n in numbers))

    def give_poison(self):
        self.publish(frame(BINARY, b"\0\xff"))

    def publish(self, frames):
        with self.lock:
            self.data += b"" if self.links else frames
            for link in self.links:
                link.sendall(frames)
