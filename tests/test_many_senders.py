"""Senders whose small messages are gathered get what each would have got alone."""

import contextlib
import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.formats.text.decoder import Decoder
from tailrace.formats.text.together import read_together
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.feeds import JSON_LINES
from tests.harness import Server

NOW, BEHIND, LATE, FUTURE = "2026-01-05 10:00:00", "2026-01-05 09:30:00", "2026-01-05 08:00:00", "2999-01-01 00:00:00"
SENDERS, STEPS = 6, 20


def script(number, rng):
    """Return a sender's options and its messages. No row moves the clock, so the senders' order decides nothing."""
    is_json, names = number % 3 == 0, ["who", "n", "detail", "ts"]

    def row(n, ts=NOW, detail='{"b":1,"a":[2]}'):
        values = {"who": number, "n": n, "detail": detail, "ts": ts}
        if is_json:
            return json.dumps(values | {"detail": 0}).replace('"detail": 0', f'"detail": {detail}') + "\n"
        return ",".join('"{}"'.format(str(values[name]).replace('"', '""')) for name in names) + "\n"

    def message(step):
        if not is_json and rng.random() < 0.05:
            rng.shuffle(names)
            return ",".join(names) + "\n"
        odd = [row(step, LATE), row(step, FUTURE), row("x"), row(0), row(step, detail="{"), row(step, detail="[\n1]")]
        odd += ["\n", "\\sync\n", f"\\advance {LATE}\n", "\\advance soon\n", row(step, LATE) * 600, "bad\n" * 1100]
        odd += [row(step, BEHIND), row(step, BEHIND) + row(step, LATE) + row(step)]
        return rng.choice(odd) if rng.random() < 0.4 else row(step) * rng.randint(1, 3)

    options = f"FORMAT {'json' if is_json else 'csv'}" + f", PRODUCER 'p{number}'" * (number % 2)
    return options, [row(1), *map(message, range(2, STEPS + 1))]


def send_in_turns(server, stream, scripts):
    with contextlib.ExitStack() as stack:
        feeds = [stack.enter_context(server.dial("ingress")) for _ in scripts]
        answers = [stack.enter_context(feed.makefile()) for feed in feeds]
        for feed, answer, (options, _) in zip(feeds, answers, scripts, strict=True):
            feed.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            feed.sendall(f"COPY {stream} FROM STDIN ({options})\n\\sync\n".encode())
            assert answer.readline().startswith("OK ")
        for step in range(STEPS):
            for feed, (_, messages) in zip(feeds, scripts, strict=True):
                feed.sendall(messages[step].encode())
            # This lets the port read the step's messages before the next come.
            server.send("")
        for feed in feeds:
            feed.shutdown(socket.SHUT_WR)
        return [answer.read().splitlines() for answer in answers]


@pytest.mark.parametrize(
    "policy", ["BLOCK", "SPOOL", "DROP WITH (max_lag = '1 h')", "SUMMARIZE WITH (max_lag = '1 h')"]
)
def test_each_sender_gets_its_own_totals_refusals_numbers_and_order(shared_server, sql, schema, policy):
    rng = random.Random(policy)
    scripts = [script(number, rng) for number in range(SENDERS)]
    for name in ("alone", "together"):
        sql.execute(f"""
            CREATE STREAM {schema}.{name} (
                who integer, n integer, detail jsonb, ts timestamp CQTIME, share integer GENERATED ALWAYS AS (60 / n)
            ) {"TYPE ARCHIVED" * ("SUMMARIZE" not in policy)} ON OVERLOAD {policy};
            ALTER STREAM {schema}.{name} SET (lateness = '1 h');
            ADVANCE STREAM {schema}.{name} TO '{NOW}';
            CREATE ACTIVE TABLE {schema}.{name}_counts APPEND AS
            SELECT who, window_end(), count(*) AS n
            FROM {schema}.{name} < VISIBLE '1 h' ADVANCE '1 h' > GROUP BY who""")
    # The second time, the producers' rows are duplicates.
    for _ in range(2):
        whole = (f"COPY {schema}.alone FROM STDIN ({options})\n\\sync\n{''.join(all)}" for options, all in scripts)
        expected = [shared_server.send(each)[1:] for each in whole]
        assert send_in_turns(shared_server, f"{schema}.together", scripts) == expected
    sql.execute(f"ADVANCE STREAM {schema}.alone BY '2 h'; ADVANCE STREAM {schema}.together BY '2 h'")
    selects = ["SELECT * FROM {}_counts ORDER BY who, window_end"]
    selects += ["SELECT who, n, detail, share FROM {} ORDER BY who, cqseq"] * ("SUMMARIZE" not in policy)
    for select in selects:
        alone, together = (sql.execute(select.format(f"{schema}.{name}")).fetchall() for name in ("alone", "together"))
        assert alone == together != []


