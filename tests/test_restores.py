"""Backups, and data folders that are not whole."""

import contextlib
import shutil
import stat

import pytest

from tailrace.catalog.folder import DataFolder
from tests.harness import PATIENCE, Server, wait_until
from tests.test_faults import NOISE, SCHEMA, insert, state_of, value
from tests.test_lifecycle import refusal


def test_a_backup_under_load_is_consistent_and_starts(snapshotting_server, tmp_path):
    server, copy = snapshotting_server, tmp_path / "copy"
    with server.connect() as sql:
        sql.execute(SCHEMA + "INSERT INTO t (v) VALUES (1)")
        sql.execute(NOISE.format(100))
        with server.start_backup(copy / "data") as backup:
            while backup.poll() is None:
                sql.execute(NOISE.format(20))
            assert backup.returncode == 0, backup.stderr.read()
    assert "is not empty" in server.start_backup(copy / "data").communicate(timeout=PATIENCE)[1]
    wait_until(lambda: not any((server.data / "scratch").rglob("backup*")))
    with Server(copy) as restored, restored.connect() as sql:
        insert(sql, "s", 1)
        assert value(sql, "SELECT count(*) FROM s") == value(sql, "SELECT max(accepted) FROM tcq_streams") > 100
        assert value(sql, "SELECT sum(v) FROM s") == value(sql, "TABLE kept")
        assert value(sql, "INSERT INTO t (v) VALUES (2) RETURNING id") == 2
        assert "snapshot" not in restored.log.read_text()
        assert state_of(sql, "DECLARE c CURSOR FOR SELECT v FROM s < NOW START AFTER 1000000 >") == "55000"


def test_an_interrupted_backup_is_not_served_and_can_be_made_again(server, tmp_path):
    copy = tmp_path / "copy" / "data"
    with server.connect() as sql:
        sql.execute(SCHEMA + "INSERT INTO t (v) VALUES (1)")
    (runtime := server.children["runtime"]).suspend()
    with server.start_backup(copy) as backup:
        wait_until(lambda: copy.exists() and any(copy.iterdir()))
        backup.kill()
    runtime.resume()
    assert "is a backup that was not finished" in refusal(copy)
    server.back_up(copy)
    with Server(copy.parent) as restored, restored.connect() as sql:
        assert value(sql, "SELECT v FROM t") == 1


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A folder whose last commits, to a stream and then to a table, are only in the write-ahead log."""
    with Server(tmp_path_factory.mktemp("killed")) as server:
        with server.connect() as sql:
            sql.execute(SCHEMA + NOISE.format(1000))
        server.stop()
        server.start()
        with server.connect() as sql:
            sql.execute(NOISE.format(10_000))
            sql.execute("INSERT INTO t (v) VALUES (1)")
    return server.data


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["tailrace.duckdb", "tailrace.duckdb.wal", "FORMAT"])
def test_a_folder_that_lacks_a_file_is_refused_and_left_alone(killed, tmp_path, name):
    data = shutil.copytree(killed, tmp_path / "data")
    (data / name).unlink()
    before, message = contents(data), refusal(data)
    assert f"has no {name};" in message or f"{name} is missing" in message
    assert contents(data) == before
    shutil.copy(killed / name, data)
    with Server(tmp_path) as server, server.connect() as sql:
        assert value(sql, "SELECT count(*) FROM s") == 11_000


def test_a_log_that_is_cut_short_is_refused_until_the_loss_is_accepted(killed, tmp_path):
    folder = DataFolder(shutil.copytree(killed, tmp_path / "data"))
    folder.write_ahead_log.write_bytes(folder.write_ahead_log.read_bytes()[:-20])
    before = contents(folder.path)
    assert "is cut short, or tailrace.duckdb is an older copy. Put that file back" in refusal(folder.path)
    assert contents(folder.path) == before
    folder.last_commit.unlink()
    with Server(tmp_path) as server, server.connect() as sql:
        assert [value(sql, f"SELECT count(*) FROM {name}") for name in "st"] == [11_000, 0]


def test_a_folder_keeps_its_identity_when_moved_and_a_copy_gets_another(killed, tmp_path):
    original = DataFolder(shutil.copytree(killed, tmp_path / "original"))
    own = original.adopt()
    assert own and DataFolder(shutil.copytree(original.path, tmp_path / "copy")).adopt() not in (own, "")
    assert DataFolder(original.path.rename(tmp_path / "moved")).adopt() == own


def test_every_file_is_the_owners_alone(killed, tmp_path):
    def shared(folder):
        found = []
        for path in (folder, *folder.rglob("*")):
            with contextlib.suppress(FileNotFoundError):
                found += [path] if stat.S_IMODE(path.stat().st_mode) & 0o077 else []
        return found

    data, copy = shutil.copytree(killed, tmp_path / "data"), tmp_path / "copy"
    copy.mkdir()
    for path in (copy, data, *data.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    with Server(tmp_path, prefix=["sh", "-c", 'umask 0 && exec "$@"', "sh"]) as server:
        with server.connect() as sql:
            sql.execute("CREATE STREAM queued (ts timestamp CQTIME) ON OVERLOAD SPOOL")
        server.send("queued\n2026-01-05\n")
        server.back_up(copy)
        assert shared(data) == []
        server.stop()
    assert shared(data) == shared(copy) == []
