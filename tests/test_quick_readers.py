"""The kernels that read CSV and JSON Lines, against the careful readers. SEED_FACTOR=10 runs it longer."""

import json
import os
import random
import struct
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tailrace.formats.json.rows import JsonReader
from tailrace.formats.text.careful import read_carefully
from tailrace.formats.text.quick import QuickReader
from tailrace.formats.text.records import COPY_CONTROLS, RecordCutter, Records
from tailrace.kernels import fields
from tailrace.kernels.csv_input import read_csv, scan_lines
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.feeds import CSV, JSON_LINES, POSTGRES_TEXT, TextLayout

SEEDS = range(24 * int(os.environ.get("SEED_FACTOR", "1")))

SPELLINGS = {
    types.INTEGER: ["7", " 7 ", "+7", "-0", "007", "7.0", "1e2", "0x1F", "1_0", "2147483648", '"7"', '""'],
    types.DOUBLE: ["1.5", " 1.5", "+1.5", ".5", "5.", "1e3", "1E-400", "1e999", "inf", "NaN", "0x1p3", "1d3", "0.1"],
    types.REAL: ["0.1", "1e39", "16777217", "1.00000005960464477539062500001"],
    types.SqlType("numeric", 4, 2): ["1.5", "1.555", "99.99", "100", "1e1", "-.5", "5.", " 1", "1.500", "1e+-1"],
    types.BOOLEAN: ["t", "TRUE", "Yes", "off", "0", " f", "2"],
    types.DATE: ["2026-01-05", " 2026-01-05", "2026-02-30", "2026-1-5", "20260105"],
    types.TIME: ["09:30", "09:30:01.25", "9:30", "24:00:00", "09:30:60", "09", "09:30:00."],
    types.SqlType("character varying", 2): ["ab", "éé", "abc", '"a"b', 'a"b"', " a"],
}
TIMES = [
    "",
    " 09",
    " 09:30",
    "T09:30:01",
    " 09:30:01.5",
    " 09:30:01.123456",
    " 09:30:01.1234567",
    " 0930",
    " 09:30:00.",
    " 24:00:00",
]
for timestamp in (types.TIMESTAMP, types.TIMESTAMPTZ):
    SPELLINGS[timestamp] = [f"2026-01-05{time}{zone}" for time in TIMES for zone in ("", "Z", "+02", "-0230", "+02:30")]
SPELLINGS |= {
    types.SMALLINT: ["7", "32767", "32768", "-32768", "-32769"],
    types.BIGINT: ["7", "9223372036854775807", "9223372036854775808", "-9223372036854775808", "9" * 19, "1" * 20],
    types.NUMERIC: ["1.5", "0.1234567891", "12345678901234567", "-1234567890123456.7", "1" * 30, "-0.0", "0"],
    types.SqlType("numeric", 38, 18): ["1.5", "-99999999999999999", "0.000000000000000001"],
    types.NUMERIC: ["1.50", "-0.0", "1e3", " 7 ", "NaN", "-inf", "1e1001", "1.2.3", "1" * 50],
    types.SqlType("numeric", 2, 2): ["0.5", ".99", "1.0", "00.10"],
    types.TEXT: ["a", "é€😀", '"q,"', '""', '"a""b"', '"two\nb,1\nlines"', "\udcff", "a\\tb", "x" * 40, "a\tb", "\\N"],
}
APART = {
    types.SqlType("character", 2): ["a", "a ", "abc"],
    types.UUID: ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "a0"],
    types.INET: ["10.0.0.1", "::1", "1.2.3"],
    types.JSONB: ["1", "[1]", "[1", "null"],
    types.INTEGER.as_array: ["{1}", "{}", "{a}"],
}
LAYOUTS = [
    CSV,
    POSTGRES_TEXT,
    TextLayout(";", "'", "N", decimal=","),
    TextLayout("\t", zone="Asia/Kolkata"),
    *(replace(CSV, time_format=each) for each in ("epoch", "epoch_ms", "epoch_ns", "%Y-%m-%d")),
]
EPOCHS = ["1767605400", "1767605400.25", "1767605400.1234567", "1767605400123", "1767605400123456500", "-1", "5."]
JSON_VALUES = [
    *("1", "-0", "1.5", "1e2", "1E+2", "1e999", "3000000000", "01", "1.", ".5", "+1", "-", "1e", "NaN", "true", "null"),
    *('"é"', r'"\u00e9\n\"\/"', r'"\ud83d\ude00"', r'"\ud800"', r'"\udc00"', r'"\u0000"', r'"\x"', r'"\u12"', '"\t"'),
    *("[1]", "[]", "{}", "[1,]", '{"a":[1,{"b":null}], "c" : "}"}', '{"a"}', "[1}", '["a",null]', "[" * 70 + "]" * 70),
    *('1, "v": 2', "1,", ""),
]
DAMAGE = [*b'",\n\r\\ \t-+.e:09{}[]\0\xff\xc3\xed\xa0\x80']


