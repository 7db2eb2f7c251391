"""Readers of changes on each port, with other sessions at work."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness import PATIENCE, text_rows


@pytest.fixture
def t(sql, schema):
    sql.execute(f"CREATE TABLE {schema}.t (id integer PRIMARY KEY, n integer)")
    sql.execute(f"INSERT INTO {schema}.t VALUES (1, 0), (2, 0)")
    return f"{schema}.t"


def test_the_egress_port_copy_and_listen_give_each_commit(shared_server, sql, t):
    with (
        shared_server.dial("egress") as reader,
        reader.makefile() as lines,
        shared_server.connect() as listener,
        shared_server.connect() as copier,
    ):
        reader.sendall(f"SUBSCRIBE (SELECT sum(n) FROM {t}) WITH (PROGRESS)\n".encode())
        assert next(lines) == "cqdiff,sum\n"
        listener.execute(f"LISTEN {t}")
        copying = f"COPY (SUBSCRIBE {t} WITH (SNAPSHOT false)) TO STDOUT (FORMAT csv)"
        with pytest.raises(psycopg.errors.UndefinedTable), copier.cursor().copy(copying) as copy:
            sql.execute(f"UPDATE {t} SET n = 7 WHERE id = 2")
            assert [bytes(copy.read()) for _ in range(2)] == [b"-1,2,0\n", b"1,2,7\n"]
            sql.execute(f"DROP TABLE {t}")
            copy.read()
        payloads = [json.loads(each.payload) for each in listener.notifies(timeout=PATIENCE, stop_after=2)]
        assert payloads == [{"cqdiff": -1, "id": 2, "n": 0}, {"cqdiff": 1, "id": 2, "n": 7}]
        *rows, last = lines.read().splitlines()
        assert rows == ["1,0", "0,", "-1,0", "1,7", "0,"] and last == f'ERROR table "{t}" was dropped'


def test_snapshot_and_changes_meet_while_others_write(shared_server, sql, t):
    """Each writer counts up, so a gap or a repeat shows as the removal of a row that the reader does not have."""

    def count_up(key):
        with shared_server.connect() as own:
            while is_writing:
                try:
                    own.execute(f"UPDATE {t} SET n = n + 1 WHERE id = {key}")
                except psycopg.errors.SerializationFailure:
                    continue

    is_writing = True
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(count_up, key) for key in (1, 2)]
        try:
            for _ in range(5):
                sql.execute(f"DECLARE s CURSOR FOR SUBSCRIBE {t} WITH (PROGRESS)")
                rows = Counter()
                for diff, *row in text_rows(sql.execute("FETCH 15 s")):
                    rows[tuple(row)] += int(diff)
                    assert min(rows.values()) >= 0 and (diff != "0" or sorted(key for key, _ in +rows) == ["1", "2"])
                sql.execute("CLOSE s")
        finally:
            is_writing = False
    for writer in writers:
        writer.result()


def test_a_subscription_needs_a_right_and_ends_with_it(shared_server, sql, schema, t):
    sql.execute(f"CREATE USER {schema}; CREATE MATERIALIZED VIEW {schema}.v AS SELECT id FROM {t}")
    sql.execute(f"GRANT SELECT ON {schema}.v TO {schema}")
    with shared_server.connect(user=schema) as own:
        for statement in (f"SUBSCRIBE {t}", f"LISTEN {t}", f"SELECT * FROM CHANGES({t})"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                own.execute(statement)
        own.execute(f"DECLARE s CURSOR FOR SUBSCRIBE {schema}.v WITH (SNAPSHOT false)")
        own.execute(f"DECLARE c CURSOR FOR SELECT * FROM CHANGES({schema}.v)")
        sql.execute(f"REVOKE SELECT ON {schema}.v FROM {schema}")
        sql.execute(f"DELETE FROM {t}")
        for cursor in "sc":
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                own.execute(f"FETCH {cursor}")
    sql.execute(f"DROP USER {schema}")
