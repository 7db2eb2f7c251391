"""What `tailrace send --create` makes of files as people have them. No server is needed for that."""

import gzip
import io
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest

from tailrace.cli import inputs
from tailrace.model.errors import StartupError
from tests import sent_files


@pytest.fixture
def send(tmp_path):
    def send(content, target=None, **flags):
        (path := tmp_path / "rows").write_bytes(content.encode() if isinstance(content, str) else content)
        return sent_files.send(path, target, **flags)

    return send


TIMES = {
    "date and time, in an order that a later row settles": (
        "Date;Time;kW\n1/2/2007;17:24:00;?\n16/2/2007;17:25:00;4.25\n",
        "event_time timestamp CQTIME, date date, time time, kw double precision",
        "2007-02-01 17:24:00|2007-02-01|17:24:00|",
    ),
    "a clock with points": (
        "Date;Time;CO;;\n13/03/2004;18.00.00;2,6;;\n;;;;\n",
        "event_time timestamp CQTIME, date date, time text, co double precision",
        "2004-03-13 18:00:00|2004-03-13|18.00.00|2.6",
    ),
    "compact date and time": (
        "<TICKER>,<DATE>,<TIME>\nA,20250303,93000\nA,20250303,100000\n",
        "event_time timestamp CQTIME, ticker text, date date, time text",
        "2025-03-03 09:30:00|A|2025-03-03|93000",
    ),
    "parts, lined up with spaces above a row of units": (
        "#YY  MM DD hh mm WSPD\n#yr  mo dy hr mn  m/s\n2025 03 03 10 50   MM\n2025 03 03 10 40  6.5\n",
        "event_time timestamp CQTIME, yy bigint, mm bigint, dd bigint, hh bigint, mm_2 bigint, wspd double precision",
        "2025-03-03 10:50:00|2025|3|3|10|50|",
    ),
    "an epoch beside ids that look like one": (
        "1500000001,4.5,1740996000123456\n1500000007,4.5,1740996001000000\n",
        "c1 bigint, c2 double precision, c3 timestamptz CQTIME",
        "1500000001|4.5|2025-03-03 10:00:00.123456+00",
    ),
    "times of opening and closing": (
        "1740996000000,1,1740996059999\n1740996060000,2,1740996119999\n",
        "c1 timestamptz CQTIME, c2 bigint, c3 timestamptz",
        "2025-03-03 10:00:00+00|1|2025-03-03 10:00:59.999+00",
    ),
    "a constant comes first": (
        '{"made": "2025-03-01", "ts": 1740996060}\n{"made": "2025-03-01", "ts": 1740996000}\n',
        "made date, ts timestamptz CQTIME",
        "2025-03-01|2025-03-03 10:01:00+00",
    ),
    "a birthday comes first": (
        "dob,visit\n1980-02-01,2025-03-03\n1985-07-09,2025-03-03\n1990-01-01,2025-03-04\n",
        "dob date, visit timestamp CQTIME",
        "1980-02-01|2025-03-03 00:00:00",
    ),
    "a serial beside an amount like one": (
        "pay;Datum\n45000;45719,4166666667\n45100;45720,5\n",
        "pay bigint, datum timestamp CQTIME",
        "45000|2025-03-03 10:00:00",
    ),
    "years of two digits": ("d,v\n13/03/25,1\n14/03/25,2\n", "d timestamp CQTIME, v bigint", "2025-03-13 00:00:00|1"),
    "the same date in both orders": ("d\n03/03/2025\n04-Mar-25\n", "d timestamp CQTIME", "2025-03-03 00:00:00"),
    "months": ("Month,n\n1949-01,112\n1949-02,118\n", "month timestamp CQTIME, n bigint", "1949-01-01 00:00:00|112"),
    "a zone in one row": ("t\n2026-01-05T09:30+09:00\n2026-01-06\n", "t timestamptz CQTIME", "2026-01-05 00:30:00+00"),
    "inside an array inside an object": (
        '{"kind": "list", "features": [{"id": "]", "about": {"time": 1740996000000}}], "box": [1]}',
        "about_time timestamptz CQTIME, id text, about jsonb",
        '2025-03-03 10:00:00+00|]|{"time": 1740996000000}',
    ),
    "a date that is constant, and named by its spelling": (
        "# STN,YYYYMMDD,HH\n260,20250303,1\n260,20250303,2\n",
        "event_time timestamp CQTIME, stn bigint, yyyymmdd date, hh bigint",
        "2025-03-03 01:00:00|260|2025-03-03|1",
    ),
    "a year and its day": (
        "YEAR,DOY\n2024,74\n2024,75\n",
        "event_time timestamp CQTIME, year bigint, doy bigint",
        "2024-03-14 00:00:00|2024|74",
    ),
    "a serial and a fraction of a day": (
        "Date;Time\n45719;0,75\n45719;0,875\n",
        "event_time timestamp CQTIME, date date, time double precision",
        "2025-03-03 18:00:00|2025-03-03|0.75",
    ),
    "a clock with a zone": (
        "date,time\n2025-03-03,00:30:00+01:00\n",
        "event_time timestamptz CQTIME, date date, time time",
        "2025-03-02 23:30:00+00|2025-03-03|00:30:00",
    ),
    "compact, with a gap": ("20250303 100509123,7\n", "c1 timestamp CQTIME, c2 bigint", "2025-03-03 10:05:09.123|7"),
    "as in FIX": ("ts,n\n20250303-10:05:09.5,7\n", "ts timestamp CQTIME, n bigint", "2025-03-03 10:05:09.5|7"),
    "epochs of whole days, in no order": (
        "".join(f"a,{1740960000 + 86400 * day}\n" for day in (0, 9, 3, 7, 1)),
        "c1 text, c2 timestamptz CQTIME",
        "a|2025-03-03 00:00:00+00",
    ),
    "numbers between spaces, as NumPy writes them": (
        "# time x y\n1.740996e+09 1.5 2\n1740996060 1.5 2\n1740996120 1.5 2\n",
        "time timestamptz CQTIME, x double precision, y bigint",
        "2025-03-03 10:00:00+00|1.5|2",
    ),
    "a logger's seconds, in rows of two widths": (
        "".join(f"{1740996000 + second} 21.5{' 7' * (second % 2)}\n" for second in range(6)),
        "c1 timestamptz CQTIME, c2 double precision, c3 bigint",
        "2025-03-03 10:00:00+00|21.5|",
    ),
    "a constant serial comes first": (
        "Export Date,Time\n45800,45719.5\n45800,45720.5\n",
        "export_date date, time timestamp CQTIME",
        "2025-05-23|2025-03-03 12:00:00",
    ),
    "an array of arrays": (
        '[\n [\n  1740996000000,\n  "1.50",\n  12000000000000000000001\n ],\n [1740996060000, null, 2]\n]',
        "c1 timestamptz CQTIME, c2 double precision, c3 numeric",
        "2025-03-03 10:00:00+00|1.5|12000000000000000000001",
    ),
    "XML": (
        '<?xml version="1.0"?><a><seg><pt lat="1.5"><time>2025-03-03T10:00:00Z</time><tag>x</tag><tag>y</tag></pt>'
        '<pt lat="2"><time>2025-03-03T10:00:05Z</time></pt></seg><seg n="2"/></a>',
        "lat double precision, time timestamptz CQTIME, tag text[]",
        "1.5|2025-03-03 10:00:00+00|{x,y}",
    ),
}


