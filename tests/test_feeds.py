"""Files as people save them, and JSON Lines: each gives the clean file's rows, or a message that names the cause."""

import itertools
import json
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.formats.layouts import layout_of
from tailrace.formats.text.decoder import Decoder
from tailrace.formats.values.parse import explain_bad_value, parse_values
from tailrace.formats.values.render import concatenated, render_rows
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError
from tailrace.model.feeds import JSON_LINES
from tests.test_formats import decode

TRADE = (Column("name", types.TEXT), Column("price", types.DOUBLE), Column("ts", types.TIMESTAMP, not_null=True))
CLEAN = "name,price,ts\nÆrø,1.5,2026-03-04 09:30:00\nb,2,2026-03-04 21:30:00\n"
ROWS = [("Ærø", 1.5, datetime(2026, 3, 4, 9, 30)), ("b", 2, datetime(2026, 3, 4, 21, 30))]


def on_port(**options):
    return layout_of(options, "csv", finds_delimiter=True)


def read(data, columns=TRADE, **options):
    """Return the rows, with the columns in order, and the causes of the refusals. Any cut must give the same."""
    data, layout, results = data.encode() if isinstance(data, str) else data, on_port(**options), []
    for size in (len(data), 1, 7):
        decoder, events = Decoder(columns, layout, True), []
        for start in range(0, len(data), size):
            events += decoder.feed(data[start : start + size])
            # A source that follows a file may be restarted at any byte.
            saved, decoder = json.loads(json.dumps(decoder.save())), Decoder(columns, layout, True)
            decoder.restore(saved)
        events += decoder.finish(True)
        rows = [tuple(row.get(each.name) for each in columns) for event in events for row in event.rows.to_pylist()]
        results.append((rows, [refusal.detail for event in events for refusal in event.refusals]))
    assert results[0] == results[1] == results[2]
    return results[0]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        *((CLEAN.replace(",", each), {}) for each in ";\t|"),
        *((CLEAN.partition("\n")[2].replace(",", each), {}) for each in ",;\t|"),
        *((CLEAN.replace("\n", each), {}) for each in ("\r\n", "\r", "\r\r\n", "\n\n,,\n")),
        *((CLEAN.encode(each), {}) for each in ("utf-8-sig", "utf-16")),
        *((CLEAN.encode(each), {"encoding": "utf-16"}) for each in ("utf-16-le", "utf-16-be")),
        (CLEAN.encode("latin-1"), {"encoding": "LATIN1"}),
        (CLEAN.replace("name,price,ts", ' NAME ,"Price",Ts').rstrip(), {}),
        (CLEAN.replace("name,price,ts", "a,b,c"), {"header": "on"}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("\n", ",more\n"), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (CLEAN.replace("2026-03-04", "4.3.26"), {"datestyle": "DMY"}),
        (CLEAN.replace("2026-03-04", "03/04/2026").replace("21:30:00", "9:30 PM"), {"datestyle": "MDY"}),
        (CLEAN.replace("2026-03-04 ", "04032026_"), {"time_format": "%d%m%Y_%H:%M:%S"}),
        ("Ærø,1.5,1772616600000\nb,2,1772659800000\n", {"time_format": "epoch_ms"}),
        ("name,price,ts\nÆrø,1.5,2026-03-04 09:30\n\ufeffTS,price,name\n2026-03-04 21:30,2,b\n", {}),
    ],
)
def test_another_way_to_save_it_gives_the_same_rows(data, options):
    assert read(data, **options) == (ROWS, [])


def test_title_lines_are_reported_and_do_not_settle_the_delimiter():
    rows, causes = read('Trades, with 5" disks\nAs of today, 9:00, roughly\n\n' + CLEAN.replace(",", ";"))
    assert (rows, len(causes)) == (ROWS, 2)


def test_a_header_may_leave_columns_out_but_not_be_misspelled_into_a_misread():
    assert read("ts,name\n2026-03-04 21:30,b\n") == ([("b", None, ROWS[1][2])], [])
    with pytest.raises(SqlError, match='has "prise", which is no column, and lacks "price"'):
        read("prise,name,ts\n1,2,2026-03-04\n")
    assert read(CLEAN.replace("price", "prise"))[0] == ROWS
    for options in ({}, {"header": "on"}):
        with pytest.raises(SqlError, match='has "cost"'):
            read("cost,name,time\n1,2,2026-03-04\n", **options)


def test_a_header_may_have_several_lines_and_may_come_again_where_all_is_text():
    assert read('"Ts\n",price,name\n2026-03-04 21:30,2,b\n') == (ROWS[1:], [])
    words = (Column("a", types.TEXT), Column("b", types.TEXT))
    assert read('a,b\n1,2\nb,a\n4,3\n"\na,b\n",5\n', words) == ([("1", "2"), ("3", "4"), ("5", "\na,b\n")], [])


