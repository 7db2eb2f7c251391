"""Debezium's change events as a feed's rows. What those do to a table is in scripts/debezium.sql."""

import json
from base64 import b64encode

import pytest

from tailrace.formats.debezium.envelope import fields_for
from tailrace.formats.layouts import layout_of
from tailrace.formats.text.decoder import Decoder
from tailrace.formats.values.render import render
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.types import SqlType

LEFT_OUT = "__debezium_unavailable_value"
MONEY = SqlType("numeric", 10, 2)
DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}


def timed(name, kind="int64"):
    return {"type": kind, "name": f"io.debezium.time.{name}"}


def connect(name):
    return {"type": "int64", "name": f"org.apache.kafka.connect.data.{name}"}


def event(value, schema=None):
    payload = {"before": None, "after": {"id": 1, "v": value}, "source": {"table": "t"}, "op": "u", "ts_ms": 1}
    row = {"type": "struct", "fields": [{"type": "int32", "field": "id"}, {**(schema or {}), "field": "v"}]}
    whole = {"type": "struct", "fields": [{**row, "field": "before"}, {**row, "field": "after"}]}
    return {"schema": whole, "payload": payload} if schema else payload


def read(kind, *events, **options):
    """Return each row's value as text, or "kept", and then the causes of the refusals."""
    fields = fields_for((Column("id", types.INTEGER), Column("v", kind)), ("id",))
    decoder = Decoder(fields, layout_of({"envelope": "debezium", **options}, "csv"), True)
    [batch] = decoder.feed("".join(json.dumps(each) + "\n" for each in events).encode())
    texts = render(batch.rows["v"].combine_chunks(), kind).to_pylist()
    kept = [row.get("#unchanged v") for row in batch.rows.drop_columns("v").to_pylist()]
    return ["kept" if is_kept else text for text, is_kept in zip(texts, kept, strict=True)] + [
        each.detail for each in batch.refusals
    ]


