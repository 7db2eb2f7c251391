"""Tables that are fed: against a row-by-row model, and while sessions read and write them."""

import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness import PATIENCE, wait_until


class Sender:
    def __init__(self, server, first_line):
        self.socket = server.dial("ingress")
        self.answers = self.socket.makefile()
        self.socket.sendall(f"{first_line}\n".encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.answers.close()
        self.socket.close()

    def write(self, lines):
        self.socket.sendall("".join(f"{line}\n" for line in [*lines, "\\sync"]).encode())

    def read(self):
        lines = [self.answers.readline()]
        while lines[-1].startswith("ERROR line"):
            lines.append(self.answers.readline())
        return lines

    def send(self, lines):
        self.write(lines)
        return self.read()


def apply_one(rows, op, key, a, b, v):
    """Return False if the row is refused."""
    if op == "d":
        rows.pop(key, None)
        return True
    others = [row for other, row in rows.items() if other != key]
    if v < 0 or any((a is not None and a == row[0]) or (b is not None and b == row[1]) for row in others):
        return False
    rows[key] = a, b, v
    return True


@pytest.mark.parametrize("is_followed", [False, True])
def test_batches_do_what_their_rows_would_one_by_one(shared_server, sql, schema, is_followed):
    draw, model, read = random.Random(is_followed), {}, f"{schema}.t"
    sql.execute(f"CREATE TABLE {read} (k int PRIMARY KEY, a int UNIQUE, b numeric UNIQUE, v int CHECK (v >= 0))")
    if is_followed:
        sql.execute(f"CREATE MATERIALIZED VIEW {schema}.v AS SELECT * FROM {read}")
        read = f"{schema}.v"
    with Sender(shared_server, f"COPY {schema}.t FROM STDIN (OP 'op')") as sender:
        line = 0
        for _ in range(25):
            values = [None, *range(8)]
            batch = [
                (draw.choice("duuu"), draw.randrange(7), draw.choice(values), draw.choice(values), draw.randint(-1, 9))
                for _ in range(draw.choice([1, 3, 40]))
            ]
            refused = [number for number, row in enumerate(batch, line + 1) if not apply_one(model, *row)]
            *errors, _ = sender.send(",".join("" if each is None else str(each) for each in row) for row in batch)
            line += len(batch) + 1
            assert [int(re.search(r"\d+", each)[0]) for each in errors] == refused
            assert {key: tuple(rest) for key, *rest in sql.execute(f"SELECT * FROM {read}")} == model


@pytest.mark.parametrize("is_followed", [False, True])
def test_senders_and_a_session_that_write_the_same_rows_all_succeed(shared_server, sql, schema, is_followed):
    table, senders, rounds = f"{schema}.t", 8, 10
    sql.execute(f"CREATE TABLE {table} (k int PRIMARY KEY, v int)")
    view = f"CREATE {'MATERIALIZED' * is_followed} VIEW {schema}.v AS SELECT count(*), sum(v) FROM {table}"
    sql.execute(view)

    def send(own):
        with Sender(shared_server, table) as sender:
            for n in range(rounds):
                [answer] = sender.send([f"0,{n}", f"{1 + own * rounds + n},1"])
                assert answer.startswith(f"OK accepted={2 * n + 2} rejected=0 ")

    with ThreadPoolExecutor(senders) as pool:
        sending = [pool.submit(send, own) for own in range(senders)]
        while not all(each.done() for each in sending):
            sql.execute(f"INSERT INTO {table} VALUES (0, 0) ON CONFLICT (k) DO UPDATE SET v = -1")
        for each in sending:
            each.result()
    sql.execute(f"DELETE FROM {table} WHERE k = 0")
    assert sql.execute(f"SELECT * FROM {schema}.v").fetchall() == [(senders * rounds, senders * rounds)]


def test_a_feed_waits_for_the_transaction_that_holds_its_row_and_others_go_on(shared_server, sql, schema):
    table = f"{schema}.t"
    sql.execute(f"CREATE TABLE {table} (k int PRIMARY KEY, v int); INSERT INTO {table} VALUES (1, 0), (2, 0)")
    with shared_server.connect(autocommit=False) as holder, Sender(shared_server, table) as held:
        holder.execute(f"UPDATE {table} SET v = 5 WHERE k = 1")
        held.write(["1,6", "3,6"])
        for n in range(5):
            assert shared_server.send(f"{table}\n2,{n}\n")[0].startswith("OK accepted=1 ")
        assert sql.execute(f"SELECT * FROM {table} ORDER BY k").fetchall() == [(1, 0), (2, 4)]
        holder.commit()
        assert held.read()[0].startswith("OK accepted=2 ")
        assert sql.execute(f"SELECT * FROM {table} ORDER BY k").fetchall() == [(1, 6), (2, 4), (3, 6)]
        # An update of a row that the feed has replaced since the transaction began is not lost in silence.
        holder.execute(f"INSERT INTO {table} VALUES (9, 0)")
        held.send(["1,7"])
        with pytest.raises(psycopg.errors.SerializationFailure):
            holder.execute(f"UPDATE {table} SET v = v + 1 WHERE k = 1")


def test_a_delete_that_chose_a_row_as_it_was_does_not_take_the_fed_one(shared_server, sql, schema):
    table = f"{schema}.t"
    sql.execute(f"CREATE TABLE {table} (k int PRIMARY KEY, v int); CREATE TABLE {schema}.other (n int)")
    sql.execute(f"INSERT INTO {table} VALUES (1, 0), (2, 0)")
    with shared_server.connect(autocommit=False) as deleter, Sender(shared_server, table) as sender:
        deleter.execute(f"INSERT INTO {schema}.other VALUES (1)")
        sender.send(["1,5"])
        with pytest.raises(psycopg.errors.SerializationFailure):
            deleter.execute(f"DELETE FROM {table} WHERE v = 0")
        deleter.rollback()
        deleter.execute(f"DELETE FROM {table} WHERE v = 0")
        sender.write(["2,5"])
        shared_server.send(f"{table}\n3,5\n")
        deleter.commit()
        assert sender.read()[0].startswith("OK accepted=2 ")
    assert sql.execute(f"SELECT * FROM {table} ORDER BY k").fetchall() == [(1, 5), (2, 5), (3, 5)]


def test_lookups_by_key_see_what_was_fed(shared_server, sql, schema):
    """A table that is looked up often is copied into the server."""
    table = f"{schema}.t"
    sql.execute(f"CREATE TABLE {table} (k int PRIMARY KEY, v int); INSERT INTO {table} VALUES (1, 0)")
    for value in range(3):
        for _ in range(40):
            assert sql.execute(f"SELECT v FROM {table} WHERE k = %s", [1], prepare=True).fetchall() == [(value,)]
        shared_server.send(f"{table}\n1,{value + 1}\n")


def test_a_feed_goes_on_after_truncate_and_ends_at_drop(shared_server, sql, schema):
    table = f"{schema}.t"
    sql.execute(f"CREATE TABLE {table} (k int PRIMARY KEY)")
    with Sender(shared_server, f"COPY {table} FROM STDIN (PRODUCER 'p')") as sender:
        sender.send([1])
        sql.execute(f"TRUNCATE {table}")
        sender.send([2, 2])
        assert sql.execute(f"SELECT * FROM {table}").fetchall() == [(2,)]
        sql.execute(f"DROP TABLE {table}; CREATE TABLE {table} (k int PRIMARY KEY)")
        assert sender.send([3]) == [f'ERROR table "{table}" was dropped\n']
    assert sql.execute(f"SELECT * FROM {table}").fetchall() == []


def test_a_feed_that_replaces_rows_ends_when_its_role_may_no_longer(shared_server, sql, schema):
    table = f"{schema}.t"
    sql.execute(f"CREATE TABLE {table} (k int PRIMARY KEY); CREATE USER {schema} SUPERUSER")
    sql.execute(f"GRANT INSERT ON {table} TO {schema}")
    with Sender(shared_server, f"COPY {table} FROM STDIN (USER '{schema}')") as sender:
        assert sender.send([1, 1])[0].startswith("OK accepted=2 ")
        sql.execute(f"ALTER USER {schema} NOSUPERUSER")
        assert sender.send([1])[0].startswith("ERROR permission denied")
    sql.execute(f"DROP USER {schema}")


@pytest.mark.slow
def test_send_appends_each_row_once_through_a_crash(server, tmp_path):
    count = 30_000
    with server.connect() as sql:
        sql.execute("CREATE TABLE t (n int, id serial PRIMARY KEY)")
        sql.execute("CREATE MATERIALIZED VIEW v AS SELECT count(*), sum(n) FROM t")
        ports = ["--port", str(server.ports["sql"]), "--ingress-port", str(server.ports["ingress"])]
        command = [sys.executable, "-m", "tailrace", "send", "t", "--op", "op", *ports]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as send:
            lines = [f'{{"op": "i", "n": {n}}}\n' for n in range(count)]
            # It tries again only if it has had an answer, which it has once the second part is in.
            for end in (500, 1000):
                send.stdin.write("".join(lines[end - 500 : end]))
                send.stdin.flush()
                wait_until(lambda end=end: sql.execute("SELECT count(*) FROM t").fetchone() == (end,))
            send.stdin.write("".join(lines[1000:20_000]))
            server.children["runtime"].kill()
            send.communicate("".join(lines[20_000:]), PATIENCE)
        assert send.returncode == 0
        for query in ("SELECT * FROM v", "SELECT count(*), sum(n) FROM t"):
            assert sql.execute(query).fetchall() == [(count, sum(range(count)))]
