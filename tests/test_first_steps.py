"""What the README and the cookbook tell a newcomer to do."""

import os
import pty
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tailrace.cli.arguments import DEFAULT_PORTS
from tests.harness import PATIENCE

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text()
PAGES = {
    "tour": README[README.index("## A tour") : README.index("## Limits")],
    "cookbook": (ROOT / "docs/cookbook.md").read_text(),
    "sharing": (ROOT / "docs/sharing.md").read_text(),
    "patterns": (ROOT / "docs/patterns.md").read_text(),
    "approximation": (ROOT / "docs/overload.md").read_text() + (ROOT / "docs/synopses.md").read_text(),
}
DEMO = [sys.executable, "-m", "tailrace", "demo"]


def lines(text):
    return [line.rstrip() for line in text.splitlines() if line.strip()]


@pytest.mark.parametrize("page", PAGES)
def test_examples_print_what_they_show(page, server, psql):
    script, shown = [], []
    for kind, body in re.findall(r"```(\w+)\n(.*?)```", PAGES[page], re.DOTALL):
        if kind == "text":
            shown += lines(body)
        elif kind == "sql":
            script.append(body)
        else:
            # The same bytes, from a program that every machine has.
            sender = f"""import socket, sys; s = socket.create_connection(("127.0.0.1", {server.ports["ingress"]}))"""
            sender += "; s.sendall(sys.stdin.buffer.read()); s.shutdown(1); print(s.makefile().read())"
            script.append("\\! " + body.replace("nc -N 127.0.0.1 5533", shlex.join([sys.executable, "-c", sender])))
    command = [psql, "-XqP", "footer=off", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-p", str(server.ports["sql"])]
    finished = subprocess.run(command, input="".join(script), capture_output=True, text=True, timeout=PATIENCE)
    assert finished.returncode == 0, finished.stderr
    assert lines(finished.stdout) == shown


def test_the_demo_ends_by_itself_and_takes_other_ports_if_its_own_are_busy():
    with ExitStack() as busy:
        for port in DEFAULT_PORTS.values():
            with suppress(OSError):
                busy.enter_context(socket.create_server(("127.0.0.1", port)))
        finished = subprocess.run(DEMO, capture_output=True, text=True, timeout=PATIENCE)
    assert finished.returncode == 0, finished.stderr
    assert int(re.search(r"psql -h 127.0.0.1 -p (\d+)", finished.stdout)[1]) != DEFAULT_PORTS["port"]
    assert re.search(r"Console: +http://127.0.0.1:\d+", finished.stdout)
    assert len(re.findall(r"ACME\W+\d+\.\d\d", finished.stdout)) == 4


def test_on_a_terminal_the_demo_runs_until_ctrl_c():
    terminal, its_end = pty.openpty()
    with subprocess.Popen(DEMO, stdout=its_end, env=os.environ | {"TERM": "xterm"}) as demo:
        os.close(its_end)
        shown = b""
        while len(set(re.findall(rb"10 seconds to (\S+)", shown))) < 6:
            shown += os.read(terminal, 65536)
        demo.send_signal(signal.SIGINT)
        assert demo.wait(PATIENCE) == 0
    os.close(terminal)
