"""A statement that is repeated must do what it does when it is planned afresh."""

import asyncio
import itertools
import random
import struct
import uuid
from datetime import datetime
from types import SimpleNamespace

import psycopg
import pyarrow as pa
import pytest

from tailrace.formats.values.binary import read_as_text
from tailrace.formats.values.plain import binary_as_text
from tailrace.ipc.budget import divide
from tailrace.ipc.channels import RuntimeClient
from tailrace.ipc.messages import Results
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.server.copies import Copies
from tailrace.sql.statements.commands import Lookup, Read
from tests.harness import text_rows

KEY = "0b9f6c1e-3a52-4d7e-8c11-5e2f7a9d4b60"
TIMES = ["2024-03-04 09:30:00", "2024-03-31T02:30:00.25", "2024-02-30 00:00:00", "2024-03-04 09:30:00-05:30"]
TEXTS = {
    "bool": ["t", "false", "yes", "2"],
    "int2": ["7", "-32768", "32768", " 7", "7.0"],
    "int4": ["7", "-0", "2147483648", "1_0", "\u0667"],
    "int8": ["7", "9007199254740993", "-9223372036854775808", "9223372036854775808"],
    "float4": ["0.1", "7", "1e39", "NaN"],
    "float8": ["0.1", "7", "-0", "2.5", "1.5e-07", "1e300", "inf", "x"],
    "numeric": ["7", "0.1", "-12.345", "1000", "0.1234567891", "NaN"],
    "text": ["7", "", "it's", "ééé", "four", "a\\ $1 */"],
    "uuid": [KEY, KEY.upper(), "7"],
    "date": ["2024-03-04", "2024-02-30", "0000-01-01", "3/4/2024", "infinity"],
    "timestamp": [*TIMES, "2024-03-04 24:00:00"],
    "timestamptz": [*TIMES, "0001-01-01 00:00:00+02"],
    "jsonb": ['{"b":1, "a":2}', "{"],
}
BINARIES = {
    "bool": [b"\1", b"\2", b""],
    "int2": [struct.pack("!h", 7), b"\7"],
    "int4": [struct.pack("!i", -(2**31))],
    "int8": [struct.pack("!q", 7)],
    "float8": [struct.pack("!d", each) for each in (0.1, 7, 1e300)],
    "text": [b"7", b"\xff"],
    "uuid": [uuid.UUID(KEY).bytes],
    "date": [struct.pack("!i", each) for each in (8829, 2**31 - 1)],
    "timestamp": [struct.pack("!q", each) for each in (762_859_800_000_000, -(2**63))],
    "timestamptz": [struct.pack("!q", 762_859_800_250_000)],
}
NUMBERS = ["int2", "int8", "float8", "numeric"]
# Each type of column, and the types of the parameters that it meets besides its own and none.
COLUMNS = {
    "bool": [],
    "int2": ["int8"],
    "int4 NOT NULL": NUMBERS,
    "int8": ["int2"],
    "float4": NUMBERS,
    "float8": NUMBERS,
    "numeric(5,2)": NUMBERS,
    "numeric": ["int8"],
    "text": ["int4"],
    "varchar(3)": ["text"],
    "char(3)": ["text"],
    "uuid": [],
    "date": ["timestamp"],
    "timestamp": ["date", "timestamptz"],
    "timestamptz": ["timestamp"],
    "jsonb": [],
}
_fresh = itertools.count()


def outcome(sql, text, values=(), kind=None, binary=False):
    oids = [types.named(kind).oid if kind else 0] * len(values)
    result = sql.pgconn.exec_params(text.encode(), values, oids, [binary] * len(values))
    columns = [(result.fname(n), result.ftype(n), result.fmod(n)) for n in range(result.nfields)]
    rows = [[result.get_value(row, n) for n in range(result.nfields)] for row in range(result.ntuples)]
    return [result.error_field(ord(code)) for code in "CMDHP"], result.command_status, columns, rows


def afresh(text):
    return f"{text} -- {next(_fresh)}"


def parameters(column):
    """Yield a type, whether it is binary, and a value. NULLs come first, and earn the statement its plan."""
    own = column.split()[0].split("(")[0].replace("varchar", "text").replace("char", "text")
    for kind in dict.fromkeys([None, own, *COLUMNS[column]]):
        yield from [(kind, False, None)] * 3
        yield from ((kind, False, text.encode()) for text in TEXTS[kind or own])
        yield from ((kind, True, data) for data in BINARIES.get(kind, ()))


