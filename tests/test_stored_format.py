"""Every data folder in formats/ opens whole, and goes on as if this release had written it.

Each archive has two folders, one stopped and one killed in mid-feed, with the SQL and the feeds that made them.
`python -m tests.test_stored_format` adds the archive of a new format. One that was released never changes.
"""

import contextlib
import json
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest

from tailrace.catalog import stored
from tailrace.catalog.folder import FORMAT_VERSION
from tailrace.model.definitions import View
from tailrace.model.sizes import UNLIMITED
from tailrace.state import format_1, stateful
from tests.crashes.clients import Sender
from tests.crashes.kills import final_tables
from tests.crashes.workloads import MARKET, make_feed
from tests.formats.mid_window.relays import PORTS, Relay
from tests.harness import Server, text_rows

ARCHIVES = Path(__file__).parent / "formats"
ROWS = 6000
MORE = """
CREATE SCHEMA "Site One";
CREATE TABLE "Site One".notes (id serial PRIMARY KEY, note varchar(20) NOT NULL DEFAULT 'none', amount numeric(9, 2));
INSERT INTO "Site One".notes (note, amount) VALUES ('it''s', 1.50);
CREATE FUNCTION twice(n bigint) RETURNS bigint RETURN 2 * n;
CREATE VIEW doubled AS SELECT twice(id) AS n, note, amount FROM "Site One".notes;
CREATE STREAM passing (k text, v integer, w integer, ts timestamp CQTIME SLACK '2 s') WITH (lateness = '0');
CREATE ACTIVE TABLE passing_sums APPEND AS SELECT k, sum(v) FROM passing < VISIBLE 9 ADVANCE 3 > GROUP BY k;
CREATE USER reader PASSWORD 'stored';
GRANT SELECT ON doubled TO reader;
CREATE TABLE kinds (address inet, doc jsonb, data bytea, tags text[]);
INSERT INTO kinds VALUES ('10.1.2.3/8', '{"b": 1, "a": [2]}', '\\x00ff', '{a}');
CREATE TABLE stragglers (n integer, ts timestamp);
CREATE STREAM pulled (n integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (late_into = stragglers);
CREATE SOURCE pull FROM 'postgresql:///none?host=/nonexistent' INTO pulled WITH (table = t, key = n);
CREATE SINK push FROM pulled TO 'postgresql:///none?host=/nonexistent' WITH (table = t);
CREATE MATERIALIZED VIEW passing_totals AS SELECT k, count(*), max(w) FROM passing GROUP BY k;
"""


def senders(folder):
    return [Sender(path.stem, path.read_bytes().splitlines(True)) for path in sorted(folder.glob("*.csv"))]


def outcome(server, inputs, was_killed):
    with server.connect() as sql:
        # The release of format 1 refused every row below the clock, and each feed has a few.
        for sender in senders(inputs):
            sql.execute(f"ALTER STREAM {sender.stream} SET (lateness = '0')")
    for sender in senders(inputs):
        sender.complete(server, len(sender.lines))
    tables = final_tables(server, MARKET.tables, [sender.stream for sender in senders(inputs)])
    with server.connect() as sql:
        sql.execute("""INSERT INTO "Site One".notes (amount) VALUES (2)""")
        for name in ("doubled", "kinds", *(() if was_killed else ("passing_sums", "passing_totals"))):
            tables[name] = sorted(text_rows(sql.execute(f"TABLE {name}")))
        tables["connectors"] = text_rows(sql.execute("SELECT name, kind, stream FROM tcq_connectors ORDER BY 1"))
    with server.connect(user="reader", password="stored") as sql:
        tables["granted"] = sorted(text_rows(sql.execute("TABLE doubled")))
    return {name: rows for name, rows in tables.items() if not (was_killed and name.startswith("tcq_"))}