@pytest.mark.parametrize("kind", TIMES)
def test_the_event_time_is_found_and_read_again(send, kind):
    text, columns, first_row = TIMES[kind]
    sent = send(text)
    assert (sent.columns, sent.rows[0], sent.refused) == (columns, first_row, [])
    assert send(text, sent.target).rows == sent.rows


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        (["7", "C8"], "text", ["7", "C8"]),
        (["7", "12E3"], "text", ["7", "12E3"]),
        (["10", "007"], "text", ["10", "007"]),
        (["1", "+4412345"], "text", ["1", "+4412345"]),
        (["5", "9" * 70], "numeric", ["5", "9" * 70]),
        (["9223372036854775807", "1"], "bigint", ["9223372036854775807", "1"]),
        (["1.5", "1.00000000000000000001"], "numeric", ["1.5", "1.00000000000000000001"]),
        (["0.1234567890123456", "1e+05"], "double precision", ["0.1234567890123456", "100000"]),
        (["NA", "n/a", "-", "NULL", "#DIV/0!", "3"], "bigint", ["", "", "", "", "", "3"]),
        (["NA", "ZA"], "text", ["NA", "ZA"]),
        (["1,234.50", "2,000"], "double precision", ["1234.5", "2000"]),
        (["1.234", "2.000,50"], "double precision", ["1234", "2000.5"]),
        (["987", "1.230"], "bigint", ["987", "1230"]),
        (["1\u00a0234,50", "1 000"], "double precision", ["1234.5", "1000"]),
        (["1'234", "12,34,567"], "bigint", ["1234", "1234567"]),
        (["($1,200.50)", "$3", "4-"], "double precision", ["-1200.5", "3", "-4"]),
        (["$3", "€3"], "text", ["$3", "€3"]),
        (["192.168.100.200"], "inet", ["192.168.100.200"]),
        (["True", "false"], "boolean", ["t", "f"]),
        (["1740996000", "1740996060"], "bigint", ["1740996000", "1740996060"]),
    ],
)
def test_a_type_fits_all_values(send, values, kind, stored):
    sent = send("ts;v\n" + "".join(f"2025-03-03 10:00;{each}\n" for each in values))
    assert (str(sent.target.columns["v"]), [row.partition("|")[2] for row in sent.rows]) == (kind, stored)


