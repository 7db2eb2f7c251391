"""Columns are matched by name, and values arrive as they left."""

from datetime import datetime

import pyarrow as pa
import pytest

from tailrace.formats.text.decoder import Decoder
from tailrace.formats.text.headers import named_columns
from tailrace.formats.typed import read_typed
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError
from tailrace.model.feeds import CSV, JSON_LINES
from tests.connectors.postgres.drivers import IDENTITY, NOTE, N
from tests.far_ends.common import TS

# Names


def test_the_exact_name_is_read_and_written(db):
    db.run(f"{IDENTITY}; ALTER TABLE t ADD _n bigint DEFAULT -1")
    db.sink().write([1])
    assert (db.taken(), db.taken("_n"), db.source().poll()) == ([1], [-1], [1])


@pytest.mark.parametrize(
    ("names", "best"), [(["n", "_n", "N"], "n"), (["_n", "n_", "n"], "n"), (["N", "_n"], "N"), (["x", "_n"], "_n")]
)
def test_the_best_name_wins_in_csv_and_parquet(names, best):
    columns, values = (N, NOTE), [*range(len(names)), "a"]
    wanted = [{"n": names.index(best), "note": "a"}]
    decoder = Decoder(columns, CSV, on_port=True)
    [decoded] = decoder.feed(f"{','.join(names)},note\n{','.join(map(str, values))}\n".encode())
    assert decoded.rows.to_pylist() == wanted
    typed = pa.table([[each] for each in values], [*names, "note"])
    assert read_typed(typed, 1, columns, CSV).rows.to_pylist() == wanted


def test_the_exact_key_wins_in_json():
    [decoded] = Decoder((N,), JSON_LINES, on_port=True).feed(b'{"n":1,"_n":2,"N":3}\n{"N":4,"_n":5}\n')
    assert decoded.rows["n"].to_pylist() == [1, 4]


def test_a_draw_between_names_is_an_error(db):
    db.run("CREATE TABLE t (id serial, n_ bigint, _n bigint)")
    header = Decoder((N, NOTE), CSV, on_port=True).feed(b"n_,note,_n\n")
    for attempt in (db.sink, db.source().poll, lambda: list(header)):
        with pytest.raises(SqlError, match='"n_" and "_n" both name column "n"'):
            attempt()
    columns = [Column("id", types.TEXT), Column("_id", types.TEXT)]
    assert named_columns(["id_", "id"], columns) == columns[::-1]
    with pytest.raises(SqlError, match='"id_" names both column "id" and column "_id"'):
        named_columns(["id_"], columns)


# Values

AWKWARD = ["\ufeffa", "\\.", "\\. ", "a\n\\.\nb", "\\.\r\n", "", None, "\\N", '"', "a\tb\b\f\v,", "é"]


def test_awkward_texts_go_out_and_come_back(db):
    db.run("CREATE TABLE t (id serial, note text); GRANT USAGE ON t_id_seq TO writer")
    db.sink(columns=(NOTE,)).write(AWKWARD)
    assert [note for (note,) in db.run("SELECT note FROM t ORDER BY id")] == AWKWARD
    assert db.source(columns=(NOTE,)).poll() == AWKWARD


def test_values_keep_their_types(db):
    db.run("CREATE TABLE t (id serial, a bytea, b text[], c timestamptz, d bool)")
    db.run(r"""INSERT INTO t VALUES (1, '\x5c00', '{"a\\ \"b", NULL}', '2026-01-05 10:00+01', true)""")
    kinds = {"a": types.BYTEA, "b": types.TEXT.as_array, "c": types.TIMESTAMP, "d": types.BOOLEAN}
    values = [db.source(columns=(Column(*each),)).poll()[0] for each in kinds.items()]
    assert values == [b"\\\0", ['a\\ "b', None], datetime.fromisoformat(TS), True]


def test_a_bad_value_costs_only_its_row(db):
    db.run("CREATE TABLE t (id serial, n text)")
    db.run(r"INSERT INTO t (n) VALUES ('1'), ('x'), ('\.'), ('\. '), (repeat(E'7\n', 600000)), ('9999999999'), ('2')")
    source = db.source()
    assert (source.poll(), source.refused) == ([1, 2], 5)


def test_bytes_that_are_no_utf8_cost_only_their_row(db):
    db.run("CREATE DATABASE raw ENCODING 'SQL_ASCII' TEMPLATE template0")
    db.session("raw", autocommit=True).execute(
        r"CREATE TABLE t (id serial, note text); INSERT INTO t (note) VALUES (E'\xff\xfe'), (E'\xc3\xa9')"
    )
    source = db.source(db.cluster.url(database="raw"), columns=(NOTE,))
    assert (source.poll(), source.refused) == (["é"], 1)