@pytest.mark.parametrize(
    ("column", "zone"), [*((each, "UTC") for each in COLUMNS), ("timestamp", "CET"), ("timestamptz", "CET")]
)
def test_values_are_stored_and_compared_alike(sql, schema, column, zone):
    sql.execute(f"SET TimeZone = '{zone.replace('CET', 'Europe/Paris')}'")
    for name in ("kept", "fresh"):
        sql.execute(f"CREATE STREAM {schema}.{name} (v {column}, ts timestamp CQTIME SYSTEM) TYPE ARCHIVED")
    for kind, binary, value in parameters(column):
        # The names take the same room, so that errors have the same positions.
        kept = outcome(sql, f"INSERT INTO {schema}.kept  VALUES ($1)", [value], kind, binary)
        fresh = outcome(sql, afresh(f"INSERT INTO {schema}.fresh VALUES ($1)"), [value], kind, binary)
        assert kept == fresh, (kind, value)
    kept, fresh = (text_rows(sql.execute(f"SELECT v FROM {schema}.{s} ORDER BY cqseq")) for s in ("kept", "fresh"))
    assert kept
    assert kept == fresh

    query = f"SELECT v FROM {schema}.kept WHERE v = $1" + " OR NOT (v <= $1)" * (column != "jsonb")
    for kind, binary, value in parameters(column):
        assert outcome(sql, query, [value], kind, binary) == outcome(sql, afresh(query), [value], kind, binary)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT n FROM {} WHERE n IN ($1, 3) OR n BETWEEN $1 AND $2 ORDER BY n LIMIT $2 OFFSET $1",
        "SELECT a.n FROM {0} a JOIN {0} b ON a.n = b.n AND b.n > $1::integer WHERE $2 <> a.n ORDER BY 1",
        "SELECT n FROM {} WHERE n::text = $1::varchar(1) OR n = $2 ORDER BY n",
        "SELECT round(n / 7.0, $1), $2 FROM {} ORDER BY n",
        "SELECT n = $1 FROM {} ORDER BY n = $2, n",
        "SELECT *, m AS k FROM {} x WHERE x.n = $1 AND m = $2",
        "SELECT *, m AS k FROM {} x WHERE x.n = $2",
        "TRUNCATE {}",
        "DELETE FROM {} WHERE n = $1 AND n = $2 AND n < 0",
        "UPDATE {} SET m = $1 WHERE n = $2 RETURNING n, m",
        "INSERT INTO {} VALUES (0, $1), (1, $2) ON CONFLICT (n) DO UPDATE SET m = excluded.m RETURNING *",
    ],
)
def test_parameters_in_other_places(sql, schema, query):
    sql.execute(f"CREATE TABLE {schema}.t (n int PRIMARY KEY, m int)")
    sql.execute(f"INSERT INTO {schema}.t SELECT n, n FROM generate_series(0, 12) n")
    query = query.format(f"{schema}.t")
    for kind in (None, "int4"):
        for values in (
            [b"1", b"2"],
            [b"2", b"2"],
            [b"0", b"5"],
            [b"12", b"1"],
            [None, b"3"],
            [b"1", None],
            [b"-1", b"x"],
        ):
            assert outcome(sql, query, values, kind) == outcome(sql, afresh(query), values, kind)


@pytest.mark.parametrize("kind", [each for each in BINARIES if each != "text"])
def test_one_binary_value_reads_as_in_a_column(kind):
    sql_type, chance = types.named(kind), random.Random(5)
    numbers = (
        chance.getrandbits(chance.randint(1, 8 * sql_type.size - 1)) * chance.choice((1, -1)) for _ in range(500)
    )
    data = [each.to_bytes(sql_type.size, signed=True) for each in numbers]
    if kind == "float8":
        data += [struct.pack("!d", round(chance.uniform(-9, 9), n % 17) * 10 ** (n % 23 - 6)) for n in range(500)]
    texts = {each: text for each in data if (text := binary_as_text(each, sql_type))}
    assert texts
    assert list(texts.values()) == read_as_text(pa.array(texts, pa.binary()), sql_type).to_pylist()


def repeated(sql, text, values=(), times=3):
    """Return the last answer, which comes from a kept plan."""
    return [sql.execute(text, values, prepare=True).fetchall() for _ in range(times)][-1]


