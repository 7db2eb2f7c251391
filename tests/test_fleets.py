"""Several senders to one stream, over the wire: none makes another late."""

import contextlib
import random
import socket
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import wait_until

START = datetime(2026, 1, 5)
PATIENT = "WITH (sender_timeout = '1 hour')"


class Device:
    """A connection to the ingress port that has named its stream."""

    def __init__(self, stack, server, stream, options="FORMAT csv"):
        self.socket = stack.enter_context(server.dial("ingress"))
        self._answers = stack.enter_context(self.socket.makefile())
        self.socket.sendall(f"COPY {stream} FROM STDIN ({options})\n".encode())

    def send(self, lines):
        self.socket.sendall("".join(lines).encode())

    def sync(self, lines=()):
        self.send([*lines, "\\sync\n"])
        return self._answers.readline().strip()

    def end(self):
        self.socket.shutdown(socket.SHUT_WR)
        return self._answers.read().strip()


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def rows(numbers, start=START):
    return [f"{n},{start + timedelta(seconds=n)}\n" for n in numbers]


def ok(accepted):
    return f"OK accepted={accepted} rejected=0 late=0 duplicate=0 shed=0"


def value(sql, query):
    return sql.execute(query).fetchone()[0]


def create(sql, schema, clauses=""):
    sql.execute(f"CREATE STREAM {schema}.s (n integer, ts timestamp CQTIME) {clauses}")
    sql.execute(f"CREATE ACTIVE TABLE {schema}.seen APPEND AS SELECT n, cqseq AS place FROM {schema}.s < NOW >")
    return f"{schema}.s", f"SELECT count(*) FROM {schema}.seen WHERE place = n + 1"


@pytest.mark.parametrize("clauses", ["", "TYPE ARCHIVED", "ON OVERLOAD SPOOL"])
def test_two_senders_in_order_are_merged_whatever_their_speeds(shared_server, sql, schema, stack, clauses):
    stream, in_order = create(sql, schema, clauses)
    fast, slow = Device(stack, shared_server, stream), Device(stack, shared_server, stream)
    assert slow.sync() == ok(0)
    fast.send(rows(range(0, 6000, 2)))
    assert fast.end() == ok(3000)
    for first in range(1, 6000, 600):
        slow.sync(rows(range(first, first + 600, 2)))
    assert slow.end() == ok(3000)
    assert value(sql, in_order) == 6000


@pytest.mark.parametrize("clauses", ["", "ON OVERLOAD SPOOL"])
def test_a_silent_sender_times_out_with_no_further_input(shared_server, sql, schema, stack, clauses):
    stream, in_order = create(sql, schema, f"{clauses} WITH (sender_timeout = '0.3 seconds')")
    Device(stack, shared_server, stream).sync(rows([0]))
    shared_server.send("".join([f"{stream}\n", *rows([1, 2])]))
    wait_until(lambda: value(sql, in_order) == 3)


def test_a_sender_whose_time_does_not_rise_times_out(shared_server, sql, schema, stack):
    stream, _ = create(sql, schema, "TYPE ARCHIVED WITH (sender_timeout = '0.3 seconds')")
    (stuck := Device(stack, shared_server, stream)).sync(rows([0]))
    shared_server.send("".join([f"{stream}\n", *rows([1])]))
    wait_until(lambda: "behind=" in stuck.sync(rows([0])))


def test_waiting_for_names_the_sender_that_holds_the_clock(shared_server, sql, schema, stack):
    stream, in_order = create(sql, schema, PATIENT)
    waiting_for = f"SELECT waiting_for FROM tcq_queries WHERE name = '{schema}.seen'"
    (slow := Device(stack, shared_server, stream, "PRODUCER 'van 7'")).sync()
    name = f'producer "van 7" on the connection from 127.0.0.1 port {slow.socket.getsockname()[1]}'
    sql.execute(f"INSERT INTO {stream} VALUES (1, '2026-01-05 00:00:01')")
    assert value(sql, waiting_for) == f"the first row of {name}, which holds the clock of stream {stream}"
    slow.sync(rows([0]))
    assert value(sql, waiting_for).endswith(f"with 1 row waiting for {name}, which holds it")
    sql.execute(f"ALTER STREAM {stream} SET (sender_timeout = '0')")
    assert value(sql, in_order) == 2