def check(reader, careful, data, layout, width):
    """Return how many lines the careful reader was asked about."""
    asked = []
    quick = reader(lambda records: asked.append(records.line_count) or careful(records))
    cutter = RecordCutter(layout, width, width, COPY_CONTROLS)
    for records in (*cutter.feed([data]), *cutter.finish(True)):
        if isinstance(records, Records) and records.data:
            assert records.line_count == records.data.count(b"\n")
            assert described(quick.read(records)) == described(careful(records)), records.data
    return sum(asked)


def described(decoded):
    """As text, so that NaN equals itself and 0 differs from -0."""
    rows = [column.cast("int64") if "time" in str(column.type) else column for column in decoded.rows.columns]
    values = repr([column.to_pylist() for column in rows])
    return decoded.rows.schema, values, decoded.row_lines.tolist(), decoded.refusals, decoded.refused_lines.tolist()


def check_csv(text, columns, layout=CSV, skip_empty=True):
    careful = partial(read_carefully, columns=columns, layout=layout, skip_empty=skip_empty)
    return check(partial(QuickReader, columns, layout), careful, text, layout, len(columns))


def check_json(text, columns, layout=JSON_LINES):
    careful = JsonReader(columns, layout).read_carefully
    return check(partial(QuickReader, columns, layout), careful, text, layout, len(columns))


def encoded(lines):
    return "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(len(data) // 150):
        at = rng.randrange(len(data))
        data[at : at + rng.randrange(2)] = rng.choices(DAMAGE, k=rng.randrange(2))
    return bytes(data)


def some_columns(rng):
    kinds = rng.choices([*SPELLINGS, *APART], k=rng.randint(1, 4))
    return tuple(Column(f"column_{index}", kind, not_null=rng.random() < 0.2) for index, kind in enumerate(kinds))


def some_spelling(rng, column, layout):
    if column.type.is_timestamp and layout.time_format:
        return rng.choice([*EPOCHS, "2026-01-05"])
    return rng.choice([*(SPELLINGS | APART)[column.type], layout.null])


@pytest.mark.parametrize("sql_type", SPELLINGS, ids=str)
def test_each_spelling_reads_as_the_careful_reader_has_it(sql_type):
    columns, spellings = (Column("v", sql_type), Column("n", types.INTEGER)), SPELLINGS[sql_type]
    assert check_csv(encoded(f"{each},1" for each in spellings), columns) < len(spellings)
    values = [*JSON_VALUES, *map(json.dumps, spellings)]
    assert check_json(encoded(f'{{"v": {value}}}' for value in values), columns) < len(values)


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_csv(seed):
    rng = random.Random(seed)
    columns, layout = some_columns(rng), LAYOUTS[seed % len(LAYOUTS)]
    lines = [layout.delimiter.join(some_spelling(rng, column, layout) for column in columns) for _ in range(300)]
    text = encoded(line + rng.choice(["", "", "\r"]) for line in lines).replace(b'"', (layout.quote or '"').encode())
    check_csv(damaged(rng, text), columns, layout, skip_empty=rng.random() < 0.5)


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_json(seed):
    rng = random.Random(seed)
    columns = (*some_columns(rng), Column("é", types.INTEGER, default="7"))
    layout = replace(JSON_LINES, time_format=rng.choice([None, None, "epoch", "epoch_us"]))

    def member(column):
        name = rng.choice([*[column.name] * 9, column.name.upper(), "other", "column_0", "\\u00e9"])
        spelling = some_spelling(rng, column, layout)
        value = rng.choice([*[json.dumps(spelling)] * 3, spelling, rng.choice(JSON_VALUES)])
        return f'"{name}"{rng.choice([":", ": ", " :"])}{value}'

    rows = (map(member, rng.sample(columns, rng.randint(len(columns) - 1, len(columns)))) for _ in range(300))
    check_json(damaged(rng, encoded(f"{{{rng.choice([',', ', ']).join(row)}}}" for row in rows)), columns, layout)


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_floats_are_rounded_to_the_nearest(seed):
    rng = random.Random(seed)
    texts = [repr(rng.random() * 10.0 ** rng.randint(-110, 110)) for _ in range(20_000)]
    texts += [f"{rng.randrange(10 ** rng.randint(1, 19))}e{rng.randint(-30, 30)}" for _ in range(20_000)]
    texts += [str(2**53 + 2 ** rng.randrange(5) * rng.randrange(999)) for _ in range(1000)]
    halves = (struct.unpack("f", struct.pack("f", rng.random() + 1))[0] + 2**-24 for _ in range(1000))
    texts += [f"{half:.{rng.randint(14, 17)}f}" for half in halves]
    columns = (Column("double", types.DOUBLE), Column("real", types.REAL))
    check_csv(encoded(f"{text},{text if 1e-40 < float(text) < 1e38 else 0}" for text in texts), columns)


