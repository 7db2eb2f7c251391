"""Avro containers: their types, their schemas' changes, and damage."""

import bz2
import json
import lzma
import sys
import zlib
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace.formats.avro import codecs, records
from tailrace.formats.avro.decoder import read_tables
from tailrace.formats.decoders import decoder_for, feed_some
from tailrace.formats.layouts import layout_of
from tailrace.formats.values.render import render_columns
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError
from tailrace.model.feeds import OpField
from tailrace.model.types import (
    BIGINT,
    BOOLEAN,
    BYTEA,
    DATE,
    DOUBLE,
    INTEGER,
    INTERVAL,
    JSON,
    JSONB,
    NUMERIC,
    REAL,
    SMALLINT,
    TEXT,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    UUID,
    SqlType,
)
from tests.avro_files import blocks_of, container, encoded, framed, logical, record

AVRO = layout_of({"format": "avro"}, "csv")
N = Column("n", BIGINT)
NUMBERS = record(n="long")
NOON = 1_767_614_400
"""2026-01-05 12:00:00"""


def read(data, *columns, cut=None, layout=AVRO):
    """Return the rows as text, and the refusals. With a `cut`, each piece goes to a decoder that is restored."""
    decoder, events = decoder_for(columns, layout, on_port=True), []
    for start in range(0, len(data), cut or len(data)):
        events += decoder.feed(data[start : start + (cut or len(data))])
        saved, decoder = json.dumps(decoder.save()), decoder_for(columns, layout, on_port=True)
        decoder.restore(json.loads(saved))
    events += decoder.finish(clean=True)
    texts = [[each.to_pylist() for each in render_columns(event.rows, columns)] for event in events]
    return [row for each in texts for row in zip(*each, strict=True)], [r for e in events for r in e.refusals]


def numbers(data, **options):
    rows, refusals = read(data, N, **options)
    return [int(n) for (n,) in rows], [(each.line, each.detail) for each in refusals]


def rows_of(*values):
    return [{"n": n} for n in values]


def fixed(size, **more):
    return {"type": "fixed", "name": "F", "size": size, **more}


def array(items):
    return {"type": "array", "items": items}


def connect(stored, name):
    return {"type": stored, "connect.name": name}


PRICE = logical("bytes", "decimal", precision=9, scale=2)
SIDE = {"type": "enum", "name": "Side", "symbols": ["BUY", "SELL"]}
MILLIS = logical("long", "timestamp-millis")
VARIABLE = record("V", scale="int", value="bytes") | {"connect.name": "io.debezium.data.VariableScaleDecimal"}
INNER = record("Inner", at=MILLIS, price=PRICE, tags=array(["null", "string"]), any=["long", "string", "null"])
WIDE = "-" + "1234567890" * 9 + ".25"


