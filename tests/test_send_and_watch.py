"""`tailrace send` and `tailrace watch`, as a newcomer runs them."""

import gzip
import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack
from decimal import Decimal

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tailrace.cli import rewriting
from tailrace.cli.inputs import Input
from tailrace.cli.studying import study
from tests.harness import PASSWORD, PATIENCE, text_rows, wait_until

TRADES = "Trade Time,Symbol,Price,Zip\n" + "".join(
    f"2026-01-05 09:{minute:02}:00,ACME,{minute}.5,0{minute:04}\n" for minute in (0, 2, 1, *range(3, 21))
)


def command(server, *words):
    ports = ["--port", str(server.ports["sql"]), "--ingress-port", str(server.ports["ingress"])]
    return [sys.executable, "-m", "tailrace", *map(str, words), *ports]


def run(server, *words, text=None, **environment):
    options = {"input": text, "capture_output": True, "text": True, "env": os.environ | environment}
    return subprocess.run(command(server, *words), timeout=PATIENCE, **options)


def test_from_a_file_to_a_windowed_answer_in_two_commands(shared_server, schema, tmp_path):
    (path := tmp_path / "trades.csv").write_text(TRADES)
    sent = run(shared_server, "send", f"{schema}.trades", path, "--create")
    assert (sent.returncode, sent.stdout) == (0, "accepted=21 rejected=0 late=0 duplicate=0 shed=0\n"), sent.stderr
    columns = "trade_time timestamp CQTIME SLACK '1 minute', symbol text, price double precision, zip text"
    assert columns in " ".join(sent.stderr.split())
    query = shlex.split(sent.stderr.partition("Next:")[2])[2]
    watched = run(shared_server, "watch", f"{query} LIMIT 10")
    assert watched.stdout.split("\n")[:2] == ["window_end,count", "2026-01-05 09:02:00,2"]
    as_json = run(shared_server, "watch", f"{query} LIMIT 10", "--format", "json").stdout.splitlines()
    assert json.loads(as_json[-1]) == {"window_end": "2026-01-05T09:20:00", "count": 2}


def test_rows_that_create_finds_malformed_reach_tcq_rejected(shared_server, sql, schema):
    text = 'ts,v\n2026-01-05,1\n2026-01-06,"a, 100%",é\n2026-01-07,3\n'
    sent = run(shared_server, "send", f"{schema}.s", "--create", text=text)
    assert (sent.returncode, sent.stdout) == (3, "accepted=2 rejected=1 late=0 duplicate=0 shed=0\n"), sent.stderr
    assert sent.stderr.count("line 3: extra data") == 1
    assert text_rows(sql.execute("SELECT detail, raw FROM tcq_rejected WHERE raw LIKE '2026-01-06,_a, 100%'")) == [
        ("extra data after last expected column", '2026-01-06,"a, 100%",é')
    ]


@pytest.mark.parametrize("kind", ["gzip", "parquet", "json", "utf-16"])
def test_each_kind_of_file_gives_the_same_rows(shared_server, sql, schema, tmp_path, kind):
    path, table = tmp_path / "trades", pa.csv.read_csv(pa.py_buffer(TRADES.encode()))
    table = table.rename_columns(["trade_time", "symbol", "price", "zip"])
    if kind == "parquet":
        pq.write_table(table, path)
    else:
        lines = "\n".join(json.dumps(row, default=str) for row in table.to_pylist())
        path.write_bytes(
            {
                "gzip": gzip.compress(TRADES[:99].encode()) + gzip.compress(TRADES[99:].encode()),
                "json": lines.encode(),
            }.get(kind, TRADES.encode("utf-16"))
        )
    assert (sent := run(shared_server, "send", f"{schema}.s", path, "--create")).returncode == 0, sent.stderr
    assert text_rows(sql.execute(f"SELECT count(*), sum(price), max(trade_time) FROM {schema}.s")) == [
        ("21", "220.5", "2026-01-05 09:20:00")
    ]


@pytest.mark.parametrize(
    ("relation", "duplicates"),
    [
        ("STREAM {} (n integer, ts timestamp CQTIME) TYPE ARCHIVED", 3),
        ("STREAM {} (n integer, ts timestamp, received timestamptz CQTIME SYSTEM) TYPE ARCHIVED", 0),
        ("TABLE {} (n integer, ts timestamp)", 0),
    ],
)
def test_a_file_with_its_own_times_counts_once(shared_server, sql, schema, tmp_path, relation, duplicates):
    sql.execute(f"CREATE {relation.format(name := f'{schema}.s')}")
    (path := tmp_path / "rows.csv").write_text("n,ts\n1,2026-01-05\n2,2026-01-04\n3,2026-01-06\n")
    assert run(shared_server, "send", name, path).stdout.startswith("accepted=3 ")
    assert f" duplicate={duplicates} " in run(shared_server, "send", name, path).stdout
    assert sql.execute(f"SELECT count(*) FROM {name}").fetchone() == (6 - duplicates,)


