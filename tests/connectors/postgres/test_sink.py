"""The sink tells rows that its table refuses from other faults."""

import numpy as np
import psycopg
import pytest

from tailrace.connectors.interface import ConnectorError, RefusedRowsError
from tests.connectors.postgres.drivers import NOTE


def trigger(action):
    return f"""
        CREATE TABLE t (note text);
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN IF NEW.note = '0' THEN {action}; END IF; RETURN NEW; END $$;
        CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()
    """


@pytest.mark.parametrize(
    ("schema", "bad", "cause"),
    [
        ("CREATE TABLE t (note smallint)", "99999", "22003: .* out of range"),
        ("CREATE TABLE t (note text NOT NULL)", None, "23502"),
        ("CREATE TABLE t (note text CHECK (note <> E'a\\nb'))", "a\nb", "23514"),
        ("CREATE TABLE t (note text UNIQUE DEFERRABLE INITIALLY DEFERRED)", "1", "23505: duplicate key"),
        ("CREATE TABLE t (note text PRIMARY KEY)", np.random.default_rng(0).bytes(9000).hex(), "54000"),
        (trigger("RAISE E'no\\nzero'"), "0", "P0001: no zero"),
        (trigger("RAISE 'no' USING ERRCODE = 'U0001'"), "0", "U0001"),
    ],
    ids=["range", "null", "check", "deferred", "index", "trigger", "trigger's code"],
)
def test_a_refused_row_leaves_the_sink_usable(db, schema, bad, cause):
    db.run(schema)
    sink = db.sink(columns=(NOTE,))
    with pytest.raises(RefusedRowsError, match=cause) as refusal:
        sink.write(["1", bad, "3"])
    assert "\n" not in str(refusal.value)
    assert (refusal.value.undelivered, db.taken("note")) == (None, [])
    sink.write(["1"])
    sink.write(["3"], first=3)
    sink.write(["1", bad, "3"])
    assert db.taken("note::text") == ["1", "3"]


@pytest.mark.parametrize(
    "fault",
    [
        "REVOKE INSERT ON t FROM writer",
        "ALTER TABLE t DROP n",
        "ALTER TABLE t ADD needed text NOT NULL",
        "ALTER TABLE t ADD id integer GENERATED ALWAYS AS IDENTITY (MAXVALUE 2)",
        "ALTER TABLE tailrace_sinks ADD CHECK (cqseq < 0)",
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = 'writer'",
    ],
)
def test_other_faults_refuse_no_row(db, fault):
    db.run("CREATE TABLE t (n bigint)")
    sink = db.sink()
    db.run(fault)
    with pytest.raises((psycopg.Error, ConnectorError)) as failure:
        sink.write([1, 2, 3])
    assert failure.type is not RefusedRowsError


def test_a_role_that_may_not_make_the_table_of_progress_is_told_how(db):
    db.run("CREATE TABLE t (n bigint); DROP TABLE tailrace_sinks")
    with pytest.raises(ConnectorError, match="have an owner run CREATE TABLE"):
        db.sink()
