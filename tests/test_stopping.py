"""Seeing what sessions do, and stopping them, also while the runtime is stuck."""

import contextlib
import os
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from psycopg import errors

from tailrace.catalog.folder import DataFolder
from tailrace.runtime.pulse import Pulse, health_of
from tests.harness import PATIENCE, wait_until

ACTIVITY = "SELECT state, query FROM pg_stat_activity WHERE pid = %s"
SLEEP = "SELECT pg_sleep(1000)"


def pid(session):
    return session.info.backend_pid


def wait_for_state(sql, session, *expected):
    wait_until(lambda: sql.execute(ACTIVITY, [pid(session)]).fetchone() == expected)


@contextlib.contextmanager
def stuck(server):
    (runtime := server.children["runtime"]).suspend()
    try:
        yield
    finally:
        if runtime.is_running():
            runtime.resume()


def test_only_the_selected_sessions_are_cancelled_and_terminated(shared_server, sql):
    name = uuid.uuid4().hex
    first, second = (shared_server.connect(application_name=name) for _ in range(2))
    chosen = f"FROM pg_stat_activity WHERE application_name = '{name}' ORDER BY backend_start LIMIT 1"
    with first, second, ThreadPoolExecutor() as threads:
        sleeping = threads.submit(first.execute, SLEEP)
        wait_for_state(sql, first, "active", SLEEP)
        assert sql.execute(f"SELECT pid, pg_cancel_backend(pid) {chosen}").fetchall() == [(pid(first), True)]
        assert isinstance(sleeping.exception(PATIENCE), errors.QueryCanceled)
        first.execute("BEGIN")
        wait_for_state(sql, first, "idle in transaction", "BEGIN")
        assert sql.execute(f"SELECT *, pg_catalog.pg_terminate_backend(pid, 60000) {chosen}").fetchone()[-1] is True
        assert sql.execute(ACTIVITY, [pid(first)]).fetchall() == []
        with pytest.raises(errors.AdminShutdown):
            first.execute("SELECT 1")
        assert second.execute("SELECT pg_cancel_backend(2), pg_terminate_backend(NULL)").fetchall() == [(False, None)]


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 1 WHERE pg_cancel_backend(1)",
        "SELECT pg_terminate_backend(1) FROM {}.s",
        "CREATE ACTIVE TABLE {0}.t APPEND AS SELECT pg_cancel_backend(1) FROM {0}.s",
        "CREATE MATERIALIZED VIEW {}.v AS SELECT pid FROM pg_stat_activity",
        "SELECT pid FROM {}.s, pg_stat_activity",
    ],
)
def test_sessions_are_not_for_standing_queries(sql, schema, statement):
    sql.execute(f"CREATE STREAM {schema}.s (ts timestamp CQTIME)")
    with pytest.raises((errors.FeatureNotSupported, errors.WrongObjectType)):
        sql.execute(statement.format(schema))


def test_a_role_sees_and_signals_only_its_own_and_nobody_sees_secrets(secure_server):
    role = f"role_{uuid.uuid4().hex}"
    with secure_server.connect() as admin, secure_server.connect() as watcher:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'hush'")
        wait_for_state(watcher, admin, "idle", f"CREATE ROLE {role} LOGIN PASSWORD...")
        with pytest.raises(errors.SyntaxError):
            admin.execute("CRATE SOURCE x FROM 'mqtt://me:hush@localhost'")
        wait_for_state(watcher, admin, "idle", "CRATE SOURCE x FROM 'mqtt://...")
        own, twin = (secure_server.connect(user=role, password="hush") for _ in range(2))
        with own, twin:
            wait_for_state(own, admin, None, "<insufficient privilege>")
            for function in ("pg_cancel_backend", "pg_terminate_backend"):
                with pytest.raises(errors.InsufficientPrivilege):
                    own.execute(f"SELECT {function}(%s)", [pid(admin)])
                assert own.execute(f"SELECT {function}(%s)", [pid(twin)]).fetchone() == (True,)
        admin.execute(f"DROP ROLE {role}")


