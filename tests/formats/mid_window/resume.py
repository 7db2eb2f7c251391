"""Going on with a folder of the archive. The recording was made by these steps, so they must keep their meaning."""

import contextlib
import json

import psycopg
import pyarrow.parquet as pq

from tests.formats.mid_window.relays import FarEnds
from tests.harness import Server, text_rows, wait_until

# The numbers that each connector had moved before the server ended, that waited for it then, and that come afterwards.
MOVED, WAITING, LATER = range(1, 21), range(21, 61), range(61, 81)
LONG_PARQUET_ROWS = 400_000
FOLLOWING = ["from_csv", "from_csv_copied", "from_json", "from_pcap", "from_kafka", "from_mqtt", "from_postgres"]
PASSWORDS = {"reader": "reads", "feeder": "feeds", "watcher": "watches", "deputy": "rules", "retired": "rests"}
ATTEMPTS = [
    "SELECT count(*) FROM sectors",
    "SELECT count(*) FROM archived.trades",
    "SELECT count(*) FROM members",
    "ADVANCE STREAM gapped TO '2026-01-01'",
    "DELETE FROM members WHERE false",
]


def resume(archive, name, questions, prefix=(), upgrade_steps=()):
    """Return all that is recorded: rows by the query that gave them, and the rest by a phrase."""
    folder = archive / name
    with contextlib.ExitStack() as stack:
        far = FarEnds(stack, folder)
        far.recall(json.loads((folder / "far_ends.json").read_text()))
        far.store(MOVED)
        # Only the source's own session gets these.
        far.publish(WAITING)
        server = stack.enter_context(Server(folder, "--files", str(folder / "files"), prefix=prefix))
        with server.connect() as sql:
            for statement in upgrade_steps:
                sql.execute(statement)
            answers = _run_connectors(server, sql, far, archive / "appended", folder / "files")
            for feed in sorted((archive / "feeds").iterdir()):
                answers[f"totals of {feed.name}"] = server.send(feed.read_bytes())[-1:]
            answers |= {question: sorted(ask(sql, question), key=repr) for question in questions}
        answers |= {f"rights of {user}": _rights(server, user) for user in PASSWORDS}
        server.stop()
        answers |= {f"delivered by {sink}": sorted(numbers) for sink, numbers in far.taken().items()}
    return answers | _sink_files(folder / "files/out")


def ask(sql, query):
    return [list(row) for row in text_rows(sql.execute(query))]


def wait_for_rows(sql, relations, count):
    for name in relations:
        wait_until(lambda name=name: sql.execute(f"SELECT count(*) FROM {name}").fetchone()[0] >= count)


def wait_for_sinks(sql, far, numbers):
    behind = f"SELECT name FROM tcq_connectors WHERE kind = 'sink' AND coalesce(position, '') !~ ' {numbers[-1]}$'"
    wait_until(lambda: not ask(sql, behind))
    wait_until(lambda: all(set(numbers) <= set(taken) for taken in far.taken().values()))


def send_outgoing(server, numbers):
    rows = "".join(f"{n},2026-01-05 09:{n // 60:02}:{n % 60:02}\n" for n in numbers)
    assert server.send(f"outgoing\n{rows}")[-1].startswith(f"OK accepted={len(numbers)} ")


def _run_connectors(server, sql, far, appended, files):
    wait_for_sinks(sql, far, WAITING)
    wait_for_rows(sql, ["from_long_parquet"], LONG_PARQUET_ROWS)
    wait_until(lambda: not ask(sql, "SELECT name FROM tcq_connectors WHERE state <> 'running'"))
    positions = ask(sql, "SELECT name, kind, stream, position FROM tcq_connectors ORDER BY name")
    for path in appended.iterdir():
        if path.suffix == ".parquet":
            (files / "next").write_bytes(path.read_bytes())
            (files / "next").replace(files / path.name)
        else:
            with (files / path.name).open("ab") as file:
                file.write(path.read_bytes())
    far.store([*WAITING, *LATER])
    far.publish(LATER)
    send_outgoing(server, LATER)
    wait_for_sinks(sql, far, LATER)
    wait_for_rows(sql, [*FOLLOWING, "from_parquet"], LATER[-1])
    return {"positions": positions}


def _rights(server, user):
    def attempt(statement, password):
        try:
            with server.connect(user=user, password=password) as sql:
                return sql.execute(statement).statusmessage
        except psycopg.Error as error:
            return error.sqlstate or "cannot log in"

    return [attempt("SELECT 1", "wrong"), *(attempt(statement, PASSWORDS[user]) for statement in ATTEMPTS)]


def _sink_files(out):
    """Where a Parquet sink starts a new file depends on its batches, so its rows are taken together."""
    rows = [row for path in out.glob("*.parquet") for row in pq.read_table(path).to_pylist()]
    texts = {f"lines of {name}": (out / name).read_text().splitlines() for name in ("rows.csv", "rows.jsonl")}
    return texts | {"rows of rows.parquet": sorted([row["n"], str(row["ts"])] for row in rows)}
