"""Connecting by URL, and giving up on a server that stops answering."""

import asyncio
import socket
import threading
import time
from pathlib import Path
from urllib.parse import quote

import pytest
from psycopg.conninfo import conninfo_to_dict

from tailrace.connectors import postgres
from tailrace.connectors.interface import ConnectorError
from tailrace.connectors.postgres.session import keywords_of
from tailrace.model.secrets import Secret
from tailrace.model.urls import Url
from tests.connectors.postgres.drivers import (
    TABLE,
)
from tests.far_ends.common import Listening, in_thread
from tests.harness import wait_until


class Relay:
    """Falls silent, without closing anything, once a client sends `trigger`. Later connections work again."""

    def __init__(self, db, trigger, passes_trigger=False):
        self._db, self._trigger, self._passes_trigger = db, trigger, passes_trigger
        self.port = Listening(db.stack, self._serve).port

    def url(self, user):
        return f"postgresql://{user}@127.0.0.1:{self.port}/postgres"

    def _serve(self, client):
        server = self._db.stack.enter_context(socket.create_connection(("127.0.0.1", self._db.cluster.port)))
        silent = threading.Event()
        in_thread(self._answer, server, client, silent)
        while (data := client.recv(1 << 16)) and not (self._trigger and self._trigger in data):
            server.sendall(data)
        if data:
            self._trigger = None
            silent.set()
            server.sendall(data if self._passes_trigger else b"")

    def _answer(self, server, client, silent):
        while (data := server.recv(1 << 16)) and not silent.is_set():
            client.sendall(data)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(postgres.session, "PATIENCE", 0.8)


# A server that stops answering


def test_a_frozen_backend_times_out(db, impatient):
    db.run("CREATE TABLE t (id integer GENERATED ALWAYS AS IDENTITY, n bigint)")
    source, sink = db.source(), db.sink()
    sink.write([1])
    source.poll()
    db.freeze(db.backend("reader"))
    db.freeze(db.backend("writer"))
    for attempt in (source.poll, lambda: sink.write([2], first=2)):
        with pytest.raises(TimeoutError):
            attempt()
    db.sink().write([2], first=2)
    assert source.poll() == [1, 2]


@pytest.mark.parametrize(
    ("last_words", "arrive"), [(b"1\n2\n", True), (b"COMMIT", False), (b"COMMIT", True)], ids=["copy", "lost", "done"]
)
def test_a_sink_whose_connection_falls_silent_delivers_once(db, impatient, last_words, arrive):
    db.run("CREATE TABLE t (n bigint PRIMARY KEY)")
    url = Relay(db, last_words, arrive).url("writer")
    with pytest.raises(TimeoutError):
        db.sink(url).write([1, 2])
    db.sink(url).write([1, 2, 3])
    assert db.taken() == [1, 2, 3]


def test_a_sink_ends_an_abandoned_backend_and_can_be_cancelled_at_once(db):
    db.run("CREATE TABLE t (n bigint PRIMARY KEY)")
    sink = db.sink(Relay(db, b"COMMIT").url("writer"))
    holding = "SELECT FROM pg_stat_activity WHERE query LIKE '%INTO tailrace_sinks%' AND state = 'idle in transaction'"

    async def abandon():
        task = asyncio.ensure_future(sink.writing([1]))
        await asyncio.to_thread(wait_until, lambda: db.run(holding).rowcount)
        task.cancel()
        await asyncio.wait([task])

    began = time.monotonic()
    db.runner.run(abandon())
    db.sink().write([1])
    assert (db.taken(), time.monotonic() - began < 4) == ([1], True)


def test_a_source_whose_connection_falls_silent_in_a_copy_reads_once(db, impatient):
    db.run(TABLE)
    db.give(range(3))
    source = db.source(Relay(db, b"COPY", passes_trigger=True).url("reader"))
    with pytest.raises(TimeoutError):
        source.poll()
    assert source.poll() == [0, 1, 2]


def test_a_slow_query_gets_more_time(db, impatient):
    db.run(f"""
        {TABLE}; INSERT INTO t (n) VALUES (1);
        CREATE FUNCTION slow(n bigint) RETURNS bigint STABLE LANGUAGE plpgsql AS $$
            BEGIN IF current_query() LIKE 'COPY%' THEN PERFORM pg_sleep(1); END IF; RETURN n; END $$;
        CREATE VIEW v AS SELECT id, slow(n) AS n FROM t
    """)
    assert db.source(table="v").poll() == [1]


# URLs


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://",
        "postgresql:///db?host=/dir",
        "postgres://u@h/db?ssl=true&application_name=a+b%20c",
        "postgresql://u:a#b?c@h:1/d%2Fb",
        "postgresql://u%40x:p%2F%27%5C@[::1]:1,b,c:3/db?target_session_attrs=any",
        "postgresql://%2Fa%20dir:5/db?requiressl=1",
        "postgresql://:5433?user=u&password=a%26b&dbname=x%3Dy",
        "postgresql://u:@a:1/db?host=b&port=2&options=-c%20jit%3Doff",
    ],
)
def test_a_url_means_what_it_means_to_libpq(url):
    assert keywords_of(Url.parse(Secret(url))) == conninfo_to_dict(url)


def test_passwords_and_sockets_work(db):
    db.run(f"{TABLE}; INSERT INTO t (n) VALUES (1); CREATE ROLE guarded LOGIN PASSWORD 'a%z#?'' b' IN ROLE reader")
    rules, port = Path(db.cluster.folder, "data", "pg_hba.conf"), db.cluster.port
    rules.write_text(f"host all guarded 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    db.run("SELECT pg_reload_conf()")
    for url in (
        f"postgresql://guarded:a%z#?' b@127.0.0.1:{port}/postgres",
        f"postgresql://127.0.0.1:{port}/postgres?user=guarded&password=a%z#?' b",
        f"postgresql:///postgres?host={db.cluster.folder}&port={port}&user=reader",
        f"postgresql://reader@{quote(db.cluster.folder + '/none', safe='')}:{port},127.0.0.1:{port}/postgres",
    ):
        assert db.source(url).poll() == [1]


@pytest.mark.parametrize("password", ["hush%zz", "a&hush", "a&hush=b", "a=hush", "a&sslmode=hush", "hush%00"])
def test_no_error_quotes_a_part_of_a_password(db, password):
    with pytest.raises(ConnectorError) as failure:
        db.source(f"postgresql://stranger@127.0.0.1:{db.cluster.port}/postgres?password={password}").poll()
    assert "hush" not in str(failure.value)