def test_a_pattern_reads_no_short_year_and_a_timestamp_ignores_its_zone():
    layout, texts = (
        on_port(time_format="%d/%m/%Y %H:%M %z"),
        pa.array(["05/01/2026 09:30 +0200", "05/01/26 09:30 +0200"]),
    )
    assert parse_values(texts, types.TIMESTAMP, layout).to_pylist() == [datetime(2026, 1, 5, 9, 30), None]
    assert parse_values(texts, types.TIMESTAMPTZ, layout).to_pylist() == [datetime(2026, 1, 5, 7, 30, tzinfo=UTC), None]


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        ("é,1,2026-03-04\n".encode("latin-1"), "ENCODING"),
        ("abc,1,2026-03-04".encode("utf-16-le"), "ENCODING 'UTF-16'"),
        ("a;1,5;2026-03-04\n", "DECIMAL ','"),
        ('a,"1,234.5",2026-03-04\n', "separators of thousands"),
        ("a,1,03/04/2026\n", "DATESTYLE"),
        ("a,1,13/04/26\n", "DATESTYLE"),
        ("a,1,1772616600000\n", "TIME_FORMAT 'epoch_ms'"),
        ("a,1,1772616600.5\n", "TIME_FORMAT 'epoch'"),
        ('{"ts": "2026-03-04"}\n', "FORMAT json"),
        ("a,b,c\n", "HEADER"),
    ],
)
def test_what_cannot_be_read_names_the_option_that_settles_it(data, advice):
    rows, [cause] = read(data)
    assert not rows and advice in cause


@pytest.mark.parametrize(
    ("data", "options", "values"),
    [
        ('2026-03-04,"1,234.5",NA\n2026-03-04,"1,23",a\n', {"thousands": ","}, [(1234.5, "NA")]),
        ("2026-03-04;1.300;a\n2026-03-04;1.3;a\n", {"thousands": ".", "decimal": ","}, [(1300, "a")]),
        ("2026-03-04,1\u00a0234,a\n", {"thousands": " "}, [(1234, "a")]),
        ("2026-03-04, na ,NA\n?,1,a\n2026-03-04,x,a\n", {"missing": "NA,?"}, [(None, "NA")]),
        ("2026-03-04,-999,a\n2026-03-04,-99,a\n", {"missing": "-999"}, [(None, "a"), (-99, "a")]),
        ('{"ts": "2026-03-04", "n": "?", "s": "?"}\n', {"missing": "?", "format": "json"}, [(None, "?")]),
        ("2026-03-04,1,a\n2026-03-04\n2026-03-04,1,a,b\n", {"short_rows": "on", "null": "-"}, [(1, "a"), (None, None)]),
    ],
)
def test_other_spellings_of_numbers_and_null(data, options, values):
    columns = (Column("ts", types.TIMESTAMP, not_null=True), Column("n", types.DOUBLE), Column("s", types.TEXT))
    batches = list(Decoder(columns, on_port(**options), on_port=True).feed(data.encode()))
    assert [(row["n"], row["s"]) for batch in batches for row in batch.rows.to_pylist()] == values
    assert sum(batch.malformed for batch in batches) == data.count("\n") - len(values)


MOMENT = datetime(2003, 6, 6, 14, 37, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        *("Fri Jun 06 07:37:00 PDT 2003", "2003-06-06T16:37:00+02:00", "2003-06-06 16:37 Europe/Paris"),
        *("June 6, 2003 2:37 PM", "6 Jun 2003 14:37:00 GMT", "Fri, 06 Jun 2003 09:07:00 -0530", "20030606T143700Z"),
        *("06/Jun/2003:07:37:00 -0700", "2003/6/6 14:37", "06-JUN-2003 14:36:59.9999996", "06/06/2003 14:37:00,0"),
    ],
)
def test_times_are_read_as_postgresql_reads_them(text):
    assert parse_values(pa.array([text, None, "x"]), types.TIMESTAMPTZ).to_pylist() == [MOMENT, None, None]


@pytest.mark.parametrize(
    "text",
    [
        *("2026-02-30", "2026-01-05 25:00", "2026-01-05 09:00+99", "2026-01-05 09:00 IST", "2026-01-05 13:00 PM"),
        *("2026-01-05 09:00 GMT+2", "2026-01-05 09:00 Mars/Base", "Jan Feb 5 2026", "5 2026", "2026-01-05 09:00 7"),
    ],
)
def test_what_is_no_time_is_not_read(text):
    assert parse_values(pa.array([text]), types.TIMESTAMPTZ).to_pylist() == [None]
    assert explain_bad_value(text, Column("t", types.TIMESTAMPTZ))[0] == "22007"