def test_a_lost_right_ends_one_sender_alone(shared_server, sql, schema):
    sql.execute(f"CREATE STREAM {schema}.s (n integer, ts timestamp CQTIME) TYPE ARCHIVED")
    sql.execute(f"CREATE USER device; GRANT INSERT ON {schema}.s TO device")
    with contextlib.ExitStack() as stack:
        feeds = [stack.enter_context(shared_server.dial("ingress")) for _ in range(SENDERS)]
        answers = [stack.enter_context(feed.makefile()) for feed in feeds]
        for number, feed in enumerate(feeds):
            feed.sendall(f"COPY {schema}.s FROM STDIN (USER {'test' if number else 'device'})\n\\sync\n".encode())
        assert all(answer.readline().startswith("OK ") for answer in answers)
        sql.execute(f"REVOKE INSERT ON {schema}.s FROM device; DROP USER device")
        for number, feed in enumerate(feeds):
            feed.sendall(f"{number},{NOW}\n\\sync\n".encode())
        first, *others = (answer.readline() for answer in answers)
    assert first == "ERROR the role was dropped\n"
    assert set(others) == {"OK accepted=1 rejected=0 late=0 duplicate=0 shed=0\n"}
    assert sql.execute(f"SELECT min(n), count(*) FROM {schema}.s").fetchone() == (1, SENDERS - 1)


def test_records_that_make_the_reader_fail_cost_no_others():
    columns = (Column("n", types.INTEGER, default="error('no default')"), Column("m", types.INTEGER))
    lines = [b'{"n": 1}\n', b'{"m": 2}\n', b'{"n": 3}\n']
    unread = [each for line in lines for each in Decoder(columns, JSON_LINES, on_port=True).feed_lazily(line)]
    first, second, third = read_together(unread)
    assert (first.rows["n"].to_pylist(), third.rows["n"].to_pylist()) == ([1], [3])
    assert "no default" in second.message


def test_senders_that_are_read_on_several_cores_keep_their_order_and_their_lines(tmp_path, monkeypatch):
    """Arrow takes this variable for the number of cores."""
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    monkeypatch.setattr(Server, "templates", ())
    count, pad = 60_000, "x" * 100

    def send(name):
        lines = [f"{name},{n},{pad}\n" for n in range(count)]
        lines[count // 2 : count // 2] = ["bad\n", "n,sender,pad\n", f"-1,{name},\n", "sender,n,pad\n"]
        return server.send("s\n" + "".join(lines))

    with Server(tmp_path) as server, server.connect() as sql, ThreadPoolExecutor(3) as pool:
        sql.execute("CREATE STREAM s (sender text, n integer, pad text, ts timestamp CQTIME SYSTEM) TYPE ARCHIVED")
        for error, totals in pool.map(send, "abc"):
            assert error.startswith(f"ERROR line {count // 2 + 1}:")
            assert totals.startswith(f"OK accepted={count + 1} rejected=1 ")
        steps = "SELECT n - lag(n) OVER (PARTITION BY sender ORDER BY cqseq) AS step FROM s WHERE n >= 0"
        assert sql.execute(f"SELECT count(*) FROM ({steps}) AS s WHERE step = 1").fetchone() == (3 * (count - 1),)