def test_a_plan_follows_ddl_settings_and_the_clock(sql, schema, shared_server):
    query = f"SELECT *, current_setting('application_name') FROM {schema}.t WHERE n = %s"
    sql.execute(f"CREATE TABLE {schema}.t AS SELECT 1 AS n")
    assert repeated(sql, query, [1]) == [(1, "")]
    sql.execute("BEGIN; SET LOCAL application_name = 'x'")
    assert repeated(sql, query, [1]) == [(1, "x")]
    sql.execute("COMMIT")
    assert sql.execute(query, [1]).fetchall() == [(1, "")]
    with shared_server.connect() as other:
        other.execute(f"DROP TABLE {schema}.t")
        with pytest.raises(psycopg.errors.UndefinedTable):
            sql.execute(query, [1])
        other.execute(f"CREATE VIEW {schema}.t AS SELECT 1 AS n, 2 AS m")
    assert repeated(sql, query, [1]) == [(1, 2, "")]

    sql.execute(f"CREATE STREAM {schema}.s (n int, ts timestamptz CQTIME) TYPE ARCHIVED")
    times = []
    for n in range(4):
        with sql.transaction():
            sql.execute(f"INSERT INTO {schema}.s VALUES (%s, now())", [n])
            times += sql.execute("SELECT now()").fetchall()
    assert len(set(times)) == 4
    assert sql.execute(f"SELECT ts FROM {schema}.s ORDER BY n").fetchall() == times
    sql.execute("SET default_transaction_read_only = on")
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        sql.execute(f"INSERT INTO {schema}.s VALUES (%s, now())", [5])
    sql.execute("RESET ALL")


def test_a_plan_follows_rights(secure_server):
    with secure_server.connect() as sql:
        sql.execute("CREATE TABLE priced (n int PRIMARY KEY); CREATE STREAM priced_at (ts timestamp CQTIME)")
        sql.execute("CREATE ROLE pricer LOGIN PASSWORD 'p'")
        sql.execute("GRANT SELECT ON priced TO pricer; GRANT INSERT ON priced_at TO pricer")
        statements = {
            "SELECT n FROM priced WHERE n = %s": [1],
            "INSERT INTO priced_at VALUES (%s)": [datetime(2024, 1, 1)],
        }
        with secure_server.connect(user="pricer", password="p") as own:
            for text, values in [*statements.items()] * 20:
                own.execute(text, values)
            for change, state in (
                ("REVOKE SELECT ON priced FROM pricer; REVOKE INSERT ON priced_at FROM pricer", "42501"),
                ("DROP ROLE pricer", "28000"),
            ):
                sql.execute(change)
                for text, values in [*statements.items()] * 3:
                    with pytest.raises(psycopg.Error) as raised:
                        own.execute(text, values)
                    assert raised.value.sqlstate == state
        sql.execute("DROP TABLE priced; DROP STREAM priced_at")


def test_lookups_see_each_commit_and_their_own_writes(sql, schema, shared_server):
    sql.execute(f"CREATE TABLE {schema}.t (a int, b text, v int[], w int, PRIMARY KEY (b, a))")
    keys, chance = list(itertools.product((-3, 0, 70_000), ("", "Z", "a", "é", "\uffff", "😀"))), random.Random(2)
    query, rows = f"SELECT w, v FROM {schema}.t WHERE a = %s::int AND (%s = b) LIMIT 1", {}
    queries = [query, query.replace("::int", "")]

    def check(session, expected):
        for key in [*keys, (None, "a"), (0, None), (2**31 - 1, "b")] * 2:
            answer = session.execute(chance.choice(queries), key).fetchall()
            assert answer == ([(expected[key], [expected[key]])] if key in expected else [])

    with shared_server.connect() as writer:
        for turn in range(6):
            changed = rows | dict.fromkeys(chance.sample(keys, 5), turn)
            del changed[chance.choice(list(changed))]
            check(sql, rows)
            writer.execute(f"BEGIN; DELETE FROM {schema}.t")
            for key, value in changed.items():
                writer.execute(f"INSERT INTO {schema}.t VALUES (%s, %s, %s, %s)", [*key, [value], value])
            check(writer, changed)
            check(sql, rows)
            writer.execute("ROLLBACK" if turn == 3 else "COMMIT")
            rows = rows if turn == 3 else changed
        check(sql, rows)


def test_commits_do_not_make_lookups_read_a_large_table_again_and_again(tmp_path):
    columns, read = (Column("body", types.TEXT), Column("id", types.BIGINT)), []
    rows = pa.table({"body": ["x" * 50_000] * 1000, "id": range(1000)})
    lookup = Lookup(Read("SELECT", columns, (SimpleNamespace(oid=1),)), [7])

    async def answer(message):
        read.append(count := min(len(rows), int(message.sql.split()[-1])))
        runtime.channels[message.channel].receive(Results(message.channel, rows.take(list(range(count))), None))
        runtime.channels[message.channel].end(None)
        return count

    async def run():
        copies = Copies()
        for _ in range(30):
            for _ in range(10):
                assert copies.find(lookup, runtime) is None
                await asyncio.sleep(0)
            with copies.changing([1]):
                pass

    runtime = RuntimeClient(tmp_path, divide(None))
    runtime.link = SimpleNamespace(request=answer)
    asyncio.run(run())
    assert 0 < sum(read) < 100