@pytest.mark.parametrize(
    ("avro", "value", "sql_type", "expected"),
    [
        ("boolean", True, BOOLEAN, "t"),
        ("int", -7, SMALLINT, "-7"),
        ("long", 2**63 - 1, NUMERIC, str(2**63 - 1)),
        ("int", 7, DOUBLE, "7"),
        ("float", 0.1, DOUBLE, "0.1"),
        ("double", float("-inf"), REAL, "-Infinity"),
        ("string", "Zoë", BYTEA, "\\x5a6fc3ab"),
        ("bytes", "Zoë".encode(), TEXT, "Zoë"),
        ("string", '{"a":1}', JSONB, '{"a": 1}'),
        ([], None, INTEGER, None),
        (fixed(2), b"\0\xff", BYTEA, "\\x00ff"),
        (SIDE, "SELL", TEXT, "SELL"),
        (SIDE, "SELL", JSONB, '"SELL"'),
        (PRICE, Decimal("-0.05"), SqlType("numeric", 9, 2), "-0.05"),
        (PRICE, Decimal("1.50"), DOUBLE, "1.5"),
        (fixed(8, logicalType="decimal", precision=18, scale=10), Decimal("-1e-10"), TEXT, "-0.0000000001"),
        (logical("bytes", "decimal", precision=92, scale=2), Decimal(WIDE), NUMERIC, WIDE),
        (logical("bytes", "big-decimal"), b"\4\x30\x39\6", NUMERIC, "12.345"),
        (VARIABLE, {"scale": 3, "value": b"\x30\x39"}, NUMERIC, "12.345"),
        (logical("int", "date"), date(1969, 12, 31), DATE, "1969-12-31"),
        (logical("int", "time-millis"), 34_200_250, TIME, "09:30:00.25"),
        (logical("long", "time-micros"), 1, TIME, "00:00:00.000001"),
        (MILLIS, NOON * 1000 + 1, TIMESTAMPTZ, "2026-01-05 12:00:00.001+00"),
        (MILLIS, NOON * 1000, DATE, "2026-01-05"),
        (logical("long", "timestamp-micros"), -1, TIMESTAMP, "1969-12-31 23:59:59.999999"),
        (logical("long", "timestamp-nanos"), NOON * 10**9 + 1500, TIMESTAMP, "2026-01-05 12:00:00.000002"),
        (logical("long", "local-timestamp-millis"), NOON * 1000, TIMESTAMP, "2026-01-05 12:00:00"),
        (connect("long", "io.debezium.time.MicroTimestamp"), NOON * 10**6, TIMESTAMP, "2026-01-05 12:00:00"),
        (connect("long", "io.debezium.time.MicroDuration"), 90 * 10**6, INTERVAL, "00:01:30"),
        (
            connect("string", "io.debezium.time.ZonedTimestamp"),
            "2026-01-05T13:00:00+01:00",
            TIMESTAMPTZ,
            "2026-01-05 12:00:00+00",
        ),
        (logical("string", "uuid"), "0" * 32, UUID, "00000000-0000-0000-0000-000000000000"),
        (fixed(16, logicalType="uuid"), bytes(range(16)), UUID, "00010203-0405-0607-0809-0a0b0c0d0e0f"),
        (
            fixed(12, logicalType="duration"),
            b"\x0e\0\0\0\2\0\0\0\xdc\5\0\0",
            INTERVAL,
            "1 year 2 mons 2 days 00:00:01.5",
        ),
        (logical("long", "of-its-own"), 5, INTEGER, "5"),
        (["long", "string"], "12", INTEGER, "12"),
        (["long", "string"], "12", JSONB, '"12"'),
        (["string", "double"], 1.5, TEXT, "1.5"),
        (array(["null", "long"]), [1, None], INTEGER.as_array, "{1,NULL}"),
        (array("string"), ['a "b"', "NULL", ""], TEXT.as_array, '{"a \\"b\\"","NULL",""}'),
        (array(MILLIS), [0], TIMESTAMP.as_array, '{"1970-01-01 00:00:00"}'),
        (array("bytes"), [b"\xff"], BYTEA.as_array, '{"\\\\xff"}'),
        (array(array("double")), [[1.5, float("nan")], []], TEXT, '[[1.5,"NaN"],[]]'),
        ({"type": "map", "values": "bytes"}, {'"\n': b"\1"}, JSON, '{"\\"\\n":"\\\\x01"}'),
        (
            INNER,
            {"at": 0, "price": Decimal("1.50"), "tags": ["é", None], "any": 3},
            JSON,
            '{"at":"1970-01-01T00:00:00+00:00","price":1.50,"tags":["é",null],"any":3}',
        ),
    ],
)
def test_values(avro, value, sql_type, expected):
    schema = record(v=["null", *(avro if isinstance(avro, list) else [avro])])
    data = container(schema, [{"v": None}, {"v": value}])
    assert read(data, Column("v", sql_type)) == ([(None,), (expected,)], [])
    assert sum(len(batch.rows) for _, batch in read_tables([data], AVRO)) == 2


