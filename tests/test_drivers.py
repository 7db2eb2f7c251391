"""Each real client tells one story, over TLS and SCRAM: create a stream, feed it, recover from an error, and read
a continuous cursor and an active table."""

import asyncio
import json
import os
import re
import ssl
import subprocess
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import adbc_driver_postgresql.dbapi as adbc
import asyncpg
import pandas as pd
import pg8000.dbapi
import psycopg
import pyarrow as pa
import pytest
import sqlalchemy

from tests.conftest import needed, program
from tests.harness import PASSWORD, PATIENCE

FOLDER = Path(__file__).parent / "drivers"
JDBC_JAR = Path(os.environ.get("JDBC_JAR", "/usr/share/java/postgresql.jar"))
T0 = datetime(2026, 1, 5, 9, tzinfo=UTC)
ROWS = [("a", v, T0) for v in (1, 2, 3)]
TOTALS = [("a", 6)]


class Story:
    def __init__(self, server):
        self.port, self.authority, self.schema = server.ports["sql"], server.authority, f"test_{uuid.uuid4().hex}"
        self.stream, self.table = f"{self.schema}.s", f"{self.schema}.totals"
        self.url = f"postgresql://test:{PASSWORD}@127.0.0.1:{self.port}/test"
        self.dsn = f"{self.url}?sslmode=verify-full&sslrootcert={self.authority}"
        self.tls = ssl.create_default_context(cafile=self.authority)
        self.query = f"SELECT k, sum(v) AS total FROM {self.stream} < VISIBLE '1 min' ADVANCE '1 min' > GROUP BY k"
        self.creates = [
            f"CREATE STREAM {self.stream} (k text, v integer, ts timestamptz CQTIME) TYPE ARCHIVED",
            f"CREATE ACTIVE TABLE {self.table} APPEND AS {self.query}",
        ]
        self.declare = f"DECLARE c CURSOR FOR {self.query}"
        self.advance = f"ADVANCE STREAM {self.stream} BY '1 minute'"


