"""The source follows a table that is emptied, replaced or rewritten."""

import pytest

from tailrace.connectors.interface import ConnectorError
from tailrace.model import types
from tailrace.model.definitions import Column
from tests.connectors.postgres.drivers import IDENTITY, PARTITIONED, PLAIN, SWAP, TABLE, TIMED, VIEW, WITH_TIME, Source
from tests.far_ends.common import TS

RESTARTS = {
    "restart identity": (TABLE, "t", "TRUNCATE t RESTART IDENTITY"),
    "identity column": (IDENTITY, "t", "TRUNCATE t RESTART IDENTITY"),
    "partitioned": (PARTITIONED, "t", "TRUNCATE t RESTART IDENTITY"),
    "view": (VIEW, "v", "TRUNCATE t RESTART IDENTITY"),
    "made anew": (TABLE, "t", f"DROP TABLE t; {TABLE}"),
    "delete and restart": (TABLE, "t", "DELETE FROM t; ALTER SEQUENCE t_id_seq RESTART"),
}


@pytest.mark.parametrize("case", RESTARTS)
@pytest.mark.parametrize("count", [3, 30])
@pytest.mark.parametrize("between", [Source.poll, Source.stop])
def test_keys_that_start_again_are_reported_and_read(db, case, count, between):
    schema, table, restart = RESTARTS[case]
    db.run(schema)
    db.give(range(10))
    source = db.source(table=table)
    source.poll()
    db.run(restart)
    between(source)
    db.give(range(10, 10 + count))
    source.poll()
    source.stop()
    assert source.poll() == list(range(10 + count))
    [warning] = source.warnings
    assert "started again" in warning


@pytest.mark.parametrize("case", [case for case in RESTARTS if case != "made anew"])
@pytest.mark.parametrize("count", [3, 10, 30])
@pytest.mark.parametrize("between", [Source.poll, Source.stop])
def test_keys_that_start_again_with_the_same_values_are_read(db, case, count, between):
    schema, table, restart = RESTARTS[case]
    db.run(schema)
    db.give([7] * 10)
    source = db.source(table=table)
    source.poll()
    db.run(restart)
    between(source)
    db.give([7] * count)
    assert (source.poll(), len(source.warnings)) == ([7] * (10 + count), 1)


@pytest.mark.parametrize("emptying", ["TRUNCATE t", f"DROP TABLE t; {TIMED}"])
@pytest.mark.parametrize("difference", ["UPDATE t SET ts = now()", "UPDATE t SET n = 8 WHERE id = 9"])
def test_a_table_that_is_refilled_with_much_the_same_rows_is_read(db, emptying, difference):
    fill = f"INSERT INTO t SELECT generate_series(1, 10), 7, '{TS}'"
    db.run(f"{TIMED}; {fill}")
    source = db.source()
    source.poll()
    db.run(f"{emptying}; {fill}; {difference}")
    assert (source.poll()[10:], len(source.warnings)) == (
        db.run("SELECT array_agg(n ORDER BY id) FROM t").fetchone()[0],
        1,
    )


def test_the_applications_keys_start_again(db):
    db.run(f"{PLAIN}; INSERT INTO t VALUES (1, 1), (2, 2)")
    source = db.source()
    source.poll()
    db.run("TRUNCATE t; INSERT INTO t VALUES (1, 3), (2, 4), (3, 5)")
    assert (source.poll(), len(source.warnings)) == ([1, 2, 3, 4, 5], 1)