def test_dates_times_of_day_and_epochs():
    assert parse_values(pa.array(["25/12/2026", "12/25/2026"]), types.DATE).to_pylist() == [date(2026, 12, 25)] * 2
    assert parse_values(pa.array(["12:30 am", "9:05:01"]), types.TIME).to_pylist() == [time(0, 30), time(9, 5, 1)]
    for unit, text in [("", "1772616600.123456"), ("_us", "1772616600123456"), ("_ns", "1772616600123456001")]:
        values = parse_values(pa.array([text, "1e3", None]), types.TIMESTAMP, on_port(time_format=f"epoch{unit}"))
        assert values.to_pylist() == [datetime(2026, 3, 4, 9, 30, 0, 123456), None, None]


def test_json_keys_defaults_and_numbers():
    exact = types.SqlType("numeric", 38, 20)
    columns = (
        *(Column("n", exact, default="7"), Column("word", types.TEXT), Column("meta", types.JSONB)),
        *(Column("tags", types.TEXT.as_array), Column("sizes", exact.as_array)),
    )
    lines = r"""
        {"N": 1, "n": 0.12345678901234567891, "WORD": "a\"\u00e9\\", "meta": {"n": 1.50, "b": ["}"]}, "other": {"n": 3}}
        {"n": null, "word": 1.50, "tags": ["a\n", null], "sizes": [0.10000000000000000001], "meta": "x"}
        {"word": {"a": 1}}
        {"n": "many"}
        [1]
        {"n": NaN}
        {"n": 1} {"n": 2}
        {"word": "\u0000"}"""
    rows, causes = read(lines, columns, format="json")
    assert rows == [
        (Decimal("0.12345678901234567891"), 'a"é\\', '{"b": ["}"], "n": 1.50}', None, None),
        (None, "1.50", '"x"', ["a\n", None], [Decimal("0.10000000000000000001")]),
        (7, '{"a": 1}', None, None, None),
    ]
    assert len(causes) == 5


@given(st.lists(st.tuples(st.none() | st.text().filter(lambda text: "\0" not in text), st.floats(allow_nan=False))))
def test_json_that_is_written_reads_back(rows):
    table = pa.table([pa.array([row[i] for row in rows], TRADE[i].type.arrow) for i in (0, 1)], ["name", "price"])
    written = bytes(concatenated(render_rows(table, TRADE[:2], JSON_LINES)))
    assert [row for _, row in decode([written], TRADE[:2], JSON_LINES)] == rows


LINES = [
    b"a,1,2026-01-05",
    b"b;2;Jan 5 2026",
    b"title",
    b"a,x,2026-01-05",
    b'"open,1',
    b"\xff",
    b'{"ts": "2026-01-05"}',
]


@given(st.lists(st.sampled_from([*LINES, b"", b"\\sync"])), st.sampled_from(["csv", "json"]), st.data())
def test_every_row_is_accounted_for_wherever_the_bytes_are_cut(lines, name, data):
    lines = [line for index, line in enumerate(lines) if line != b'"open,1' or line not in lines[:index]]
    whole, layout = b"\n".join(lines), on_port(format=name)
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=4))), len(whole)]
    found = decode([whole[start:end] for start, end in itertools.pairwise(cuts)], TRADE, layout)
    assert found == decode([whole], TRADE, layout)
    assert [number for number, _ in found] == [number for number, line in enumerate(lines, 1) if line]


@pytest.mark.parametrize(
    "options", [{}, {"format": "json"}, {"format": "text"}, {"encoding": "utf-16"}, {"decimal": ","}]
)
def test_damaged_files_give_refusals_only_and_the_same_when_cut(options):
    rng, layout = random.Random(1), on_port(**options)
    sample = '{"name": "a\\u00e9", "price": [1.5], "ts": "Jan 5 2026 9:30"}\n' * 2 if layout.json else CLEAN * 2
    for _ in range(150):
        data = bytearray(sample.replace(",", layout.delimiter).encode(layout.encoding))
        for _ in range(rng.randint(1, 5)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(3)] = rng.choice([rng.randbytes(1), bytes([rng.choice(b'",;\r\n\\{}[:0 ')])])
        outcomes, cut = [], rng.randrange(len(data))
        for pieces in ([bytes(data)], [bytes(data[:cut]), bytes(data[cut:])]):
            try:
                outcomes.append(decode(pieces, TRADE, layout))
            except SqlError as error:
                assert error.message.startswith("the header "), data
                outcomes.append(error.message)
        assert outcomes[0] == outcomes[1], data