@pytest.fixture
def story(secure_server):
    story = Story(secure_server)
    with psycopg.connect(story.dsn, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {story.schema}")
        yield story
        connection.execute(f"DROP SCHEMA {story.schema} CASCADE")


def run(command, text="", **environment):
    finished = subprocess.run(
        command, input=text, env=os.environ | environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert finished.returncode == 0, finished.stderr
    return finished


def test_psql(story, psql):
    copy = f"COPY {story.stream} FROM STDIN (FORMAT csv);\na,1,{T0}\na,5,{T0}\n\\.\nSELECT 1 / 0"
    script = [*story.creates, story.declare, copy, story.advance, "FETCH 1 FROM c", f"TABLE {story.table};"]
    finished = run([psql, "-XqAt", story.dsn], ";\n".join(script))
    assert finished.stdout.split() == ["a|6", "a|6"]
    assert re.findall("ERROR: +(.*)", finished.stderr) == ["division by zero"]


def test_psql_describes_the_catalog(story, psql):
    schema = story.schema
    creates = [
        *story.creates,
        f"CREATE TABLE {schema}.t (id integer PRIMARY KEY, name varchar(5) NOT NULL DEFAULT 'x' CHECK (name <> ''))",
        f"CREATE VIEW {schema}.v AS SELECT id FROM {schema}.t;",
    ]
    run([psql, "-Xq", "-v", "ON_ERROR_STOP=1", story.dsn], ";\n".join(creates))
    for command, shown in {
        rf"\dt {schema}.*": ["|s|", "|t|", "|totals|"],
        rf"\dv {schema}.*": ["|v|view|"],
        rf"\d {schema}.s": ["v|integer||", "ts|timestamp with time zone||not null"],
        rf"\d+ {schema}.t": ["name|character varying(5)||not null|'x'", "PRIMARY KEY, btree (id)", "CHECK (name <>"],
        rf"\d+ {schema}.v": ["SELECT id FROM"],
        r"\dn": [schema, "public"],
        r"\l": ["UTF8"],
        r"\du": ["Superuser"],
        r"\df": ["(0 rows)"],
    }.items():
        finished = run([psql, "-XA", story.dsn, "-c", command])
        assert all(text in finished.stdout + finished.stderr for text in shown), finished.stdout


def test_psycopg(story):
    with psycopg.connect(story.dsn) as connection:
        for statement in story.creates:
            connection.execute(statement)
        connection.commit()
        with pytest.raises(psycopg.errors.DivisionByZero), connection.transaction():
            connection.execute("SELECT 1 / %s", [0])
        with connection.cursor("named", binary=True) as cursor:
            cursor.execute(story.query)
            with connection.cursor().copy(f"COPY {story.stream} FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(["text", "int4", "timestamptz"])
                for row in ROWS:
                    copy.write_row(row)
            connection.execute(story.advance)
            assert cursor.fetchmany(1) == TOTALS
        assert connection.execute(f"SELECT * FROM {story.table}").fetchall() == TOTALS


def test_psycopg_with_asyncio(story):
    async def tell():
        async with await psycopg.AsyncConnection.connect(story.dsn, autocommit=True) as connection:
            for statement in (*story.creates, f"LISTEN {story.stream}"):
                await connection.execute(statement)
            with pytest.raises(psycopg.errors.UndefinedColumn):
                await connection.execute("SELECT nothing")
            async with connection.cursor("named", withhold=True) as cursor:
                await cursor.execute(story.query)
                async with connection.pipeline():
                    await connection.cursor().executemany(f"INSERT INTO {story.stream} VALUES (%s, %s, %s)", ROWS)
                await connection.execute(story.advance)
                assert await cursor.fetchmany(1) == TOTALS
            assert await (await connection.execute(f"SELECT * FROM {story.table}")).fetchall() == TOTALS
            heard = [json.loads(each.payload) async for each in connection.notifies(stop_after=3, timeout=PATIENCE)]
            assert heard == [{"k": k, "v": v, "ts": ts.isoformat()} for k, v, ts in ROWS]

    asyncio.run(tell())


def test_asyncpg_with_a_pool(story):
    async def tell():
        async with asyncpg.create_pool(story.url, ssl=story.tls, min_size=2, max_size=2) as pool:
            for statement in story.creates:
                await pool.execute(statement)
            with pytest.raises(asyncpg.DivisionByZeroError):
                await pool.fetch("SELECT 1 / $1", 0)
            async with pool.acquire() as reader, reader.transaction():
                await reader.execute(story.declare)
                await pool.executemany(f"INSERT INTO {story.stream} VALUES ($1, $2, $3)", ROWS[:2])
                await pool.copy_records_to_table("s", schema_name=story.schema, records=ROWS[2:])
                await pool.execute(story.advance)
                assert [tuple(row) for row in await reader.fetch("FETCH 1 FROM c")] == TOTALS
                portal = await reader.cursor(f"SELECT v FROM {story.stream} < NOW START AT '{T0}' > WHERE v > $1", 0)
                assert await portal.forward(1) == 1
                assert [row["v"] for row in await portal.fetch(2)] == [2, 3]
            rows = await pool.fetch(f"SELECT * FROM {story.table} WHERE k = ANY($1) AND total + $2 > 6", ["a"], 1)
            assert [tuple(row) for row in rows] == TOTALS

    asyncio.run(tell())


@pytest.mark.parametrize(
    ("query", "value", "expected"),
    [
        ("SELECT 1 <> ALL($1)", [2], True),
        ("SELECT CASE WHEN $1 THEN 1 END", True, 1),
        ("SELECT round(1.234, $1)", 1, Decimal("1.2")),
        ("SELECT lag(1, $1) OVER ()", 0, 1),
        ("SELECT count(*) OVER (ROWS $1 PRECEDING)", 2, 1),
        ("SELECT percentile_cont($1) WITHIN GROUP (ORDER BY 3.0)", 0.5, 3),
        ("SELECT 2 UNION SELECT $1 ORDER BY 1", 1, 1),
        ("SELECT current_setting($1::varchar)", "timezone", "UTC"),
        ("SELECT $1 > 0.0", Decimal("1e-12"), True),
    ],
)
def test_a_parameter_takes_the_type_of_its_place(shared_server, query, value, expected):
    async def ask():
        connection = await asyncpg.connect(host="127.0.0.1", port=shared_server.ports["sql"])
        assert await connection.fetchval(query, value) == expected
        await connection.close()

    asyncio.run(ask())


def test_asyncpg_prepares_again_when_a_table_has_changed(story):
    async def ask():
        connection, t = await asyncpg.connect(story.url, ssl=story.tls), f"{story.schema}.t"
        for value in (1, 1.5):
            await connection.execute(f"DROP TABLE IF EXISTS {t}; CREATE TABLE {t} AS SELECT {value} AS a")
            assert await connection.fetchval(f"TABLE {t}") == value
        await connection.close()

    asyncio.run(ask())


def test_pg8000(story):
    with pg8000.dbapi.connect("test", "127.0.0.1", port=story.port, password=PASSWORD, ssl_context=story.tls) as link:
        cursor = link.cursor()
        with pytest.raises(pg8000.dbapi.DatabaseError, match="42703"):
            cursor.execute("SELECT nothing + %s", [0])
        link.rollback()
        for statement in (*story.creates, story.declare):
            cursor.execute(statement)
        cursor.executemany(f"INSERT INTO {story.stream} VALUES (%s, %s, %s)", ROWS[:2])
        cursor.execute(f"COPY {story.stream} FROM STDIN (FORMAT csv)", stream=[f"a,3,{T0}\n"])
        cursor.execute(story.advance)
        for statement in ("FETCH 1 FROM c", f"SELECT * FROM {story.table}"):
            cursor.execute(statement)
            assert [*map(tuple, cursor.fetchall())] == TOTALS


@pytest.mark.parametrize("driver", ["psycopg", "pg8000"])
def test_sqlalchemy_with_pandas(story, driver):
    engine, schema = sqlalchemy.create_engine(story.url.replace("://", f"+{driver}://", 1)), story.schema
    with engine.connect() as connection:
        with pytest.raises(sqlalchemy.exc.DatabaseError, match="division by zero"):
            connection.exec_driver_sql("SELECT 1 / 0")
        connection.rollback()
        for statement in (*story.creates, story.declare):
            connection.exec_driver_sql(statement)
        frame = pd.DataFrame(ROWS, columns=["k", "v", "ts"])
        frame.to_sql("s", connection, schema=schema, if_exists="append", index=False)
        connection.exec_driver_sql(story.advance)
        assert connection.exec_driver_sql("FETCH 1 FROM c").all() == TOTALS
        connection.commit()
    assert pd.read_sql_table("totals", engine, schema=schema).to_dict("records") == [{"k": "a", "total": 6}]
    for _ in range(2):
        frame.to_sql("copied", engine, schema=schema, if_exists="replace")
    assert pd.read_sql(f"SELECT k, v, ts FROM {schema}.copied ORDER BY v", engine).equals(frame)
    tables = sqlalchemy.MetaData()
    tables.reflect(engine, schema, views=True)
    assert sorted(table.name for table in tables.tables.values()) == ["copied", "s", "totals"]
    assert [column.type.python_type for column in tables.tables[story.stream].columns] == [str, int, datetime]
    engine.dispose()


def test_adbc(story):
    with adbc.connect(story.dsn, autocommit=True) as connection, connection.cursor() as cursor:
        for statement in (*story.creates, story.declare):
            cursor.executescript(statement)
        with pytest.raises(adbc.Error, match="does not exist"):
            cursor.execute("SELECT nothing")
        rows = pa.table({"k": ["a"] * 3, "v": pa.array([1, 2, 3], pa.int32()), "ts": [T0] * 3})
        cursor.adbc_ingest("s", rows, mode="append", db_schema_name=story.schema)
        cursor.executescript(story.advance)
        cursor.execute(f"SELECT * FROM {story.table}")
        assert cursor.fetchall() == TOTALS
        cursor.execute(f"SELECT *, 1.50 AS price FROM {story.stream} < NOW START AT '{T0}' > LIMIT 3")
        assert [(k, v, ts, Decimal(p)) for k, v, ts, p in cursor.fetchall()] == [(*row, 1.5) for row in ROWS]
        cursor.adbc_statement.set_options(**{"adbc.postgresql.use_copy": "false"})
        cursor.execute("FETCH 1 FROM c")
        assert cursor.fetchall() == TOTALS
        assert connection.adbc_get_table_schema("s", db_schema_filter=story.schema).names == ["k", "v", "ts"]


def test_node_postgres(story):
    needed((FOLDER / "node_modules" / "pg-cursor").exists(), "node-postgres (npm install in tests/drivers)")
    login = {"PGHOST": "localhost", "PGPORT": str(story.port), "PGUSER": "test", "PGPASSWORD": PASSWORD}
    tls = {"PGSSLMODE": "verify-full", "NODE_EXTRA_CA_CERTS": str(story.authority)}
    assert run([program("node"), FOLDER / "story.js", story.schema], **login, **tls).stdout == "done\n"


def test_jdbc(story):
    needed(JDBC_JAR.exists(), "PostgreSQL's JDBC driver (JDBC_JAR)")
    options = f"user=test&password={PASSWORD}&sslmode=verify-full&sslrootcert={story.authority}"
    url = f"jdbc:postgresql://127.0.0.1:{story.port}/test?{options}"
    java = Path(program("javac")).with_name("java")
    assert run([java, "-cp", JDBC_JAR, FOLDER / "Story.java", url, story.schema]).stdout == "done\n"