def test_the_usual_spellings_need_no_conversion_of_text(monkeypatch):
    monkeypatch.delattr("tailrace.formats.text.quick.parse_column")
    usual = {
        types.SMALLINT: ["7", "-32767"],
        types.BIGINT: ["12345678", "-9223372036854775806"],
        types.DOUBLE: ["230.32", "-0", "0.30000000000000004", "-1.5E-40", "1e3"],
        types.REAL: ["0.1"],
        types.SqlType("numeric", 38, 9): ["19.99", "-1234567.123456789"],
        types.BOOLEAN: ["t", "FALSE", "1"],
        types.DATE: ["2024-02-29"],
        types.TIME: ["09:30:00.25"],
        types.TIMESTAMP: ["2024-03-04 09:30:00", "2024-03-04T09:30:00.123456"],
        types.TIMESTAMPTZ: ["2024-03-04T09:30:00.000Z", "2024-03-04 09:30:00-02:30", "2024-03-04 09:30:00.5+02"],
        types.TEXT: ["é"],
    }
    for kind, spellings in usual.items():
        assert not check_csv(encoded(spellings), (Column("v", kind),))
        assert not check_json(encoded(f'{{"V": "{each}"}}' for each in spellings), (Column("v", kind),))


def test_every_day_of_four_centuries():
    days = np.arange("1899-12-01", "2301-01-01", dtype="M8[D]").astype(str).tolist()
    wrong = [f"{year}-{day}" for year in (1900, 2023, 2024) for day in ("02-30", "04-31", "00-01", "13-01", "01-00")]
    lines = (f"{day},{day} 23:59:59.9" for day in (*days, *wrong, "1900-02-29"))
    columns = (Column("day", types.DATE), Column("moment", types.TIMESTAMP))
    assert check_csv(encoded(lines), columns) == len(wrong) + 1


def test_a_kernel_stops_at_the_edge_of_an_array():
    data, table = np.frombuffer(b"a\nb\n", np.uint8), np.zeros(fields.ENTRY_WORDS, np.int64)
    words, states, rows = np.zeros(2, np.int64), np.zeros(2, np.uint8), np.zeros(2, np.int64)
    with pytest.raises(IndexError):
        read_csv(data, ord(","), 0, ord("."), data[:0], table, words[:1], states, rows)
    assert words[1] == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_lines_are_scanned_as_they_would_be_one_by_one(seed):
    rng = random.Random(seed)
    lines = ["".join(rng.choices('"\\a', [1, 1, 9], k=rng.choice([0, 3, 63, 70]))) + "\n" for _ in range(seed * 3)]
    ends, odd, counts = np.cumsum([0, *map(len, lines)]).tolist(), np.zeros((99, 2), np.int64), np.zeros(2, np.int64)
    assert scan_lines(np.frombuffer("".join(lines).encode(), np.uint8), ord('"'), odd, counts) == len(lines)
    expected = [ends[index : index + 2] for index, line in enumerate(lines) if line.count('"') % 2]
    assert counts.tolist() == [len(expected), any(line.startswith("\\") for line in lines)]
    assert odd[: len(expected)].tolist() == expected[:99]