def test_the_last_of_many_batches_has_its_say(send, monkeypatch):
    monkeypatch.setattr(inputs.Input.raw, "__defaults__", (20_000,))
    text = "day,id,n\n" + "01/02/2024,17,1.000\n" * 3000 + '25/02/2024,C17,"2,5"\n'
    sent = send(gzip.compress(text.encode()))
    assert sent.columns == "day timestamp CQTIME, id text, n double precision"
    assert (sent.rows[0], len(sent.rows)) == ("2024-02-01 00:00:00|17|1000", 3001)
    assert "Column \"id\" is text, as line 3002 has 'C17'." in sent.notes
    assert send('{"ts": "2024-01-01"}\n' * 3000 + '{"ts": "2024-01-01", "Rare": 1}\n').rows[-1].endswith("|1")


STATEMENT = """Statement;;
Period;01.03.2025 - 31.03.2025;

Booked;Payee;Amount
28.03.2025;Total;-1.234,50
Subtotal;;-1.234,50
14.03.2025;"two
lines";-60,00
soon;Shop;1,00
13.03.2025;Shop;2,00;3,00
12.03.2025;Shop;4,00

Closing balance;;5.000,00
No guarantee is given
"""


def test_titles_totals_and_footnotes_are_left_out_and_bad_rows_refused(send):
    sent = send(STATEMENT)
    assert [row[8:10] + row[19:] for row in sent.rows] == ["28|Total|-1234.5", "14|two\nlines|-60", "12|Shop|4"]
    assert sent.refused == [9, 10]
    left_out = [note.split(",")[0] for note in sent.notes if "left out" in note]
    assert left_out == ["Lines 1 and 2", "Line 6 is a total", "Line 13 is a total", "Line 14 is a footnote"]


@pytest.mark.parametrize(
    ("last", "count", "refused"),
    [(",,5", 2, []), (",,6", 2, [4]), ("2025-03-05,Total,5", 2, []), ("2025-03-05,Total,6", 3, []), ("2025-0", 2, [4])],
)
def test_a_last_row_is_a_total_only_if_it_adds_up(send, last, count, refused):
    sent = send(f"ts,firm,v\n2025-03-03,A,1\n2025-03-04,B,4\n{last}\n")
    assert (len(sent.rows), sent.refused) == (count, refused)
    assert any("Line 4 is a total" in note for note in sent.notes) == (count + len(refused) == 2)


