"""The rows that far ends give and take, and their sockets."""

import contextlib
import json
import os
import socket
import threading

import psutil

TS = "2026-01-05 09:00:00"
POISON = -999
"""The number of a row that is larger than a megabyte."""


def csv_lines(numbers):
    return "".join(f"{n},{TS}\n" for n in numbers).encode()


def json_message(n):
    return json.dumps({"n": n, "ts": TS}, indent=n % 2 or None)


def numbers_in(text):
    return [
        int(line.partition(",")[0]) for line in text.splitlines(True) if line[0] in "-0123456789" and line[-1] == "\n"
    ]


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