@pytest.mark.parametrize(
    ("kind", "schema", "value", "expected"),
    [
        (types.DATE, timed("Date"), -1, "1969-12-31"),
        (types.DATE, connect("Date"), 10957, "2000-01-01"),
        (types.DATE, timed("IsoDate", "string"), "2000-01-01Z", "2000-01-01"),
        (types.DATE, timed("Timestamp"), 1740996000123, "2025-03-03"),
        (types.TEXT, timed("Date"), 10957, "2000-01-01"),
        (types.BIGINT, timed("Timestamp"), 1740996000123, "1740996000123"),
        (types.TIMESTAMP, timed("Timestamp"), 1740996000123, "2025-03-03 10:00:00.123"),
        (types.TIMESTAMP, connect("Timestamp"), -1, "1969-12-31 23:59:59.999"),
        (types.TIMESTAMPTZ, timed("MicroTimestamp"), 1740996000123456, "2025-03-03 10:00:00.123456+00"),
        (types.TIMESTAMP, timed("NanoTimestamp"), 1740996000123456700, "2025-03-03 10:00:00.123457"),
        (types.TIMESTAMP, timed("MicroTimestamp"), -9223372036832400000, "-infinity"),
        (
            types.TIMESTAMPTZ,
            timed("ZonedTimestamp", "string"),
            "2025-03-03T11:00:00.5+01:00",
            "2025-03-03 10:00:00.5+00",
        ),
        (types.TIME, timed("Time"), 3_600_500, "01:00:00.5"),
        (types.TIME, connect("Time"), 0, "00:00:00"),
        (types.TIME, timed("MicroTime"), 86_399_999_999, "23:59:59.999999"),
        (types.TIME, timed("MicroTime"), 86_400_000_000, "24:00:00"),
        (types.TIME, timed("ZonedTime", "string"), "10:00:00Z", "10:00:00"),
        (types.INTERVAL, timed("MicroTime"), -90_000_000_000, "-25:00:00"),
        (types.INTERVAL, timed("MicroDuration"), 90_000_001, "00:01:30.000001"),
        (types.INTERVAL, timed("Interval", "string"), "P1Y2M-3DT4H5M6.78S", "1 year 2 mons -3 days +04:05:06.78"),
        (MONEY, DECIMAL, "BOI=", "12.50"),
        (MONEY, DECIMAL, "1234", "-26588.24"),
        (MONEY, DECIMAL, 12.5, "12.50"),
        (MONEY, {"type": "string"}, "1234", "1234.00"),
        (types.DOUBLE, DECIMAL, "/w==", "-0.01"),
        (types.NUMERIC, DECIMAL, b64encode((10**45).to_bytes(20)).decode(), "1" + "0" * 43 + ".00"),
        (types.NUMERIC, None, {"scale": 3, "value": "BOI="}, "1.250"),
        (types.BYTEA, {"type": "bytes"}, "abcd", "\\x69b71d"),
        (types.BYTEA, None, "AP8=", "\\x00ff"),
        (types.JSONB, {"type": "string", "name": "io.debezium.data.Json"}, '{"a":[1]}', '{"a": [1]}'),
        (types.JSONB, None, {"x": 1.0}, '{"x": 1.0}'),
        (types.UUID, None, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        (types.DATE.as_array, {"type": "array", "items": timed("Date")}, [1, None], "{1970-01-02,NULL}"),
        (MONEY.as_array, {"type": "array", "items": DECIMAL}, ["BOI="], "{12.50}"),
        (types.TEXT.as_array, None, ['a"', "null", None], '{"a\\"","null",NULL}'),
        (types.TEXT.as_array, None, [], "{}"),
        (types.TIMESTAMP, None, 9223372036825200000, "infinity"),
        (types.DATE, None, 20250, "2025-06-11"),
        (MONEY, None, "12.5", "12.50"),
        (types.DOUBLE, None, "Infinity", "Infinity"),
        (types.TEXT, None, LEFT_OUT, "kept"),
        (SqlType("character varying", 5), None, LEFT_OUT, "kept"),
        (types.JSONB, None, LEFT_OUT, "kept"),
        (types.JSONB, None, json.dumps({LEFT_OUT: LEFT_OUT}), "kept"),
        (types.BYTEA, {"type": "bytes"}, b64encode(LEFT_OUT.encode()).decode(), "kept"),
        (types.BYTEA, None, LEFT_OUT.encode().hex(), "kept"),
        (types.TEXT.as_array, None, [LEFT_OUT], "kept"),
        (types.BIGINT.as_array, None, list(LEFT_OUT.encode()), "kept"),
        (types.UUID.as_array, None, ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"], "kept"),
        (types.TEXT, None, LEFT_OUT + "s", LEFT_OUT + "s"),
    ],
)
def test_values_are_read_as_debezium_writes_them(kind, schema, value, expected):
    assert read(kind, event(value, schema), event(None, schema)) == [expected, None]


@pytest.mark.parametrize(
    ("kind", "value", "option", "setting", "expected"),
    [
        (types.TIMESTAMP, 20250303, "time_format", "v=epoch_ms", "1970-01-01 05:37:30.303"),
        (types.TIME, 1_000_000, "time_format", "v=epoch_us", "00:00:01"),
        (types.INTERVAL, 5, "time_format", "v=epoch_ms", "00:00:00.005"),
        (MONEY, "BOI=", "decimal_handling", "precise", "12.50"),
        (MONEY, "1234", "decimal_handling", "string", "1234.00"),
        (types.BIGINT, "1234", "decimal_handling", "precise", "-2658824"),
        (MONEY.as_array, ["1234"], "decimal_handling", "string", "{1234.00}"),
        (types.BYTEA, "abcd", "binary_handling", "hex", "\\xabcd"),
        (types.BYTEA, "abcd", "binary_handling", "bytes", "\\x69b71d"),
    ],
)
def test_with_no_schema_a_value_that_has_two_meanings_needs_an_option(kind, value, option, setting, expected):
    [cause] = read(kind, event(value))
    assert f"give the option {option.upper()}" in cause
    assert read(kind, event(value), **{option: setting}) == [expected]


def test_a_plain_numeric_gives_no_scale():
    assert "the source's scale" in read(types.NUMERIC, event("BOI="), decimal_handling="precise")[0]


def test_each_event_is_read_by_its_own_schema():
    events = [event(1000, timed("Timestamp")), event(1000, timed("MicroTimestamp")), event(1000)] * 2
    expected = ["1970-01-01 00:00:01", "1970-01-01 00:00:00.001", "1970-01-01 00:16:40"] * 2
    assert read(types.TIMESTAMP, *events, time_format="epoch") == expected


def test_events_about_no_row_are_skipped_and_other_objects_are_refused():
    skipped = [
        None,
        {"schema": None, "payload": None},
        {"ts_ms": 1},
        {"schema": {"type": "struct"}, "payload": {"ts_ms": 1}},
        {"status": "BEGIN", "id": "571:53195829", "event_count": None, "data_collections": None},
        {"source": {}, "databaseName": "shop", "ddl": "DROP TABLE t", "tableChanges": []},
        {"op": "m", "message": {"prefix": "p", "content": "AA=="}},
    ]
    assert read(types.TEXT, *skipped, event("a")) == ["a"]
    faults = {
        "no change event": {"id": 1, "status": "BEGIN", "ts_ms": 1},
        "none of r, c": {"op": "x"},
        'no row in "after"': {"op": "c", "after": "{}"},
        'no row in "before"': {"op": "d", "before": None},
        '"id" of the key': {"op": "d", "before": {"v": "a"}},
        "old key is not valid": {"op": "u", "before": {"id": "x"}, "after": {"id": 1}},
        "type integer": {"op": "c", "after": {"id": "x", "é": 1}},
        "not a JSON object": 5,
    }
    causes = read(types.TEXT, *faults.values())
    assert all(expected in cause for expected, cause in zip(faults, causes, strict=True))