@pytest.mark.parametrize("fails", [False, True])
def test_a_copy_holds_the_clock_while_it_runs(shared_server, sql, schema, fails):
    stream, in_order = create(sql, schema, PATIENT)
    command = f"COPY {stream} FROM STDIN (FORMAT csv)"
    with shared_server.connect() as other, contextlib.suppress(ZeroDivisionError), other.cursor().copy(command) as copy:
        copy.write(rows([0])[0])
        other.pgconn.flush()
        wait_until(lambda: value(sql, in_order) == 1)
        sql.execute(f"INSERT INTO {stream} VALUES (1, '2026-01-05 00:00:01')")
        assert value(sql, in_order) == 1
        if fails:
            raise ZeroDivisionError
    assert value(sql, in_order) == 2


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_senders_can_come_back_after_a_restart(server, stack, how):
    with server.connect() as sql:
        stream, in_order = create(sql, "public", "TYPE ARCHIVED WITH (sender_timeout = '1 hour', lateness = '0')")
    Device(stack, server, stream).sync()
    assert Device(stack, server, stream).sync(rows([1, 3])) == ok(2)
    getattr(server, how)()
    server.start()
    assert server.send("".join([f"{stream}\n", *rows([0, 2])])) == [ok(2)]
    with server.connect() as sql:
        sql.execute(f"ADVANCE STREAM {stream} BY '1 second'")
        assert value(sql, in_order) == 4


def test_the_senders_of_an_ingress_that_has_died_hold_nothing(server, stack):
    with server.connect() as sql:
        stream, in_order = create(sql, "public", PATIENT)
        Device(stack, server, stream).sync(rows([0]))
        sql.execute(f"INSERT INTO {stream} VALUES (1, '2026-01-05 00:00:01')")
        assert value(sql, in_order) == 1
        server.children["ingress"].kill()
        wait_until(lambda: value(sql, in_order) == 2)


def test_the_rows_of_a_sender_that_is_far_ahead_wait_on_disk(server, stack):
    count, padding = 100_000, "x" * 1000
    with server.connect() as sql:
        sql.execute(f"CREATE STREAM s (n integer, ts timestamp CQTIME, note text DEFAULT '{padding}') {PATIENT}")
        sql.execute("CREATE MATERIALIZED VIEW totals AS SELECT count(*) AS n, sum(length(note)) AS size FROM s")
        (slow := Device(stack, server, "s (n, ts)")).sync(rows([0]))
        assert server.send("".join(["COPY s (n, ts) FROM STDIN\n", *rows(range(1, count))])) == [ok(count - 1)]
        assert sum(each.stat().st_size for each in (server.data / "scratch" / "state").iterdir()) > 60_000_000
        slow.end()
        assert sql.execute("SELECT * FROM totals").fetchone() == (count, count * 1000)


def test_one_device_that_is_two_hours_ahead_costs_no_other_a_row(shared_server, sql, schema, stack):
    stream, in_order = create(sql, schema)
    start = datetime.now(UTC).replace(tzinfo=None) - timedelta(seconds=100)
    good, wrong = Device(stack, shared_server, stream), Device(stack, shared_server, stream)
    for first in range(0, 100, 10):
        good.sync(rows(range(first, first + 10), start))
        wrong.sync(rows([7200 + first], start))
    assert (good.end(), wrong.end()) == (ok(100), ok(10))
    assert value(sql, in_order) == 100


def test_a_fleet_with_backlogs_has_the_totals_of_batch_sql(shared_server, sql, schema, stack):
    """Each of 200 devices reports once a minute, by its own clock. One in ten is away for an hour."""
    chance, stream = random.Random(0), f"{schema}.s"
    sql.execute(f"""
        CREATE STREAM {stream} (n integer, ts timestamp CQTIME) TYPE ARCHIVED;
        CREATE ACTIVE TABLE {schema}.minutes APPEND AS SELECT window_start() AS t, count(*) AS n, sum(n) AS total
        FROM {stream} < VISIBLE '1 minute' ADVANCE '1 minute' >""")
    starts = [START + timedelta(seconds=chance.uniform(-5, 5)) for _ in range(200)]
    devices = {number: Device(stack, shared_server, stream) for number in range(200)}
    sent, answers = dict.fromkeys(devices, 0), []
    for minute in range(20, 101, 20):
        for number in range(0, 200, 10):
            if minute == 40:
                answers.append(devices.pop(number).end())
            elif minute == 100:
                devices[number] = Device(stack, shared_server, stream)
        for number in chance.sample(list(devices), len(devices)):
            devices[number].send(rows(range(60 * sent[number], 60 * minute, 60), starts[number]))
            sent[number] = minute
        for device in devices.values() if minute % 40 == 0 else ():
            device.sync()
    answers += [device.end() for device in devices.values()]
    assert sum(int(each.split()[1].removeprefix("accepted=")) for each in answers) == 20_000
    assert any("behind=" in each for each in answers) and not any("missed=" in each for each in answers)
    sql.execute(f"ADVANCE STREAM {stream} BY '1 minute'")
    batch = f"SELECT date_trunc('minute', ts), count(*), sum(n) FROM {stream} GROUP BY 1 ORDER BY 1"
    stored = f"SELECT t, n, total FROM {schema}.minutes WHERE n > 0 ORDER BY t"
    assert sql.execute(stored).fetchall() == sql.execute(batch).fetchall()
