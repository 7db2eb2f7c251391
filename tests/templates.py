"""Starts servers by forking a process that has done their imports, which are three quarters of what a start costs.

A *template* forks on request. The fork takes the command line, environment and files that `subprocess.Popen` would
have given it, and becomes a child of the template's parent. A forked server gets its children from a template too:

    pytest --+-- template
             +-- server --+-- template
                          +-- runtime, ingress, egress

Such processes have each other's modules loaded, and share memory and a seed for `hash`. A test to which that matters
is marked `cold_start`.
"""

import contextlib
import ctypes
import fcntl
import importlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

from tailrace.ipc.imports import lasting_imports

# What a start imports. The `__main__` modules are run anew in each fork.
MODULES = ("cli.main", "cli.serve", "runtime.__main__", "ingress.__main__", "ingress.connection", "egress.__main__")
MODULES += ("worker.__main__",)
# The server gives these to its children, and libraries read them when they are loaded.
EARLY_SETTINGS = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
PATCHES = "TAILRACE_TEST_PATCHES"
"""In a server's environment: a module whose `patch` its runtime calls first."""
PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 15, 36
MOST_BYTES, MOST_FILES = 1 << 18, 32
prctl = ctypes.CDLL(None).prctl


class Template:
    """The parent's end. Without a `channel` to a template that runs already, one is started at the first request.

    That one has the `settings` in its environment.
    """

    def __init__(self, channel=None, settings=()):
        self._channel, self._process = channel, None
        self._settings = dict(settings)
        self._lock = threading.Lock()

    def close(self):
        if self._process:
            self._channel.close()
            self._process.wait()

    def popen(self, command, stdin=None, stdout=None, stderr=None, env=None, pass_fds=(), process_group=None):
        """Like `subprocess.Popen`, for a command of the form `python -m module ...`."""
        files, pipes = {number: number for number in pass_fds}, {}
        with self._lock, contextlib.ExitStack() as theirs:
            if not self._channel:
                self._start()
            for number, (name, given) in enumerate({"stdin": stdin, "stdout": stdout, "stderr": stderr}.items()):
                if given == subprocess.PIPE:
                    reading, writing = map(os.fdopen, os.pipe(), ("rb", "wb"))
                    pipes[name], given = (writing, reading) if name == "stdin" else (reading, writing)
                    theirs.enter_context(given)
                elif given == subprocess.DEVNULL:
                    given = theirs.enter_context(os.fdopen(os.open(os.devnull, os.O_RDWR)))
                files[number] = number if given is None else given.fileno()
            arguments = list(map(os.fspath, command[command.index("-m") + 1 :]))
            request = json.dumps([arguments, dict(env or os.environ), str(Path.cwd()), list(files), process_group])
            # An orphan goes to its nearest ancestor that has asked for orphans.
            prctl(PR_SET_CHILD_SUBREAPER, 1)
            try:
                socket.send_fds(self._channel, [request.encode()], files.values())
                return Fork(int(self._channel.recv(MOST_BYTES)), **pipes)
            finally:
                prctl(PR_SET_CHILD_SUBREAPER, 0)

    def _start(self):
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command, settings = [sys.executable, "-P", __file__], EARLY_SETTINGS | os.environ | self._settings
            self._process = subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, env=settings)


class Fork:
    """As much of `subprocess.Popen` as the tests and the server use."""

    def __init__(self, pid, stdin=None, stdout=None, stderr=None):
        self.pid, self.returncode = pid, None
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        self._lock = threading.Lock()

    def poll(self):
        with self._lock:
            if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
                self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def be_template(channel):
    """Fork for each request until the parent is gone. Only a fork returns, set up as the request says."""
    while True:
        request = None
        # A parent that is killed may leave an answer unread.
        with contextlib.suppress(ConnectionResetError):
            request, files, *_ = socket.recv_fds(channel, MOST_BYTES, MOST_FILES)
        if not request:
            os._exit(0)
        reading, writing = os.pipe()
        if not (middle := os.fork()):
            middle = os.getpid()
            if pid := os.fork():
                os.write(writing, b"%d" % pid)
                os._exit(0)
            channel.detach()
            # A child asks to die with its parent, which must be the one that adopts it.
            while os.getppid() == middle:
                time.sleep(0.001)
            return take_over(files, *json.loads(request))
        # Once the process in the middle has ended, the fork is an orphan, and has been adopted.
        os.waitpid(middle, 0)
        pid = os.read(reading, MOST_BYTES)
        for file in (*files, reading, writing):
            os.close(file)
        with contextlib.suppress(ConnectionError):
            channel.send(pid)


def take_over(files, arguments, environment, folder, numbers, process_group):
    # Files first move out of the way, since one may have the number that another is to get.
    moved = [fcntl.fcntl(file, fcntl.F_DUPFD, max(numbers) + 1) for file in files]
    for file, number in zip(moved, numbers, strict=True):
        os.dup2(file, number)
    for file in {int(path.name) for path in Path("/proc/self/fd").iterdir()} - set(numbers):
        with contextlib.suppress(OSError):
            os.close(file)
    if process_group is not None:
        os.setpgid(0, process_group)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    sys.argv = arguments
    # A fork cannot change its command line, so its name tells its role.
    prctl(PR_SET_NAME, arguments[0].removeprefix("tailrace.").encode())


def fork_children_of(module):
    """Have that module's processes come from a new template. This also returns in each of them."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if os.fork():
        theirs.close()
        sys.modules[module].subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": Template(ours).popen})
    else:
        ours.close()
        be_template(theirs)


def main():
    with lasting_imports():
        for name in MODULES:
            importlib.import_module(f"tailrace.{name}")
            if name.endswith("__main__"):
                del sys.modules[f"tailrace.{name}"]
        # A server's first statement would import this.
        importlib.import_module("sqlglot.dialects.duckdb")
    be_template(socket.socket(fileno=os.dup(0)))

    # This is now a server, which has no threads yet and so can fork a template of its own.
    fork_children_of("tailrace.server.children")
    if sys.argv[0] == "tailrace.runtime" and json.loads(sys.argv[1])["workers"] > 1:
        fork_children_of("tailrace.cluster.local")
    if sys.argv[0] == "tailrace.runtime" and PATCHES in os.environ:
        sys.path.append(str(Path(__file__).parents[1]))
        importlib.import_module(os.environ[PATCHES]).patch()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
