"""A real server on loopback, for tests and benchmarks."""

import contextlib
import itertools
import socket
import subprocess
import sys
import time

import psutil
import psycopg

FREE_PORTS = ["--port", "0", "--ingress-port", "0", "--egress-port", "0", "--http-port", "0"]
PATIENCE = 60
PASSWORD = "open-sesame"
ROLES = ("runtime", "ingress", "egress")


def serve_command(data, *flags):
    return [sys.executable, "-m", "tailrace", "serve", "--data", str(data), *FREE_PORTS, *flags]


class Server:
    templates = ()
    """If there are any, a server is forked from each in turn, so that a restart changes the seed of `hash`."""

    def __init__(self, folder, *flags, prefix=(), templates=(), is_started=True):
        forks = [each.popen for each in templates or self.templates if not prefix]
        self._starters = itertools.cycle(forks or [subprocess.Popen])
        self.prefix = prefix
        self.data = folder / "data"
        self.log = folder / "log"
        self.flags = flags
        if is_started:
            self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.kill()

    @property
    def children(self):
        """Those that run now, by role."""
        found = {}
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error, IndexError):
                role = child.name() if child.name() in ROLES else child.cmdline()[3].removeprefix("tailrace.")
                if child.status() != psutil.STATUS_ZOMBIE:
                    found[role] = child
        return {role: child for role, child in found.items() if role in ROLES}

    @property
    def workers(self):
        """The local ones that run now."""
        found = []
        for child in self.children["runtime"].children():
            with contextlib.suppress(psutil.Error):
                if child.status() != psutil.STATUS_ZOMBIE and {child.name(), *child.cmdline()} & {
                    "worker",
                    "tailrace.worker",
                }:
                    found.append(child)
        return found

    def launch(self):
        with self.log.open("ab") as log:
            command = [*self.prefix, *serve_command(self.data, *self.flags)]
            self.process = next(self._starters)(command, stdout=subprocess.PIPE, stderr=log)

    def start(self):
        self.launch()
        assert self.await_ready(), self.log.read_text()

    def await_ready(self):
        """Return False if the server ends instead."""
        with self.process.stdout:
            self.ready_line = self.process.stdout.readline().decode()
        self.ports = {word.partition("=")[0]: int(word.rpartition(":")[2]) for word in self.ready_line.split()[2:]}
        return self.ready_line.startswith("tailrace ready ")

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()

    def kill(self):
        children = self.children.values()
        for process in (self.process, *children):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        # They hold the folder's lock and the ports, which the next start needs.
        wait_until(lambda: have_ended(children))
        self.process.stdout.close()

    def start_backup(self, folder):
        command = [sys.executable, "-m", "tailrace", "backup", folder, "--port", str(self.ports["sql"])]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def back_up(self, folder):
        with self.start_backup(folder) as backup:
            assert backup.wait(PATIENCE) == 0, backup.stderr.read()

    def connect(self, autocommit=True, user="test", password=PASSWORD, **options):
        login = {"user": user, "password": password, **options}
        return psycopg.connect(host="127.0.0.1", port=self.ports["sql"], autocommit=autocommit, **login)

    def dial(self, port):
        return socket.create_connection(("127.0.0.1", self.ports[port]), PATIENCE)

    def send(self, data):
        """Write to the ingress port, close the sending half, and return the answer's lines."""
        with self.dial("ingress") as feed, feed.makefile(encoding="utf-8") as answer:
            feed.sendall(data.encode() if isinstance(data, str) else data)
            feed.shutdown(socket.SHUT_WR)
            return answer.read().splitlines()


def wait_until(condition, patience=PATIENCE):
    """For what happens outside any statement, such as a process ending. Return the first true result."""
    deadline = time.monotonic() + patience
    while True:
        began = time.monotonic()
        if result := condition():
            return result
        assert time.monotonic() < deadline, "it did not happen in time"
        # A condition that asks a server would otherwise keep a core busy.
        time.sleep(min(0.002 + 2 * (time.monotonic() - began), 0.1))


def have_ended(processes):
    """An orphan stays a zombie where nothing reaps it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in processes)


def text_rows(cursor):
    """Return a result as the server spelled it, with None for NULL."""
    result = cursor.pgresult
    cells = ((result.get_value(row, column) for column in range(result.nfields)) for row in range(result.ntuples))
    return [tuple(None if cell is None else cell.decode() for cell in row) for row in cells]
