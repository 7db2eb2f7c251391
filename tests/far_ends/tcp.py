import queue
import threading

from tests.far_ends.common import Listening, csv_lines, numbers_in
from tests.harness import PATIENCE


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


class TcpFeed:
    """It keeps what it is given for the first source that connects, and from then on sends it to all that have."""

    def __init__(self, stack, files):
        self.data, self.links, self.lock = b"", [], threading.Lock()
        self.source = f"FROM 'tcp://127.0.0.1:{Listening(stack, self.serve).port}' INTO s"

    def serve(self, link):
        with self.lock:
            link.sendall(self.data)
            self.data = b""
            self.links.append(link)

    def give(self, numbers):
        with self.lock:
            self.data += b"" if self.links else csv_lines(numbers)
            for link in self.links:
                link.sendall(csv_lines(numbers))

    def give_poison(self):
        self.give(["\0\xff"])
