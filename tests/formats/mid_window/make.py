"""Write the archive with a release's code: python -m tests.formats.mid_window.make CHECKOUT ARCHIVE

It needs PostgreSQL and Mosquitto. An archive that was released never changes.
"""

import contextlib
import json
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import duckdb

from tests.formats.mid_window import inputs
from tests.formats.mid_window.inputs import CUT_SECOND, SECONDS, at, copy, counting
from tests.formats.mid_window.relays import FarEnds
from tests.formats.mid_window.resume import (
    FOLLOWING,
    LONG_PARQUET_ROWS,
    MOVED,
    WAITING,
    ask,
    resume,
    send_outgoing,
    wait_for_rows,
    wait_for_sinks,
)
from tests.harness import Server, wait_until

HERE = Path(__file__).parent
SCHEMAS = ("archived", "unarchived")
ENDINGS = {"stopped": Server.stop, "killed": Server.kill}
SHEDDING = ("unarchived.summarized", "unarchived.dropping")
SPOOLING = ("archived.spooled", "unarchived.spooled")

# Each stream's rows, and how many of them are sent before the server ends.
FEEDS = {
    **{f"{schema}.trades": (inputs.trades(), 2 * CUT_SECOND) for schema in SCHEMAS},
    **{f"{schema}.quotes": (inputs.quotes(), 2 * CUT_SECOND + 16) for schema in SCHEMAS},
    **dict.fromkeys((*SPOOLING, *SHEDDING), (counting(25 * SECONDS), 25 * CUT_SECOND)),
    "unarchived.dense": (counting(4000), 3000),
    "hourly": (counting(360, seconds=3600), 200),
}
GAPPED = [f"{n},{at(-1 if n % 10 == 5 else 0)}\n" for n in range(40)]
# A sender repeats a few rows, but not so many as would make up for lost ones.
REPEATED = 3

# Rows past a retention stay for as long as recovery needs them. So these ask for those within it, and whether the
# rest have gone by the time that they are twice as old.
RETAINED = {
    "archived.quotes": ("cqseq, *", "ts", at(SECONDS + 10), "30 s"),
    "hourly": ("cqseq, *", "ts", at(3600), "6 minutes"),
    **{f"{schema}.short_lived": ("*", "window_end", at(SECONDS + 10), "30 s") for schema in SCHEMAS},
}


def script(name):
    return (HERE / name).read_text()


def questions():
    def tables(name):
        return re.findall(r"CREATE (?:ACTIVE TABLE|MATERIALIZED VIEW|TABLE) ([\w.]+)", script(name))

    own = [*tables("queries.sql"), *tables("later.sql")]
    names = [*(name.replace("each.", f"{schema}.") for schema in SCHEMAS for name in own), *tables("streams.sql")]
    found = [f"TABLE {name}" for name in [*names, *FOLLOWING, "from_parquet"] if name not in RETAINED]
    archives = ("archived.trades", "archived.spooled", "archived.rolled", "unarchived.rolled", "gapped")
    found += [f"SELECT cqseq, * FROM {name}" for name in archives]
    for name, (columns, time, clock, retention) in RETAINED.items():
        edge = f"timestamp '{clock}' - interval '{retention}'"
        found.append(f"SELECT {columns} FROM {name} WHERE {time} >= {edge}")
        found.append(f"SELECT count(*) FROM {name} WHERE {time} < {edge} - interval '{retention}'")
    return [
        *found,
        "SELECT n, count(*) FROM from_long_parquet GROUP BY n",
        "SELECT name, clock, accepted, rejected, late, duplicate, shed, waiting, queued FROM tcq_streams",
        "SELECT query, tick, sqlstate FROM tcq_errors",
    ]


def write_what_follows(archive):
    for path in HERE.glob("*.sql"):
        shutil.copy(path, archive)
    (archive / "feeds").mkdir()
    for stream, (lines, cut) in FEEDS.items():
        clock = at(3600 if stream == "hourly" else 200 if stream.endswith("dense") else SECONDS + 10)
        (archive / "feeds" / stream).write_text(f"{copy(stream, lines, cut - REPEATED)}\\advance {clock}\n")
    (archive / "feeds/gapped").write_text(copy("gapped", GAPPED, 0))
    (archive / "appended").mkdir()
    for name, (_, rest) in inputs.followed_files().items():
        (archive / "appended" / name).write_bytes(rest)