@pytest.mark.parametrize(
    ("avro", "stored", "good", "bad", "sql_type", "cause"),
    [
        (MILLIS, "long", 0, 2**62, TIMESTAMP, "out of range"),
        (logical("int", "date"), "int", 0, 2**31 - 1, TEXT, "out of range"),
        (logical("int", "time-millis"), "int", 0, -1, TIME, "out of range"),
        (array(MILLIS), array("long"), [0, 1], [0, -(2**63)], JSONB, "out of range"),
        (SIDE, "int", 1, 2, TEXT, "out of range"),
        (PRICE, "bytes", b"\1", b"\x7f\xff", SqlType("numeric", 4, 2), "out of range"),
        (PRICE, "bytes", b"\1", b"\1" * 5000, NUMERIC, "out of range"),
        ("long", "long", 1, 2**31, INTEGER, "out of range"),
        ("long", "long", None, NOON * 1000, TIMESTAMP, "TIME_FORMAT"),
        ("string", "bytes", b"a", b"\xff", TEXT, "invalid byte sequence"),
        ("string", "bytes", b"a", b"a\0", TEXT, "invalid byte sequence"),
        ("string", "string", "ab", "abc", SqlType("character varying", 2), "too long"),
    ],
)
def test_a_bad_value_costs_only_its_row(avro, stored, good, bad, sql_type, cause):
    body = b"".join(encoded(["null", stored], each) for each in (good, bad, good))
    data = framed({"avro.schema": json.dumps(record(v=["null", avro]))}, (3, body))
    rows, [refusal] = read(data, Column("v", sql_type))
    assert (len(rows), refusal.line) == (2, 2)
    assert cause in refusal.detail and '(column "v")' in refusal.detail and refusal.raw.startswith('{"v": ')


def test_a_delete_needs_only_its_key():
    data = container(record(op="string", n="long", at=MILLIS), [{"op": op, "n": 1, "at": 2**62} for op in "du"])
    rows, refusals = read(data, OpField("op", TEXT, not_null=True, key=("n",)), N, Column("at", TIMESTAMP))
    assert (rows, [each.line for each in refusals]) == ([("d", "1", None)], [2])


def test_schemas_change_from_one_container_to_the_next():
    columns = (N, Column("price", DOUBLE), Column("venue", TEXT, not_null=True, default="'none'"))
    renamed = {"field": {"type": "double", "aliases": ["price"]}}
    data = (
        container(record(N="int", Price="float", gone="string"), [{"N": 1, "Price": 1.5, "gone": "x"}])
        + container(record(venue="string", cost=renamed, n="long"), [{"venue": "X", "cost": 2.5, "n": 2}])
        + container(NUMBERS, rows_of(3))
    )
    assert read(data, *columns, cut=50) == ([("1", "1.5", "none"), ("2", "2.5", "X"), ("3", None, "none")], [])


def test_a_union_of_records():
    schema = [record("A", n="int", a="string"), record("B", n="string")]
    data = container(schema, [("A", {"n": 1, "a": "x"}), ("B", {"n": "2"}), ("B", {"n": "two"})])
    rows, [refusal] = read(data, N, Column("a", TEXT, default="'none'"))
    assert (rows, refusal.line) == ([("1", "x"), ("2", "none")], 3)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"n\n1\n", "not an Avro container"),
        (container(NUMBERS)[:-1], "ends inside its header"),
        (container(record(m="long"), [{"m": 1}]), 'no field "n", but only m'),
        (container(record(n=["null", "Row"])), "contains itself"),
        (container(record(n=array("null"))), "take no bytes"),
        (framed({"avro.schema": '"long"', "avro.codec": "lzo"}), "codec 'lzo'"),
        (framed({"avro.schema": '{"type": "record"}'}), "not valid"),
        (framed({"avro.schema": "[" * 100_000}), "not valid"),
        (framed({"avro.schema": '"Other"'}), 'does not define the type "Other"'),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_ends_a_feed(data, message):
    with pytest.raises(SqlError, match=message):
        read(data, N)


def test_a_schema_cannot_multiply_itself():
    schema = "long"
    for level in range(30):
        schema = record(f"R{level}", a=schema, b=f"R{level - 1}" if level else "long")
    with pytest.raises(SqlError, match="over 20000 types"):
        read(framed({"avro.schema": json.dumps(schema)}), N)