@pytest.mark.parametrize(
    ("text", "names", "rows", "refused"),
    [
        ('"ts" "x"\n"1" 2025-03-03 3.5\n"2" 2025-03-04 NA\n', "c1 ts x", ["1|03|3.5", "2|04|"], []),
        ("ts,a\n2025-03-03,1,x\n2025-03-04,1,y\n", "ts a c3", ["03|1|x", "04|1|y"], []),
        ("who,n\nAnn,\nBob,3\nCy,4\n", "who n", ["Ann|", "Bob|3", "Cy|4"], []),
        ("who,ts\nAnn,\nBob,2025-03-03\n", "who ts", ["Bob|03"], [2]),
        ("# remark\n" * 30 + "date,10,20\n,m,m\n2025-03-03,1,2\n", "date 10 20", ["03|1|2"], []),
        ('<DATE>\t<NAME>\n2025.03.03\t12" pan\n', "date name", ['03|12" pan'], []),
        ('{"t": "2025-03-03"}\n{}\n', "t", ["03"], [2]),
        ("#Fields: date n\n2025-03-03 1\n2025-03-04 2\n2025-03-05 3\n", "date n", ["03|1", "04|2", "05|3"], []),
        ("From:;2025-03-01;\nwho;day;n\nA;2025-03-03;1\nB;2025-03-04;2\n", "who day n", ["A|03|1", "B|04|2"], []),
        ("2025-04-01,Sales,\nday,who,n\n2025-03-03,A,1\n2025-03-04,B,2\n", "day who n", ["03|A|1", "04|B|2"], []),
        ("who,day,n\nA,2025-03-03,1\nA Total,,1\nB,2025-03-04,2\n", "who day n", ["A|03|1", "B|04|2"], []),
        ("who,n\nAnn,1\nBob,3\n,4\n", "who n", ["Ann|1", "Bob|3"], []),
        ("who,n\nTotal,4\nAnn,1\nBob,3\n", "who n", ["Ann|1", "Bob|3"], []),
        ("who,n\nTotal,5\nAnn,1\nBob,3\n", "who n", ["Total|5", "Ann|1", "Bob|3"], []),
        ("1::17::5\n2::18::5\n", "c1", ["1::17::5", "2::18::5"], []),
        ("ts,a\n2025-03-03,1,2,3\n", "ts a c3 c4", ["03|1|2|3"], []),
        ('[["t","n"],\n["2025-03-03","1"],\n["2025-03-04"],\n7]', "t n", ["03|1"], [3, 4]),
        (",a,A\n2025-03-03,1,2\n", "c1 a a_2", ["03|1|2"], []),
        ("ts,a,b\n2025-03-03,1,2\n2025-03-04,1\n2025-03-05,2\n", "ts a b", ["03|1|2", "04|1|", "05|2|"], []),
        ("ts,a,b\n2025-03-03,1,2\n2025-03-04,1,2\n2025-03-05,2", "ts a b", ["03|1|2", "04|1|2"], [4]),
        ("ts,a,b\n2025-03-03,1,x\n2025-03-04,1,y\n2025-03-05,z\n", "ts a b", ["03|1|x", "04|1|y"], [4]),
        ("ts,a,b\nsoon,1,2\n2025-03-03,1,2\nb,ts,a\n4,2025-03-04,3\n", "ts a b", ["03|1|2", "04|3|4"], [2]),
        ('[\n {\n  "t": "2025-03-03"\n },\n {\n  "t": "x"\n },\n {"t": "2025-03-04"}\n]', "t", ["03", "04"], [5]),
    ],
)
def test_headers_and_rows_of_other_widths(send, text, names, rows, refused):
    sent = send(text)
    days = [row.replace("2025-03-", "").replace(" 00:00:00", "") for row in sent.rows]
    assert (" ".join(sent.target.columns), days, sent.refused) == (names, rows, refused)