@pytest.mark.parametrize(
    "statements",
    [
        ["VACUUM FULL t"],
        ["CREATE INDEX i ON t (n DESC)", "CLUSTER t USING i"],
        ["ALTER TABLE t ADD x float DEFAULT random()"],
        ["ALTER TABLE t ALTER n TYPE integer USING n + 100"],
        ["ALTER TABLE t ALTER id TYPE bigint, ALTER n TYPE integer USING -n"],
        ["ALTER TABLE t SET UNLOGGED"],
        ["ALTER SEQUENCE t_id_seq RESTART WITH 100", "VACUUM FULL t"],
        ["VACUUM FULL t", "ALTER SEQUENCE t_id_seq CACHE 5"],
        ["UPDATE t SET n = -n"],
        ["UPDATE t SET n = -1 - n", "VACUUM FULL t"],
        ["DELETE FROM t WHERE id NOT IN (4, 5)", "VACUUM FULL t"],
        ["DELETE FROM t WHERE id > 7"],
        ["DELETE FROM t"],
        ["TRUNCATE t"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("between", [Source.poll, Source.stop])
def test_upkeep_doubles_no_row(db, statements, between):
    db.run(IDENTITY)
    db.give(range(10))
    source = db.source()
    source.poll()
    for statement in statements:
        db.run(statement)
        between(source)
    db.give([10])
    assert (source.poll(), source.poll(), source.warnings) == (list(range(11)), list(range(11)), [])


@pytest.mark.parametrize("between", [Source.poll, Source.stop])
def test_a_dump_and_restore_doubles_no_row(db, between):
    db.run(TABLE)
    db.give(range(10))
    source = db.source()
    source.poll()
    schema, data = db.dump("--schema-only", "--clean"), db.dump("--data-only")
    for emptying in (schema, "TRUNCATE t"):
        db.run(emptying)
        between(source)
        db.run(data)
        assert source.poll() == list(range(10))
    db.give([10])
    assert (source.poll(), source.warnings) == (list(range(11)), [])


@pytest.mark.parametrize("change", ["ts TYPE timestamptz", "n TYPE numeric(12, 1)"])
def test_a_new_type_under_a_key_of_time_is_no_loss(db, change):
    db.run(f"{TIMED}; INSERT INTO t (n, ts) SELECT n, date '2026-01-05' + n FROM generate_series(0, 9) n")
    source = db.source(key="ts", columns=(Column("n", types.DOUBLE),))
    source.poll()
    db.run(f"SET LOCAL TimeZone = 'UTC'; ALTER TABLE t ALTER {change}; INSERT INTO t (n, ts) VALUES (10, '2026-02-01')")
    assert (source.poll(), source.warnings) == (list(range(11)), [])


def test_pruning_by_copy_and_swap_doubles_no_row(db):
    db.run(TABLE)
    db.give(range(50))
    source = db.source()
    source.poll()
    db.run(f"{SWAP}; INSERT INTO t SELECT * FROM old WHERE id BETWEEN 21 AND 30")
    db.give([50])
    assert (source.poll(), source.warnings) == (list(range(51)), [])


@pytest.mark.parametrize("copying", ["", "INSERT INTO t TABLE old"])
@pytest.mark.parametrize("count", [0, 10])
@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_table_that_is_swapped_out_is_read_to_its_end(db, copying, count, is_stopped):
    db.run(TABLE)
    db.give(range(count))
    source = db.source(columns=WITH_TIME)
    source.poll()
    if is_stopped:
        source.stop()
    db.give(range(count, 15))
    db.run(f"{SWAP}; {copying}")
    db.give(range(15, 20))
    assert (source.poll(), source.poll(), source.warnings) == (list(range(20)), list(range(20)), [])


@pytest.mark.parametrize("hiding", ["DROP TABLE old CASCADE", "REVOKE SELECT ON old FROM reader"])
def test_a_swapped_out_table_that_cannot_be_read_is_reported(db, hiding):
    db.run(TABLE)
    db.give([1])
    source = db.source()
    source.poll()
    db.give([2])
    db.run(f"{SWAP}; {hiding}; INSERT INTO t (id, n) VALUES (3, 3)")
    assert (source.poll(), source.poll()) == ([1, 3], [1, 3])
    [warning] = source.warnings
    assert "after id = 1 are lost" in warning


def test_a_table_that_the_option_no_longer_names_is_left(db):
    db.run(f"{TABLE}; CREATE TABLE other (LIKE t INCLUDING ALL)")
    db.give([1])
    source = db.source()
    source.poll()
    source.stop()
    db.run("INSERT INTO t (n) VALUES (2); INSERT INTO other (n) VALUES (3)")
    source.options["table"] = "other"
    assert (source.poll(), len(source.warnings)) == ([1, 3], 1)


def test_rows_that_are_restored_bit_by_bit_are_not_doubled(db):
    db.run(TABLE)
    db.give(range(10))
    source = db.source()
    source.poll()
    db.run("CREATE TABLE kept AS TABLE t; TRUNCATE t")
    for key in range(1, 11):
        db.run(f"INSERT INTO t SELECT * FROM kept WHERE id = {key}")
        assert source.poll() == list(range(10))


def test_a_failover_to_a_copy_goes_on(db, other_db):
    db.run(TABLE)
    db.give(range(10))
    source = db.source()
    source.poll()
    source.stop()
    other_db.run(db.dump())
    other_db.give([10])
    source.url = other_db.cluster.url("reader")
    assert (source.poll(), source.warnings) == (list(range(11)), [])


def test_another_key_is_an_error_unless_it_was_renamed(db):
    db.run(TABLE)
    db.give(range(10))
    source = db.source()
    source.poll()
    source.stop()
    for source.options["key"] in ("n", "ts"):
        with pytest.raises(ConnectorError, match=r"the position is id = 10, .* set the key back"):
            source.poll()
    db.run("ALTER TABLE t RENAME id TO serial")
    db.give([10])
    source.options["key"] = "serial"
    assert (source.poll(), source.position["shown"]) == (list(range(11)), "serial = 11")


@pytest.mark.parametrize("position", [{"key": "7"}, {"key": "7", "shown": "id = 7"}])
@pytest.mark.parametrize("deleted", [0, 3, 7])
def test_a_position_of_format_1_goes_on(db, position, deleted):
    db.run(TABLE)
    db.give(range(1, 11))
    db.run(f"DELETE FROM t WHERE id <= {deleted}")
    source = db.source(position=position)
    assert (source.poll(), source.poll(), source.warnings) == ([8, 9, 10], [8, 9, 10], [])
