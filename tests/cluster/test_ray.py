"""Workers on Ray. This process never imports Ray, and nothing starts it but under the guard."""

import importlib.util
import socket
import subprocess
import sys

import pytest

from tailrace.cli.arguments import new_parser
from tailrace.cluster.remote.parcels import Functions
from tailrace.model.errors import StartupError
from tailrace.server.options import check_ray
from tests.cluster import guard
from tests.conftest import needed


@pytest.mark.timeout(960)
def test_no_row_is_lost_or_doubled_while_nodes_are_killed_paused_and_added(tmp_path):
    needed(importlib.util.find_spec("ray"), "Ray")
    needed(guard.is_possible(), "an unshare that can make a network namespace, with iproute2,")
    assert guard.run_module("tests.cluster.upsets", tmp_path / "waits.json", patience=900) == 0


@pytest.mark.parametrize("address", ["", "local", "auto", "head", "ray://head:10001", ":6379", "head:0", "head:70000"])
def test_only_the_address_of_a_head_is_taken(address, capsys):
    with pytest.raises(SystemExit):
        new_parser().parse_args(["serve", "--ray", address])
    assert "argument --ray:" in capsys.readouterr().err


def test_a_missing_extra_and_an_unreachable_cluster_are_named(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
        with pytest.raises(StartupError, match=r"pip install '.\[cluster\]'"):
            check_ray(address)
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: object())
        with pytest.raises(StartupError, match=f"cannot reach the Ray cluster at {address}: connection refused"):
            check_ray(address)


@pytest.mark.parametrize("module", ["alone", "package.inner.module"])
def test_functions_are_imported_from_what_was_sent(module, tmp_path, monkeypatch):
    sources = {"alone.py": "N = 7", "package/shared.py": "N = 7", "package/inner/module.py": "from ..shared import N"}
    Functions(module, {name: text.encode() for name, text in sources.items()}).write(tmp_path / "server")
    monkeypatch.chdir(tmp_path / "server")
    Functions.read(module).write(tmp_path / "node")
    subprocess.run([sys.executable, "-c", f"from {module} import N; assert N == 7"], cwd=tmp_path / "node", check=True)
