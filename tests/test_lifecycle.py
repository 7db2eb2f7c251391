"""Starting, stopping and dying."""

import os
import signal
import subprocess
import sys
import tempfile

import psycopg
import pytest

from tests.harness import PATIENCE, Server, have_ended, serve_command, wait_until


def refusal(data, *flags):
    """Return what a server that must not start says."""
    start = Server.templates[0].popen if Server.templates else subprocess.Popen
    with tempfile.TemporaryFile("w+") as log:
        process = start(serve_command(data, *flags), stdout=subprocess.PIPE, stderr=log)
        try:
            with process.stdout:
                assert (process.wait(PATIENCE), process.stdout.read()) == (1, b"")
        finally:
            process.kill()
        log.seek(0)
        said = log.read()
    assert "Traceback" not in said
    return said


@pytest.mark.cold_start
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_stop_tells_clients_and_leaves_nothing_behind(server, number):
    assert sorted(children := server.children) == ["egress", "ingress", "runtime"]
    with server.connect() as sql, server.dial("ingress") as feed, server.dial("egress") as reader:
        sql.execute("CREATE STREAM s (v integer, ts timestamp CQTIME)")
        results, answers = reader.makefile(), feed.makefile()
        reader.sendall(b"s\n")
        assert results.readline() == "v,ts\n"
        feed.sendall(b"s\n1,2026-01-05\n2,2026-01")
        assert results.readline() == "1,2026-01-05 00:00:00\n"
        server.process.send_signal(number)
        assert answers.read().splitlines() == [
            "ERROR line 2: row was cut off when the connection ended",
            "OK accepted=1 rejected=1 late=0 duplicate=0 shed=0",
        ]
        assert results.read() == "ERROR the server is shutting down\n"
        assert server.process.wait(PATIENCE) == 0
        with pytest.raises(psycopg.OperationalError):
            sql.execute("SELECT 1")
    assert not any(child.is_running() for child in children.values())
    entries = ["FORMAT", "IDENTITY", "LAST_COMMIT", "crashes", "scratch", "snapshots", "tailrace.duckdb"]
    assert sorted(path.name for path in server.data.iterdir()) == entries
    assert not any((server.data / "scratch").iterdir())


def test_under_nohup_a_hangup_changes_nothing(tmp_path):
    with Server(tmp_path, prefix=["nohup"]) as server:
        for process in (server.process, *server.children.values()):
            process.send_signal(signal.SIGHUP)
        with server.connect() as sql:
            sql.execute("CREATE STREAM s (ts timestamp CQTIME)")
        assert server.send("s\n2026-01-05\n")[0].startswith("OK accepted=1 ")
        assert "stopping" not in server.log.read_text()


@pytest.mark.cold_start
def test_children_end_when_the_parent_is_killed(server):
    children = server.children.values()
    server.process.kill()
    server.process.wait()
    wait_until(lambda: have_ended(children))
    server.start()


@pytest.mark.cold_start
def test_a_folder_or_port_in_use_is_refused(shared_server, tmp_path):
    assert "another server is using the data folder" in refusal(shared_server.data)
    assert "choose another with --ingress-port" in refusal(tmp_path, "--ingress-port", str(shared_server.ports["sql"]))


def test_a_folder_that_is_not_ours_to_read_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "neither empty nor a Tailrace data folder" in refusal(tmp_path)
    (tmp_path / "FORMAT").write_text("999\n")
    assert "has format '999'" in refusal(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["FORMAT", "notes.txt"]


def test_a_damaged_database_is_named(tmp_path):
    (tmp_path / "FORMAT").write_text("1\n")
    (tmp_path / "tailrace.duckdb").write_bytes(b"not a database" * 1000)
    assert "tailrace.duckdb" in refusal(tmp_path)


def test_init_runs_until_it_succeeds_and_then_no_more(tmp_path):
    script = tmp_path / "init.sql"
    script.write_text("CREATE TABLE t (n integer);\nINSERT INTO t VALUES (1);\nSELECT m FROM t;")
    assert 'line 3: column "m" does not exist' in refusal(tmp_path / "data", "--init", script)
    script.write_text("CREATE TABLE t (n integer);\nINSERT INTO t VALUES (1);")
    with Server(tmp_path, "--init", script) as server:
        server.stop()
        server.start()
        with server.connect() as sql:
            assert sql.execute("SELECT * FROM t").fetchall() == [(1,)]


def test_the_port_processes_start_without_what_only_their_clients_need():
    code = "import sys, tailrace.ingress.__main__, tailrace.egress.__main__; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"duckdb", "pyarrow.compute", "sqlglot"} & set(loaded)


def test_flags_have_environment_variables(tmp_path):
    command = [sys.executable, "-m", "tailrace", "serve", "--data", tmp_path]
    finished = subprocess.run(command, env=os.environ | {"TAILRACE_EGRESS_PORT": "x"}, capture_output=True, text=True)
    assert "--egress-port: 'x' is not a port" in finished.stderr