@pytest.mark.parametrize(
    ("text", "flag", "value", "first_row"),
    [
        ("d,n\n01/02/2024,1\n02/02/2024,2\n", "datestyle", "DMY", "2024-02-01 00:00:00|1"),
        ("d;n\n2024-01-01;1.234\n", "decimal", ",", "2024-01-01 00:00:00|1234"),
        ('d,n\n2024-01-01,"1,234"\n', "decimal", ".", "2024-01-01 00:00:00|1234"),
        ("1740996000,5\n1740996001,6\n", "time_column", "c1", "2025-03-03 10:00:00+00|5"),
        ("1740996000,5\n1740996001,6\n", "time_column", "none", "1740996000|5"),
        ("date,v\n930113,1\n", "time_format", "%y%m%d", "1993-01-13 00:00:00|1"),
        ("date,v\n2024d032,1\n", "time_format", "%Yd%j", "2024-02-01 00:00:00|1"),
        ("d,v\n2024-01-01,é\n".encode("latin-1"), "encoding", "latin1", "2024-01-01 00:00:00|é"),
        (
            "2025-03-03 10:00:00 it began\n2025-03-03 10:00:01 done\n2025-03-03 10:00:02 all is well\n",
            "pattern",
            r"(?<ts>\S+ \S+)",
            "2025-03-03 10:00:00",
        ),
        ('<r><a x="1"/><a x="2"/><b y="3"/><b y="4"/></r>', "row", "b", "3"),
    ],
)
def test_a_doubt_names_the_flag_that_settles_it_for_later_files_too(send, text, flag, value, first_row):
    with pytest.raises(StartupError, match="--" + flag.replace("_", "-")):
        send(text)
    sent = send(text, **{flag: value})
    assert sent.rows[0] == send(text, sent.target).rows[0] == first_row


def test_a_later_file_is_read_as_the_first_unless_it_shows_otherwise(send):
    target = send("Date;Time;n\n28/02/2025;23:59;1.200,5\n").target
    assert send("Title\nDate;Time;n\n01/03/2025;00:01;1.300\n", target).rows[0].endswith("03-01|00:01:00|1300")
    assert send("03/13/2025,00:01,1.25\n", target).rows[0].endswith("03-13|00:01:00|1.25")
    target = send("1740996000000,1\n1740996060000,2\n").target
    later = send("open_time,n\n1740996120000000,3.0\n1740996180000000,x\n", target)
    assert (later.rows, later.refused) == (["2025-03-03 10:02:00+00|3"], [3])


def test_ids_and_amounts_are_no_times_and_the_user_is_told(send):
    sent = send("order_id,amount,response_time\n1740996000,1740996005000,45719\n1740996070,1740996095000,45720\n")
    assert sent.columns == "order_id bigint, amount bigint, response_time bigint"
    assert any("stamped as they arrive" in note for note in sent.notes)


def test_an_access_log(send):
    line = '192.0.2.1 - - [03/Mar/2025:10:00:01 +0100] "GET /a HTTP/1.1" 200 - "-" "x, y"\n'
    sent = send(f"{line}garbage\n{line}")
    assert (sent.rows[1], sent.refused) == (
        "192.0.2.1||2025-03-03 09:00:01+00|GET /a HTTP/1.1|GET|/a|HTTP/1.1|200|||x, y",
        [2],
    )


def test_avro_keeps_its_types(send):
    kinds = {
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "code": "string",
        "sum": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    }
    schema = {"type": "record", "name": "r", "fields": [{"name": name, "type": kind} for name, kind in kinds.items()]}
    row = {"at": datetime(2025, 3, 3, tzinfo=UTC), "code": "12", "sum": Decimal("1.50")}
    fastavro.writer(file := io.BytesIO(), schema, [row])
    sent = send(file.getvalue())
    assert sent.columns == "at timestamptz CQTIME, code text, sum numeric(9,2)"
    assert sent.rows == send(file.getvalue(), sent.target).rows == ["2025-03-03 00:00:00+00|12|1.50"]