def test_a_file_counts_again_with_other_flags_or_a_producer(shared_server, sql, schema, tmp_path):
    sql.execute(f"CREATE STREAM {schema}.s (n integer, ts timestamp CQTIME) TYPE ARCHIVED")
    (path := tmp_path / "rows.csv").write_text("1,1767600000000\n")
    flags = ["--time-format", "epoch_ms"]
    totals = [
        run(shared_server, "send", f"{schema}.s", path, *each).stdout
        for each in (["--time-format", "%Y-%m"], flags, [*flags, "--producer", "p"])
    ]
    assert [each.split()[0] for each in totals] == ["accepted=0", "accepted=1", "accepted=1"]


def test_refused_rows_are_shown_with_their_lines_and_fail_the_command(shared_server, sql, schema):
    sql.execute(f"CREATE STREAM {schema}.s (note text, price real, ts timestamp CQTIME) WITH (lateness = '0')")
    good = "a,1,2026-01-05 09:00:05\n"
    text = f'{good * 30}"two\nlines",1,2026-01-05 09:00:05\n\\sync\n'
    text += f'b,"1,5",2026-01-05\n{good}c,1,2026-01-05\n"open,1\n{good}'
    sent = run(shared_server, "send", f"{schema}.s", text=text.rstrip())
    assert (sent.returncode, sent.stdout) == (3, "accepted=33 rejected=2 late=1 duplicate=0 shed=0\n")
    assert re.findall(r"line (\d+): (\w+)", sent.stderr) == [("34", "invalid"), ("36", "late"), ("37", "unterminated")]
    assert "give --decimal ','" in sent.stderr


@pytest.mark.parametrize(
    ("words", "text", "message"),
    [
        (["send", "missing"], "1\n", 'stream "missing" does not exist'),
        (["send", "s", "no such file"], None, "No such file"),
        (["send", "s", "--create"], "day,n\n03/04/2026,1\n", "give --datestyle"),
        (["send", "s", "--create"], "n;day\n1,500;2026-03-04\n", "give --decimal"),
        (["watch", "SELECT nothing"], None, 'column "nothing" does not exist'),
    ],
)
def test_a_mistake_is_one_line(shared_server, words, text, message):
    finished = run(shared_server, *words, text=text)
    assert (finished.returncode, message in finished.stderr, finished.stderr.count("\n")) == (1, True, 1), (
        finished.stderr
    )