COMPRESSORS = {
    "null": bytes,
    "deflate": lambda data: zlib.compress(data, wbits=-15),
    "snappy": lambda data: pa.compress(data, "snappy", asbytes=True) + zlib.crc32(data).to_bytes(4, "big"),
    "zstandard": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
}


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_a_block_that_is_cut_short_or_inflates_too_far_costs_only_itself(codec, monkeypatch):
    monkeypatch.setattr(codecs, "MAX_BLOCK_BYTES", 1000)
    good, large = COMPRESSORS[codec](b"\2\4"), COMPRESSORS[codec](bytes(1001))
    blocks = [(2, good), (2, good[:-1]), (1001, large), (2, good)]
    taken, refusals = numbers(framed({"avro.schema": json.dumps(NUMBERS), "avro.codec": codec}, *blocks))
    assert (taken, [line for line, _ in refusals]) == ([1, 2, 1, 2], [3, 5])
    assert "skipped the 2 records" in refusals[0][1] and "over 64 MiB" in refusals[1][1]


@pytest.mark.parametrize("cut", [None, 7])
def test_damage_to_any_byte_of_a_block_costs_only_that_block(cut):
    schema = {"avro.schema": json.dumps(NUMBERS), "avro.codec": "snappy"}
    blocks = [(2, COMPRESSORS["snappy"](each)) for each in (b"\2\4", b"\6\x08", b"\x0a\x0c", b"\x0e\x10")]
    data = framed(schema, *blocks)
    for place in range(len(framed(schema, *blocks[:1])), len(framed(schema, *blocks[:2]))):
        for byte in (b"\x7e", b"\xff"):
            taken, refusals = numbers(data[:place] + byte + data[place + 1 :], cut=cut)
            assert (taken, [line for line, _ in refusals]) == ([1, 2, 5, 6, 7, 8], [3]), place


def test_bytes_with_no_marker_are_not_kept(monkeypatch):
    monkeypatch.setattr("tailrace.formats.avro.container.MAX_BLOCK_BYTES", 100)
    header, first, second = blocks_of(NUMBERS, rows_of(1), rows_of(2))
    decoder = decoder_for((N,), AVRO, on_port=True)
    assert [each.malformed for each in decoder.feed(header, bytes(10_000))] == [1]
    assert len(decoder.save()["pending"]) < 100
    assert [each.rows["n"].to_pylist() for each in decoder.feed(first, second)] == [[2]]


def test_a_block_that_was_cut_off_uses_up_no_number_of_its_producer():
    decoder = decoder_for((N,), AVRO, on_port=True, numbered=True)
    whole, cut = *decoder.feed(container(NUMBERS, rows_of(1), rows_of(2))[:-1]), *decoder.finish(clean=True)
    assert (len(whole.rows), cut.malformed, len(cut.refused_lines)) == (1, 1, 0)


def test_a_large_block_is_read_in_parts(monkeypatch):
    monkeypatch.setattr(records, "_MAX_RECORD_BYTES", 101)
    assert numbers(container(NUMBERS, rows_of(*range(500)), codec="deflate")) == (list(range(500)), [])


def test_a_source_is_given_a_few_blocks_at_a_time(monkeypatch):
    monkeypatch.setattr("tailrace.formats.avro.container._WEIGHT_AT_ONCE", 4)
    data, decoder, taken = container(NUMBERS, *map(rows_of, range(5))) * 2, decoder_for((N,), AVRO, on_port=True), []
    while data:
        events, size = feed_some(decoder, data)
        taken.append([n for each in events for n in each.rows["n"].to_pylist()])
        data = data[size:]
    assert taken == [[0, 1], [2, 3], [4]] * 2


def test_no_python_runs_for_a_record_or_a_field():
    schema = record(n="long", side=SIDE, price=PRICE, inner=["null", INNER])
    inner = {"at": 0, "price": Decimal("1.50"), "tags": ["a"], "any": "b"}
    columns = (N, Column("side", TEXT), Column("price", NUMERIC), Column("inner", JSONB))

    def calls(count):
        data, made = container(schema, [{"n": 1, "side": "BUY", "price": Decimal(1), "inner": inner}] * count), []
        sys.setprofile(lambda frame, event, _: event == "call" and made.append(frame))
        try:
            events = list(decoder_for(columns, AVRO, on_port=True).feed(data))
        finally:
            sys.setprofile(None)
        assert sum(len(each.rows) for each in events) == count
        return len(made)

    calls(1)
    assert calls(2000) - calls(10) < 500
