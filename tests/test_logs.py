"""Access logs and patterns, with no server."""

from datetime import UTC, datetime

import pytest

from tailrace.formats.layouts import layout_of
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError
from tailrace.model.types import INTEGER, TEXT, TIMESTAMPTZ
from tests.test_formats import decode

START = "192.0.2.1 - - [04/Mar/2024:09:30:00 -0100] "


def read(line, *names, **options):
    columns = tuple(name if isinstance(name, Column) else Column(name, TEXT) for name in names)
    [(_, found)] = decode([f"{line}\r\n\n".encode()], columns, layout_of({"format": "log"} | options, "csv", True))
    return found


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (START + '"GET /a?b=1 HTTP/1.1" 200 -', {"method": "GET", "path": "/a?b=1", "bytes": None, "referer": None}),
        (START + '"GET /a b HTTP/1.0" 200 7 0.25', {"path": "/a b", "protocol": "HTTP/1.0", "extra": "0.25"}),
        (START + '"GET /" 200 7', {"path": "/", "protocol": None}),
        (START + r'"\x16\x03 x" 400 0 "-" "-"', {"request": r"\x16\x03 x", "method": None, "user_agent": None}),
        (START + '"HELP me" 400 0', {"request": "HELP me", "method": None, "path": None}),
        (START + '"-" 408 0', {"request": None, "status": "408"}),
        (START + r'"" 200 7 "\x22r\x22" "a \"b\" \\" "c" 1', {"referer": '"r"', "agent": 'a "b" \\', "extra": '"c" 1'}),
        ('2001:db8::1 - Jo Ann [04/Mar/2024:09:30:00 +0000] "" 200 7', {"ip": "2001:db8::1", "user": "Jo Ann"}),
        ("example.com:443 " + START + '"" 200 7', {"vhost": "example.com:443", "client": "192.0.2.1", "user": None}),
    ],
)
def test_the_fields_of_an_access_log(line, expected):
    assert read(line, *expected) == tuple(expected.values())


@pytest.mark.parametrize("line", [START + '"GET /" 200 7 "http://cut', "web1 nginx: " + START + '"" 200 7', START])
def test_a_line_that_would_be_misread_is_refused(line):
    assert "not in the common or combined format" in read(line, "client")


def test_an_access_logs_time_has_its_zone():
    assert read(START + '"" 200 7', Column("time_local", TIMESTAMPTZ)) == (datetime(2024, 3, 4, 10, 30, tzinfo=UTC),)


def test_named_groups_fill_their_columns():
    pattern = r"\((?<Word>(a|[(b])+)\) (?P<n>\S+)(?: (?<rest>.*))?"
    columns = ("word", Column("n", INTEGER), "rest", "other")
    assert read("x (a(b) 7", *columns, pattern=pattern) == ("a(b", 7, None)
    assert read("(a) - z", *columns, pattern=pattern, null="-") == ("a", None, "z")
    assert read("a 7", *columns, pattern=pattern) == "the line does not match PATTERN"
    assert read("a" * 5000, "n", pattern="^(a+)+(?<n>b)") == "the line does not match PATTERN"


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("(a)", "named group"), ("(?<n>a", "not valid"), ("(?<n>a)(?<n>b)", "same name"), ("(?<m>a)", 'column "n"')],
)
def test_a_pattern_that_can_fill_nothing_is_an_error(pattern, message):
    with pytest.raises(SqlError, match=message):
        read("a", "n", pattern=pattern)