def test_a_pipe_is_resumed_after_a_crash_and_a_stop_with_each_row_once(server):
    def rows(numbers):
        """A later header changes the columns, well before the first mishap."""
        lines = (f"2026-01-05 09:00:00;{n}\n" if n < 50 else f"{n};0;2026-01-05 09:00:00\n" for n in numbers)
        return "".join(lines).replace(";49\n", ";49\nn;other;ts\n").encode()

    def count():
        with server.connect() as sql:
            return sql.execute("SELECT count(*), count(DISTINCT n) FROM s").fetchone()

    with server.connect() as sql:
        sql.execute("CREATE STREAM s (n integer, ts timestamp CQTIME) TYPE ARCHIVED")
    server.flags = command(server)[-4:]
    with (
        subprocess.Popen(command(server, "send", "s"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sender,
        ExitStack() as stack,
    ):
        stack.callback(sender.kill)
        sender.stdin.write(b"ts;n\n")
        for start, mishap in ((0, server.kill), (200_000, server.stop)):
            sender.stdin.write(rows(range(start, start + 100)))
            sender.stdin.flush()
            wait_until(lambda start=start: count()[0] >= start + 100)
            sender.stdin.write(rows(range(start + 100, start + 200_000)))
            mishap()
            server.start()
        totals = dict(re.findall(r"(\w+)=(\d+)", sender.communicate(timeout=PATIENCE)[0].decode()))
    assert (sender.returncode, int(totals["accepted"]) + int(totals["duplicate"])) == (0, 400_000)
    assert count() == (400_000, 400_000)


def test_send_and_watch_over_tls_with_a_password(secure_server):
    login = {"TAILRACE_PASSWORD": PASSWORD, "TAILRACE_TLS_CA": str(secure_server.authority)}
    sent = run(secure_server, "send", "over_tls", "--create", text=TRADES + '"open\n', **login)
    assert sent.stdout.startswith("accepted=21 rejected=1 "), sent.stderr
    assert run(secure_server, "watch", "SELECT count(*) FROM over_tls", **login).stdout == "count\n21\n"


def test_a_replay_is_paced_by_the_times_of_its_rows(monkeypatch, tmp_path):
    class Clock:
        now = 0.0
        time_ns = staticmethod(lambda: 2 * 10**18)
        monotonic = classmethod(lambda cls: cls.now)
        sleep = classmethod(lambda cls, seconds: setattr(cls, "now", cls.now + seconds))

    monkeypatch.setattr(rewriting, "time", Clock)
    data = "n,ts\n" + "".join(f"{n},2026-01-05 09:00:{n:02}\n" for n in range(60))
    (path := tmp_path / "rows").write_text(data)
    with (source := Input(path)).file:
        pieces = rewriting.rewritten(*study(source, "csv", {}, None), print, speed=10)
        sent = [(Clock.now, each.data) for each in pieces]
    assert b"".join(part for _, part in sent) == data.encode()
    assert [at for at, _ in sent[1:]] == pytest.approx([n / 10 for n in range(60)])


def test_on_a_terminal_watch_shows_a_table_with_data_as_text(shared_server, sql, schema):
    sql.execute(f"CREATE STREAM {schema}.s (note text, ts timestamp CQTIME) TYPE ARCHIVED")
    terminal, its_end = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with (
        subprocess.Popen(command(shared_server, "watch", f"{schema}.s"), stdout=its_end, env=environment) as watcher,
        ExitStack() as stack,
    ):
        stack.callback(watcher.kill)
        while b"waiting for rows" not in shown:
            shown += os.read(terminal, 65536)
        sql.execute(f"INSERT INTO {schema}.s VALUES (%s, '2026-01-05 09:00:00')", ["[bold]\x1b]0;x"])
        while b"09:00:00" not in shown:
            shown += os.read(terminal, 65536)
        watcher.send_signal(signal.SIGINT)
        assert watcher.wait(PATIENCE) == 0
    os.close(its_end)
    os.close(terminal)
    assert b"[bold]" in shown and b"\x1b]0;x" not in shown


def test_on_a_terminal_watch_shows_a_table_as_it_changes(shared_server, sql, schema):
    sql.execute(f"CREATE TABLE {schema}.t AS SELECT 10 AS n, 'ten' AS note UNION ALL SELECT 9, 'before'")
    terminal, its_end = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with (
        subprocess.Popen(command(shared_server, "watch", f"{schema}.t"), stdout=its_end, env=environment) as watcher,
        ExitStack() as stack,
    ):
        stack.callback(watcher.kill)
        while b"before" not in shown:
            shown += os.read(terminal, 65536)
        sql.execute(f"UPDATE {schema}.t SET note = 'after' WHERE n = 9")
        while b"ten" not in shown.partition(b"after")[2]:
            shown += os.read(terminal, 65536)
    os.close(its_end)
    os.close(terminal)
    assert re.findall(rb"before|after|ten|cqdiff", shown.rpartition(b"note")[2]) == [b"after", b"ten"]


def test_the_stream_keeps_how_its_files_are_read(shared_server, sql, schema):
    first = "Sales\nDate;Time;Sum\n28/02/2025;10:00;1.200,5\n27/02/2025;10:00;2\nTotal;;1.202,5\n"
    later = "Date;Time;Sum\n02/03/2025;10:00;1.000\n01/03/2025;10:00;3;4\n01/03/2025;10:00;x\n"
    made = run(shared_server, "send", name := f"{schema}.s", "--create", text=first)
    assert (made.returncode, "Line 5 is a total" in made.stderr) == (0, True), made.stderr
    added = run(shared_server, "send", name, text=later)
    assert (added.stdout.split()[:2], re.findall(r"line (\d):", added.stderr)) == (
        ["accepted=1", "rejected=2"],
        ["3", "4"],
    )
    assert "duplicate=2" in run(shared_server, "send", name, "--datestyle", "DMY", text=first).stdout
    totals = sql.execute(f"SELECT count(cqseq), sum(sum), max(event_time) FROM {name}")
    assert text_rows(totals) == [("3", "2202.5", "2025-03-02 10:00:00")]


def test_parquet_keeps_its_types_and_is_never_read_by_position(shared_server, sql, schema, tmp_path):
    times = pa.array([1767605400], pa.timestamp("s", "America/New_York"))
    pq.write_table(
        pa.table({"ts": times, "code": ["1e3"], "n": [Decimal("1234567890123456.78")]}), path := tmp_path / "p"
    )
    assert run(shared_server, "send", f"{schema}.s", path, "--create").returncode == 0
    assert text_rows(sql.execute(f"TABLE {schema}.s")) == [("2026-01-05 09:30:00+00", "1e3", "1234567890123456.78")]
    sql.execute(f"CREATE STREAM {schema}.other (ts timestamp CQTIME, code text, m numeric)")
    assert 'the header has "n", which is no column' in run(shared_server, "send", f"{schema}.other", path).stderr
