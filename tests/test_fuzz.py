"""Damaged messages and statements give errors only: no crash, no hang and no internal error.

FUZZ_SEED and FUZZ_ROUNDS choose another or a longer run.
"""

import contextlib
import os
import random
import re
import socket
import struct

import psycopg

from tests.test_pgwire import STARTUP, message
from tests.test_postgres_answers import statements
from tests.test_scripts import SCRIPTS, read_steps

SEED, ROUNDS = int(os.environ.get("FUZZ_SEED", "1")), int(os.environ.get("FUZZ_ROUNDS", "1500"))
SET_UP = """
    CREATE STREAM s (k text, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
    CREATE STREAM u (k text, v integer, ts timestamp CQTIME);
    CREATE TABLE t (k text, v integer)"""
OIDS = [0, 16, 17, 20, 23, 25, 114, 650, 701, 869, 1007, 1009, 1082, 1083, 1114, 1186, 1231, 1700, 2950, 3802, 9999]
QUERIES = [
    *(b"SELECT $1", b"SELECT v FROM t WHERE v = $1", b"INSERT INTO t VALUES ($1, 1)", b"", b"BEGIN", b"SAVEPOINT a"),
    *(b"COPY t FROM STDIN", b"COPY t FROM STDIN (FORMAT binary)", b"COPY u FROM STDIN (FORMAT csv)", b"ROLLBACK TO a"),
    *(b"DECLARE a CURSOR FOR SELECT 1", b"FETCH a", b"CLOSE ALL", b"COPY t TO STDOUT", b"LISTEN u", b"COMMIT"),
]


def some_value(rng):
    words = [rng.choice([0, 1, 1, 2, 4, 23, -1, 2**31 - 1, -(2**31)]) for _ in range(rng.choice([1, 2, 4, 5, 7]))]
    return rng.choice([b"1", struct.pack(f"!{len(words)}i", *words), rng.randbytes(rng.choice([0, 1, 4, 8, 16]))])


def some_exchange(rng):
    name, query, value = rng.choice([b"\0", b"a\0"]), rng.choice(QUERIES) + b"\0", some_value(rng)
    sized = struct.pack("!i", len(value)) + value
    bound = struct.pack("!hhh", 1, rng.randrange(2), 1) + sized + struct.pack("!hh", 1, rng.randrange(2))
    copied = rng.choice([b"a\t1\n", b"PGCOPY\n\xff\r\n\0" + bytes(8) + b"\0\2" + sized * 2, value])
    extended = [
        (b"P", name + query + struct.pack("!hi", 1, rng.choice(OIDS))),
        (b"B", name + name + bound),
        (b"D", rng.choice([b"S", b"P"]) + name),
        (b"E", name + struct.pack("!i", rng.choice([0, 1, -1]))),
    ]
    others = [(b"d", copied), rng.choice([(b"c", b""), (b"f", b"no\0"), (b"C", b"P" + name), (b"H", b"")]), (b"S", b"")]
    return b"".join(message(*each) for each in rng.choice([extended, [(b"Q", query)]]) + others if rng.random() < 0.9)


def damaged(rng, data):
    at = rng.randrange(len(data))
    return data[:at] + rng.randbytes(rng.randrange(3)) + data[at + rng.randrange(3) :]


def check_health(server):
    with server.connect() as sql:
        assert sql.execute("SELECT 1").fetchall() == [(1,)]
    server.stop()
    assert not re.search("Traceback|started again", log := server.log.read_text()), log[-20_000:]


def test_the_protocol(server):
    rng = random.Random(SEED)
    with server.connect() as sql:
        sql.execute(SET_UP)
    for _ in range(ROUNDS // 3):
        data = STARTUP + b"".join(some_exchange(rng) for _ in range(5))
        with server.dial("sql") as link, link.makefile("rb") as answer, contextlib.suppress(ConnectionError):
            link.sendall(damaged(rng, data) if rng.random() < 0.5 else data)
            link.shutdown(socket.SHUT_WR)
            assert not re.findall(b"CXX000\0M([^\0]*)", answer.read()), data
    check_health(server)


def test_the_syntax(server):
    rng, faults = random.Random(SEED), []
    written = [step.text for path in SCRIPTS for step in read_steps(path) if not step.text.startswith(("\\", "FETCH"))]
    # A damaged query can be valid and cost its whole window for each row, so the feeds stay small.
    written = [text for text in written if not re.match("(?s)INSERT.*generate_series", text)]
    samples = [re.findall(r"'[^']*'|\w+|::|[<>=!]+|[^\s;]", text) for text in (*written, *statements("expressions"))]
    words = [word for sample in samples for word in sample]
    with server.connect() as sql:
        sql.execute(SET_UP)
        for _ in range(ROUNDS):
            sample = [*rng.choice(samples)]
            for _ in range(rng.randint(1, 2)):
                at = rng.randrange(len(sample) + 1)
                sample[at : at + rng.randrange(3)] = rng.choices(
                    rng.choice([words, sample or words]), k=rng.randrange(3)
                )
            # As a cursor, a continuous query returns at once.
            text = re.sub(r"(?i)^(?=SELECT|WITH|\(|TABLE|RSTREAM|ISTREAM)", "DECLARE z CURSOR FOR ", " ".join(sample))
            if re.match("(?i)COPY|BEGIN|DROP|SET", text):
                text = f"SELECT 1 / 0; {text}"
            try:
                sql.execute(f"SET statement_timeout = '2 s'; CLOSE ALL; {text}")
            except psycopg.Error as error:
                faults += [f"{text}: {error}"] * (error.sqlstate in (None, "XX000"))
    assert not faults, "\n".join(faults)
    check_health(server)