def make_folder(folder, end, prefix):
    """The server runs twice: with its far ends, and then without, so that the sinks have a backlog."""
    (files := folder / "files").mkdir(parents=True)
    for name, (start, _) in inputs.followed_files().items():
        (files / name).write_bytes(start)
    (files / "long.parquet").write_bytes(inputs.parquet([n // 10_000 for n in range(LONG_PARQUET_ROWS)]))
    flags = "--files", str(files), "--snapshot-rows", "70", "--functions", str(HERE / "slowly.py")
    with contextlib.ExitStack() as stack:
        far = FarEnds(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        with Server(folder, *flags, prefix=prefix) as server, server.connect() as sql:
            start_connectors(server, sql, far)
            server.stop()
        far.go_away()
        (files / "out").rename(folder / "out")
        (files / "out").touch()
        with Server(folder, *flags, prefix=prefix) as server, server.connect() as sql:
            send_outgoing(server, WAITING)
            fill_windows(server, sql)
            shed_rows(server, sql)
            leave_input_waiting(server, sql, stack)
            end(server)
        (files / "out").unlink()
        (folder / "out").rename(files / "out")
        progress = stored_progress(folder)
        [session] = re.findall(r'"session": ?"(\w+)"', progress)
        (folder / "far_ends.json").write_text(json.dumps(far.memory(session)))
    assert "Traceback" not in server.log.read_text(), server.log.read_text()
    server.log.unlink()
    [done] = re.findall(rf'"rows": ?(\d+), ?"of": ?{LONG_PARQUET_ROWS}', progress)
    assert 0 < int(done) < LONG_PARQUET_ROWS, "the Parquet source is not in mid-file"


def start_connectors(server, sql, far):
    far.store(MOVED)
    sql.execute(script("connectors.sql"))
    wait_until(lambda: not ask(sql, "SELECT name FROM tcq_connectors WHERE state <> 'running'"))
    far.publish(MOVED)
    send_outgoing(server, MOVED)
    wait_for_sinks(sql, far, MOVED)
    wait_for_rows(sql, [*FOLLOWING, "from_parquet"], len(MOVED))


def send(server, stream, first, last):
    answer = server.send(copy(stream, FEEDS[stream][0], first, last))
    assert answer[-1].startswith("OK"), answer


def fill_windows(server, sql):
    """The rows come in parts, so that the last snapshots before a kill are of full windows, but not up to date."""

    def in_both_schemas(name):
        for schema in SCHEMAS:
            sql.execute(script(name).replace("each.", f"{schema}."))

    sql.execute(script("streams.sql"))
    in_both_schemas("queries.sql")
    for first, last in ((0, 40), (40, 75), (75, 92), (92, 100)):
        for stream, (_, cut) in FEEDS.items():
            if stream not in (*SPOOLING, *SHEDDING):
                send(server, stream, cut * first // 100, cut * last // 100)
        if last == 75:
            in_both_schemas("later.sql")
    for first in (0, 20):
        server.send(copy("gapped", GAPPED, first, first + 10))


def hold_back(sql, stream, rows_a_second):
    sql.execute(f'DECLARE "{stream}" CURSOR FOR SELECT slowly(n, {rows_a_second}) FROM {stream} < NOW >')


def shed_rows(server, sql):
    for stream in SHEDDING:
        hold_back(sql, stream, 500)
        send(server, stream, 0, FEEDS[stream][1])
        sql.execute(f'CLOSE "{stream}"')
        assert ask(sql, f"SELECT shed > 0 FROM tcq_streams WHERE name = '{stream}'") == [["t"]]
        # Which rows are shed is a matter of timing, so none must be when the feed goes on.
        sql.execute(f"ALTER STREAM {stream} SET (max_lag = '1 hour')")


def leave_input_waiting(server, sql, stack):
    def queued():
        return sql.execute("SELECT sum(queued) FROM tcq_streams").fetchone()[0]

    for stream in SPOOLING:
        send(server, stream, 0, 120)
        hold_back(sql, stream, 100)
    hold_back(sql, "from_long_parquet", 40_000)
    for stream in SPOOLING:
        lines, cut = FEEDS[stream]
        # A heartbeat parts the rows into two messages, and is a third.
        text = f"{copy(stream, lines, 120, 1500)}\\advance {at(60)}\n{''.join(lines[1500:cut])}"
        stack.enter_context(server.dial("ingress")).sendall(text.encode())
    wait_until(lambda: queued() > 3800)
    sql.execute("CREATE SOURCE long_parquet_source FROM 'file:long.parquet' INTO from_long_parquet")
    wait_for_rows(sql, ["from_long_parquet"], 1)
    assert queued() > 2400, "the queues would be empty before the server ends"


def stored_progress(folder):
    """It reads a copy, because opening the database would apply its write-ahead log."""
    with tempfile.TemporaryDirectory() as scratch:
        data = shutil.copytree(folder / "data", Path(scratch) / "data")
        with duckdb.connect(data / "tailrace.duckdb") as database:
            return " ".join(str(cell) for row in database.execute("FROM tcq_progress").fetchall() for cell in row)


def answers_of(archive, name, prefix, without=()):
    """Resume a copy, less the files of its data folder that match these patterns."""
    with tempfile.TemporaryDirectory() as scratch:
        trial = shutil.copytree(archive, Path(scratch) / "archive")
        for path in [path for pattern in without for path in (trial / name / "data").glob(pattern)]:
            path.unlink()
        return resume(trial, name, questions(), prefix)


def differing(ours, theirs):
    return {key for key in ours if ours[key] != theirs[key]}


def record(archive, prefix):
    recorded = {}
    for name in ENDINGS:
        recorded[name] = answers = answers_of(archive, name, prefix)
        assert not (unsteady := differing(answers, answers_of(archive, name, prefix))), unsteady
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items())
        (archive / name / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    stopped = recorded["stopped"]
    assert not (blank := [key for key, rows in stopped.items() if not rows and "outgrown" not in key]), blank
    assert not (lost := {key for key in differing(stopped, recorded["killed"]) if " archived." in key}), lost
    return stopped


def check_that_state_matters(archive, prefix, answers):
    """The archived schema has the same queries, but most of their snapshots can be rebuilt."""
    strategies = set()
    for path in archive.glob("stopped/data/snapshots/*-windows-*"):
        with zipfile.ZipFile(path) as snapshot:
            strategies.add(json.loads(snapshot.read("header.json"))["layout"].split()[0])
    assert strategies == {"panes:", "rows:", "WHOLE", "PROBE", "GROUPS", "PATTERN"}, strategies
    unarchived = {key.removeprefix("TABLE ") for key in answers if key.startswith("TABLE unarchived.")}
    for without, tables in {
        ("snapshots/*-windows-*",): [*unarchived, "archived.totals", "hourly_totals"],
        ("snapshots/*-previous-*",): ["unarchived.entering", "unarchived.leaving", "unarchived.changed_median"],
        ("snapshots/*-stream-*", "queues/*/*"): [
            "unarchived.tumbling",
            "unarchived.survivors",
            "archived.spooled_sums",
        ],
    }.items():
        changed = differing(answers, answers_of(archive, "stopped", prefix, without))
        assert not (same := [name for name in tables if f"TABLE {name}" not in changed]), (without, same)


def pack(archive, target):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(inputs.START.timestamp()), deep=False)

    with tarfile.open(target, "x:xz") as packed:
        packed.add(archive, ".", filter=anonymous)


def main(checkout, target):
    prefix = "env", "-C", str(checkout), f"PYTHONPATH={checkout}"
    with tempfile.TemporaryDirectory() as scratch:
        write_what_follows(archive := Path(scratch))
        for name, end in ENDINGS.items():
            make_folder(archive / name, end, prefix)
        check_that_state_matters(archive, prefix, record(archive, prefix))
        pack(archive, target)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
