import contextlib
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
import trustme
from hypothesis import settings

from tailrace.runtime.storage.part_files import PartFiles
from tailrace.runtime.storage.spill_files import SpillFiles
from tailrace.state.parts import pager
from tests.harness import PASSWORD, Server
from tests.templates import PATCHES, Template

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# These need other programs, or run whole applications, or put a server through kills, overload and upgrades.
SLOW_SUITES = {
    *("cluster", "connectors", "test_console", "test_differential", "test_drivers"),
    *("test_applications", "test_examples", "test_first_steps"),
    *("test_crashes", "test_faults", "test_limits", "test_overload", "test_replay", "test_restores"),
    *("test_isolation", "test_mid_window", "test_spilled_windows", "test_stored_format"),
}
# Importing this file, as the search for doctests would, patches the evaluator. Only a server is to load it.
collect_ignore = ["differential/evaluator_spy.py"]


def pytest_itemcollected(item):
    names = {item.path.stem, *item.path.relative_to(item.config.rootpath).parts}
    # Tests that restart from snapshots are slow too, but those of late rows keep one seed each in the quick suite.
    if SLOW_SUITES & names or ("snapshotting_server" in item.fixturenames and "late" not in names):
        item.add_marker("slow")


@pytest.fixture(scope="session")
def templates():
    with contextlib.closing(Template()) as first, contextlib.closing(Template()) as second:
        yield first, second


@pytest.fixture(autouse=True)
def forked_servers(request, templates):
    """A test's own servers are forked. Those that tests share are set up before this, and start as users' do."""
    if not (request.node.get_closest_marker("cold_start") or os.environ.get("COLD_START")):
        Server.templates = templates
    yield
    Server.templates = ()


@pytest.fixture
def server(tmp_path):
    """A server of the test's own, to stop, kill or restart."""
    with Server(tmp_path) as running:
        yield running


@pytest.fixture
def snapshotting_server(tmp_path):
    """The same, but it saves windows every few rows."""
    with Server(tmp_path, "--snapshot-rows", "25") as running:
        yield running


@pytest.fixture
def preempting_server(tmp_path, templates, monkeypatch):
    """The same, but its queries are preempted at random. Only a template can patch a server."""
    Server.templates = templates
    monkeypatch.setenv(PATCHES, "tests.preempting")
    with Server(tmp_path, "--snapshot-rows", "25") as running:
        yield running


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("shared")) as running:
        yield running
        running.stop()
        assert "Traceback" not in running.log.read_text()


@pytest.fixture
def sql(shared_server):
    with shared_server.connect() as connection:
        yield connection


@pytest.fixture
def schema(sql):
    """The name of an empty schema on the shared server."""
    name = f"test_{uuid.uuid4().hex}"
    sql.execute(f"CREATE SCHEMA {name}")
    yield name
    sql.execute(f"DROP SCHEMA {name} CASCADE")


@pytest.fixture(scope="session")
def secure_server(tmp_path_factory):
    """It has a password, and a certificate that the file `authority` vouches for."""
    folder, authority = tmp_path_factory.mktemp("secure"), trustme.CA()
    authority.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    with Server(folder, "--password", PASSWORD, "--tls-cert", str(folder / "server.pem")) as running:
        running.authority = folder / "authority.pem"
        authority.cert_pem.write_to_path(running.authority)
        yield running
        running.stop()
        assert not any(text in running.log.read_text() for text in ("Traceback", PASSWORD))


@pytest.fixture
def psql():
    return program("psql")


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    return needed(shutil.which(name, path=os.pathsep.join(folders)), name)


def on_small_disk(data):
    """Return the prefix for a server whose data folder is a file system of 64 MB."""
    data.mkdir()
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64m none "$0" && exec "$@"', str(data)]
    works = subprocess.run(["env", *mount, "true"], capture_output=True).returncode == 0
    return needed(works and mount, "an unshare that can mount a tmpfs")


def needed(found, name):
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


@pytest.fixture
def spilling(tmp_path):
    """Return a function that has this process's containers spill past a budget, until the test ends."""

    def begin(budget):
        files = SpillFiles(tmp_path / "state", lambda: budget, check_room=lambda nbytes: None)
        pager.use(files, budget, PartFiles(files, budget, pytest.fail).write)
        return files

    yield begin
    pager.__init__()
