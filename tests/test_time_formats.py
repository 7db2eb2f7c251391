"""The option TIME_FORMAT."""

from datetime import UTC, date, datetime, time

import pytest

from tailrace.formats.layouts import check_time_formats
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError
from tests.test_feeds import on_port, read

TEN = datetime(2025, 3, 3, 10, tzinfo=UTC)
COLUMNS = (
    Column("a", types.TIMESTAMPTZ),
    Column("b=c", types.TIMESTAMPTZ),
    Column("day", types.DATE),
    Column("clock", types.TIME),
    Column("n", types.INTEGER),
)


@pytest.mark.parametrize(
    ("time_format", "text"),
    [
        ("epoch_ms", "1740996000000"),
        ("epoch_ms", "2025-03-03T11:00:00+01:00"),
        ("compact", "2025030310"),
        ("compact", "202503031000"),
        ("compact", "20250303100000000"),
        ("excel", "45719.41667"),
        ("excel", "45719.416666666664"),
        ("excel", "March 3, 2025 10:00 AM"),
        ("excel_1904", "44257.41667"),
        ("%Y;%m;%d;%H", "2025;03;03;10"),
    ],
)
def test_a_format_reads_its_numbers_and_text_beside_them(time_format, text):
    assert read(f'"{text}"\n', COLUMNS[:1], time_format=time_format) == ([(TEN,)], [])


@pytest.mark.parametrize(
    ("time_format", "text"),
    [("epoch", "20250303100000"), ("excel", "60"), ("compact", "202513031000"), ("%d/%m/%Y", "12/25/2026")],
)
def test_what_does_not_fit_is_not_read_in_another_way(time_format, text):
    rows, [cause] = read(text + "\n", COLUMNS[:1], time_format=time_format)
    assert not rows and f"does not fit TIME_FORMAT '{time_format}'" in cause


def test_each_column_can_have_its_own():
    option, row = 'epoch; "b=c" = %b %d, %Y %H; DAY=excel; clock=%H%M;', (TEN, TEN, date(2025, 3, 3), time(9, 5), 7)
    check_time_formats(on_port(time_format=option), COLUMNS)
    assert read('1740996000,"Mar 03, 2025 10",45719.9,0905,7\n', COLUMNS, time_format=option) == ([row], [])
    line = '{"a": 1740996000, "b=c": "Mar 03, 2025 10", "day": 45719, "clock": "0905", "n": 7}\n'
    assert read(line, COLUMNS, format="json", time_format=option) == ([row], [])


@pytest.mark.parametrize(
    ("option", "fault"),
    [
        ("x=epoch", "no column"),
        ("n=epoch", "whose type is integer"),
        ("clock=excel", "cannot be excel"),
        ("day=%d.%m", "with a year"),
        ("a=epoch; a=excel", "two formats"),
        ("a=millis", "must be epoch, epoch_ms"),
        ("%Y-%m-%d %H:%m", "%m twice"),
        ("a=epoch_ms, day=%d.%m.%Y", "semicolons"),
    ],
)
def test_a_wrong_option_is_explained(option, fault):
    with pytest.raises(SqlError, match=fault):
        check_time_formats(on_port(time_format=option), COLUMNS)