def test_a_reader_on_the_egress_port_is_listed_and_can_be_terminated(shared_server, sql, schema):
    sql.execute(f"CREATE STREAM {schema}.s (ts timestamp CQTIME)")
    with shared_server.dial("egress") as reader, reader.makefile() as lines:
        reader.sendall(f"SELECT ts FROM {schema}.s\n".encode())
        assert lines.readline() == "ts\n"
        listed = "SELECT query, host(client_addr), pg_terminate_backend(pid) FROM pg_stat_activity "
        listed += "WHERE client_port = %s AND backend_type = 'egress reader'"
        found = wait_until(lambda: sql.execute(listed, [reader.getsockname()[1]]).fetchall())
        assert found == [(f"SELECT ts FROM {schema}.s", "127.0.0.1", True)]
        assert lines.readline() == "ERROR terminating connection due to administrator command\n"


def test_a_query_ends_when_its_client_has_gone(shared_server, sql):
    with shared_server.connect() as leaver:
        leaver.pgconn.send_query(SLEEP.encode())
        wait_for_state(sql, leaver, "active", SLEEP)
        number = pid(leaver)
        leaver.close()
    wait_until(lambda: not sql.execute(ACTIVITY, [number]).fetchall())


def test_a_client_that_only_closes_its_sending_half_gets_its_answer(shared_server):
    with shared_server.connect() as patient, socket.socket(fileno=os.dup(patient.fileno())) as wire:
        patient.pgconn.send_query(b"SELECT 'patience', pg_sleep(0.7)")
        wire.shutdown(socket.SHUT_WR)
        wire.settimeout(PATIENCE)
        assert b"patience" in b"".join(iter(lambda: wire.recv(1000), b""))
        patient.close()


def test_statements_time_out_while_the_runtime_is_stuck_and_say_what_may_yet_happen(server):
    outcomes = {
        "CREATE STREAM late (ts timestamp CQTIME)": "40003",
        "INSERT INTO s VALUES (1, '2026-01-05')": "57014",
        "ADVANCE STREAM s TO '2026-01-01'": "40003",
        "COMMIT": "40003",
        "INSERT INTO t VALUES (2)": "57014",
        "SELECT * FROM tcq_queries": "57014",
        "EXPLAIN SELECT * FROM s": "57014",
    }
    behind_the_lock = ["DROP STREAM s", "DECLARE c CURSOR FOR SELECT * FROM s"]

    def state_of(statement):
        with pytest.raises(errors.Error) as raised:
            sessions[statement].execute(statement)
        return raised.value.sqlstate

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(outcomes)) as threads:
        sql = stack.enter_context(server.connect())
        sql.execute("CREATE STREAM s (n integer, ts timestamp CQTIME); CREATE TABLE t (n integer)")
        sessions = {each: stack.enter_context(server.connect()) for each in (*outcomes, *behind_the_lock)}
        sessions["COMMIT"].execute("BEGIN; INSERT INTO t VALUES (1)")
        for session in sessions.values():
            session.execute("SET statement_timeout = '2 s'")
        with stuck(server):
            assert dict(zip(outcomes, threads.map(state_of, outcomes), strict=True)) == outcomes
            assert list(threads.map(state_of, behind_the_lock)) == ["57014"] * 2
            with httpx.Client(base_url=f"http://127.0.0.1:{server.ports['http']}", trust_env=False) as client:
                wait_until(lambda: client.get("/healthz").status_code == 503)
                assert "the runtime process's event loop has made no progress" in client.get("/healthz").text
        sql.execute("DROP STREAM s")
        sql.execute("DROP STREAM late")
        wait_until(lambda: sql.execute("SELECT n FROM t").fetchall() == [(1,)])


@pytest.mark.slow
def test_a_stop_kills_a_runtime_that_is_stuck(server):
    with stuck(server):
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 1
    assert "event loop has made no progress" in server.log.read_text()


def test_a_long_step_is_a_stall_unless_it_writes(tmp_path, monkeypatch):
    engine, writer, folder = Pulse(), Pulse(), DataFolder(tmp_path)
    folder.database.touch()
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "monotonic", lambda now=time.monotonic: now() - 1000)
        engine.begin()
        assert health_of(engine, writer, folder).stalls["writer"] == 0
    assert health_of(engine, writer, folder).stalls["engine"] >= 1000
    writer.begin()
    assert health_of(engine, writer, folder).stalls["engine"] < 1000
    os.utime(folder.database, (0, 0))
    assert health_of(engine, writer, folder).stalls["engine"] >= 1000
