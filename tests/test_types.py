"""Every type goes in by every way, and comes out by every way, as it went."""

import asyncio
import csv
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import ip_interface, ip_network

import asyncpg
import pyarrow as pa
import pytest

from tailrace.formats.values.binary import read_as_text
from tailrace.model import types
from tailrace.model.errors import SqlError
from tests.harness import text_rows

# The type, its text, and the value that drivers give for that.
SAMPLES = [
    ("smallint", "-32768", -32768),
    ("integer", "2147483647", 2**31 - 1),
    ("bigint", "-9223372036854775808", -(2**63)),
    ("real", "1.5", 1.5),
    ("double precision", "-Infinity", float("-inf")),
    ("numeric(20,4)", "-1234567890123456.0001", Decimal("-1234567890123456.0001")),
    ("numeric", "0.00005", Decimal("0.00005")),
    ("text", 'é, "quoted" \\', 'é, "quoted" \\'),
    ("varchar(3)", "abc", "abc"),
    ("char(3)", "a  ", "a  "),
    ("boolean", "t", True),
    ("date", "1969-12-31", date(1969, 12, 31)),
    ("time", "23:59:59.000001", time(23, 59, 59, 1)),
    ("timestamp", "1999-12-31 23:59:59.5", datetime(1999, 12, 31, 23, 59, 59, 500_000)),
    ("timestamptz", "2026-01-05 09:00:00+00", datetime(2026, 1, 5, 9, tzinfo=UTC)),
    ("interval", "2 days 00:00:01.5", timedelta(days=2, seconds=1.5)),
    ("uuid", "00112233-4455-6677-8899-aabbccddeeff", uuid.UUID("00112233445566778899aabbccddeeff")),
    ("bytea", "\\x00ff5c", b"\0\xff\\"),
    ("json", '{"b":1,  "a":[]}', {"b": 1, "a": []}),
    ("jsonb", '{"a": [1.50, null], "bb": "é"}', {"a": [1.5, None], "bb": "é"}),
    ("inet", "10.1.2.3/8", ip_interface("10.1.2.3/8")),
    ("cidr", "2001:db8::/32", ip_network("2001:db8::/32")),
    ("integer[]", "{1,NULL,3}", [1, None, 3]),
    ("text[]", '{a,"b c","",NULL,"NULL"}', ["a", "b c", "", None, "NULL"]),
    ("numeric(4,2)[]", "{1.50}", [Decimal("1.50")]),
    ("timestamp[]", "{}", []),
    ("inet[]", "{::1/64}", [ip_interface("::1/64")]),
]
COLUMNS = ", ".join(f"c{index} {name}" for index, (name, _, _) in enumerate(SAMPLES))
NAMES = ", ".join(f"c{index}" for index in range(len(SAMPLES)))
TEXTS, VALUES = (tuple(sample[index] for sample in SAMPLES) for index in (1, 2))
NULLS = (None,) * len(SAMPLES)
CSV_ROW = ",".join('"' + text.replace('"', '""') + '"' for text in TEXTS)


@pytest.mark.parametrize("kind", ["TABLE", "STREAM"])
def test_rows_come_out_of_the_wire_as_they_went_in(shared_server, sql, schema, kind):
    t, stamp = f"{schema}.t", ", ts timestamp CQTIME SYSTEM) TYPE ARCHIVED" if kind == "STREAM" else ")"
    sql.execute(f"CREATE {kind} {t} ({COLUMNS}{stamp}")
    for row in (TEXTS, NULLS):
        sql.execute(f"INSERT INTO {t} ({NAMES}) VALUES ({', '.join(['%s'] * len(row))})", row)
    for name in ("text", "csv", "binary"):
        with sql.cursor().copy(f"COPY (SELECT {NAMES} FROM {t} LIMIT 2) TO STDOUT (FORMAT {name})") as copy:
            data = b"".join(copy)
        with sql.cursor().copy(f"COPY {t} ({NAMES}) FROM STDIN (FORMAT {name})") as copy:
            copy.write(data)

    async def copy_through_parameters():
        connection = await asyncpg.connect(host="127.0.0.1", port=shared_server.ports["sql"])
        places = ", ".join(f"${number + 1}" for number in range(len(SAMPLES)))
        rows = await connection.fetch(f"SELECT {NAMES} FROM {t} LIMIT 2")
        await connection.executemany(f"INSERT INTO {t} ({NAMES}) VALUES ({places})", rows)
        await connection.close()

    asyncio.run(copy_through_parameters())
    assert text_rows(sql.execute(f"SELECT {NAMES} FROM {t}")) == [TEXTS, NULLS] * 5
    assert sql.execute(f"SELECT {NAMES} FROM {t}", binary=True).fetchall() == [VALUES, NULLS] * 5


def test_rows_go_from_the_ingress_port_through_windows_and_a_restart(server):
    keys = NAMES.replace("c18, ", "")
    with server.connect() as sql:
        sql.execute(f"CREATE STREAM s ({COLUMNS}, ts timestamp CQTIME)")
        sql.execute(f"CREATE ACTIVE TABLE last REPLACE AS SELECT {NAMES} FROM s < VISIBLE 1 ROWS >")
        grouped = f"SELECT {keys}, count(*) FROM s < VISIBLE '1 hour' ADVANCE '1 hour' > GROUP BY {keys}"
        sql.execute(f"CREATE ACTIVE TABLE groups APPEND AS {grouped}")
    with server.dial("egress") as reader, reader.makefile(encoding="utf-8") as lines:
        reader.sendall(b"s\n")
        lines.readline()
        assert server.send(f"s\n{CSV_ROW},2026-01-05 09:00:00\n")[0].startswith("OK accepted=1 ")
        assert tuple(next(csv.reader(lines))[:-1]) == TEXTS
    server.stop()
    server.start()
    server.send(f"s\n{CSV_ROW},2026-01-05 09:00:01\n\\advance 2026-01-05 10:00:00\n")
    with server.connect() as sql:
        assert text_rows(sql.execute("TABLE last")) == [TEXTS]
        assert text_rows(sql.execute("TABLE groups")) == [(*TEXTS[:18], *TEXTS[19:], "2")]


@pytest.mark.parametrize("microseconds", [-1, 86_400_000_001, 2**62])
def test_a_binary_time_outside_the_day_is_refused(microseconds):
    with pytest.raises(SqlError, match="incorrect binary data format for type time"):
        read_as_text(pa.array([microseconds.to_bytes(8, signed=True)]), types.TIME)