@pytest.mark.parametrize("archive", sorted(ARCHIVES.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_folder_goes_on(archive, server, tmp_path):
    with tarfile.open(archive) as files:
        files.extractall(old := tmp_path / "old", filter="data")
    with server.connect() as sql:
        sql.execute((old / "schema.sql").read_text())
    expected = outcome(server, old, was_killed=False)
    for name in ("stopped", "killed"):
        with Server(old / name) as reopened:
            for table, rows in outcome(reopened, old, name == "killed").items():
                assert rows == expected[table], (name, table)
            assert "runtime WARNING" not in reopened.log.read_text()


@pytest.mark.parametrize("name", ["stopped", "killed"])
def test_streams_of_format_1_accept_rows_that_are_behind(name, tmp_path):
    with tarfile.open(ARCHIVES / "mid_window/1.tar.xz") as files:
        files.extractall(tmp_path, filter="data")
    row = "A,50,1000,1,1,n1,2026-01-05 09:01:01"
    with contextlib.ExitStack() as stack:
        # Holding the stored connectors' address keeps them from the far ends of another test.
        for port in PORTS:
            Relay(stack, port, target=None)
        server = stack.enter_context(Server(tmp_path / name, "--files", str(tmp_path / name / "files")))
        sql = stack.enter_context(server.connect())

        def volumes(schema):
            query = f"SELECT symbol, window_end::time::text, sum FROM {schema}.tumbling"
            return {(symbol, tick): total for symbol, tick, total in sql.execute(query)}

        expected, kept = volumes("archived"), volumes("unarchived")
        expected["A", "09:01:20"] += 1000
        assert " late=0 duplicate=0 shed=0 behind=1" in server.send(f"archived.trades\n{row}\n")[-1]
        assert volumes("archived") == expected

        # The earlier release kept nothing of an unarchived stream's past windows.
        assert server.send(f"unarchived.trades\n{row}\n")[-1].endswith(" late=0 duplicate=0 shed=0 behind=1 missed=1")
        assert volumes("unarchived") == kept
        missed = dict(sql.execute("SELECT name, missed FROM tcq_queries").fetchall())
        assert (missed["archived.tumbling"], missed["unarchived.tumbling"]) == (0, 1)
        assert "Traceback" not in server.log.read_text()


def test_the_default_max_state_of_format_1_is_lifted():
    def loaded(max_state, **more):
        derivation = {"text": "SELECT 1", "needs": [], "as_of": 1, "max_state": max_state}
        view = {
            "kind": View.kind,
            "oid": 1,
            "name": {"schema": "public", "name": "v"},
            "columns": [],
            "derivation": derivation,
        }
        return stored.from_json(json.dumps(view | more)).derivation.max_state

    assert (loaded(1 << 30), loaded(1 << 10), loaded(1 << 30, format=2)) == (UNLIMITED, 1 << 10, 1 << 30)


def test_each_released_format_has_an_archive():
    """A format can still change for as long as the changelog announces it as unreleased."""
    latest_changes = (ARCHIVES.parents[1] / "CHANGELOG.md").read_text().split("\n## ")[1]
    is_unreleased = latest_changes.startswith("Unreleased") and f"becomes format {FORMAT_VERSION}" in latest_changes
    for number in range(1, FORMAT_VERSION + (not is_unreleased)):
        assert (ARCHIVES / f"{number}.tar.xz").exists()


def make_archive(folder):
    (folder / "schema.sql").write_text(MARKET.schema + MORE)
    for seed, (stream, lateness) in enumerate({"trades": 1900, "quotes": 0, "passing": 1900}.items()):
        (folder / f"{stream}.csv").write_bytes(b"".join(make_feed(seed, 2 * ROWS, lateness)))
    for name, end in (("stopped", Server.stop), ("killed", Server.kill)):
        (folder / name).mkdir()
        with Server(folder / name, "--snapshot-rows", "2500") as server:
            with server.connect() as sql:
                sql.execute((folder / "schema.sql").read_text())
            for sender in senders(folder):
                assert sender.send(server, 0, ROWS - 500) and sender.send(server, ROWS - 500, ROWS)
            end(server)
        server.log.unlink()
    with tarfile.open(ARCHIVES / f"{FORMAT_VERSION}.tar.xz", "x:xz") as archive:
        archive.add(folder, ".")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_archive(Path(scratch))


def test_the_changes_that_format_1_held_back_keep_their_signs():
    old = dict(
        [*stateful.save(pa.table({"n": [7, 8, 9]}), "/groups/unsent"), *stateful.save(2, "/groups/unsent_added")]
    )
    assert stateful.restore(None, format_1.converted(old), "/groups/unsent_counts").tolist() == [1, 1, -1]
