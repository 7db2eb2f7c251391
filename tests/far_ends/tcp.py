import queue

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

    def give_to_all(self, count, data):
        """Wait for so many sources to have connected, and send each the same."""
        links = [self.readers.get(timeout=PATIENCE) for _ in range(count)]
        for link in links:
            link.sendall(data)
            self.readers.put(link)

    def taken(self):
        return list(self.received)
