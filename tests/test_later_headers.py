"""A header in mid-feed, in a later file, or before a connection broke."""

import asyncio
from contextlib import closing, suppress

from tailrace.connectors import tcp
from tailrace.connectors.interface import ConnectorError
from tailrace.model import types
from tailrace.model.definitions import Column
from tests.connectors.file_drivers import Source, age, new_job
from tests.test_feeds import read

COLUMNS = (Column("id", types.INTEGER, not_null=True), Column("a", types.TEXT), Column("b", types.TEXT))


def test_rows_are_read_by_the_latest_header():
    feed = 'id,a,b\n1,a,b\nB,2025,id,a\n"b\nb",0,2,a\nb,id\nb,3\na;id;b\na;4;"b;\n"\n'
    assert read(feed, COLUMNS) == ([(1, "a", "b"), (2, "a", "b\nb"), (3, None, "b"), (4, "a", "b;\n")], [])
    assert read("1,a,b\nb,id\nb,2\n", COLUMNS) == ([(1, "a", "b"), (2, None, "b")], [])


def test_a_column_that_may_be_misspelled_is_reported_and_not_filled_by_position():
    rows, [cause] = read("id,a,b\n1,a,b\nid,a,c\n2,a,c\n", COLUMNS)
    assert rows == [(1, "a", "b"), (2, "a", None)] and 'has "c", which is no column, and lacks "b"' in cause


def test_a_header_that_cannot_be_used_costs_only_its_own_rows():
    rows, causes = read('id,a,b\n1,a,b\na,b\n2,"x\ny"\n\nid,a,b\n3,a,b\n', COLUMNS)
    assert (rows, causes) == ([(1, "a", "b"), (3, "a", "b")], ['the header above lacks column "id"'])


def test_a_row_that_has_some_names_is_no_header():
    rows, causes = read("id,a,b\n1.5,a,b\n2,b,a\n", COLUMNS)
    assert (rows, len(causes)) == ([(2, "b", "a")], 1)
    words = tuple(Column(name, types.TEXT) for name in "abc")
    assert read("a,b,c\nb,a,x\nc,a\n3,1\n", words) == ([("b", "a", "x"), ("1", None, "3")], [])


def test_a_later_file_is_read_by_its_own_header_or_else_by_the_last(tmp_path):
    feed = tmp_path / "in.csv"
    with closing(Source(tmp_path, feed.name)) as source:
        for number, text in enumerate(["n,ts\n1,2026-01-05\n", "x,ts,n\n9,2026-01-05,2\n", "9,2026-01-05,3\n"]):
            if number:
                feed.rename(tmp_path / f"in.csv-2026010{number}")
            feed.write_text(text)
            age(feed, 30 - number)
            source.stop()
            source.drain()
        assert (source.numbers, source.refusals) == ([1, 2, 3], [])


def test_a_tcp_source_keeps_its_header_until_another_comes(tmp_path):
    feeds = [b"ts,x,n\n2026-01-05,9,1\n", b"2026-01-05,9,2\n", b"n,ts\n3,2026-01-05\n", b"4,2026-01-05\n"]

    async def follow():
        def answer(_, writer):
            writer.write(feeds.pop(0))
            writer.close()

        numbers, position = [], None
        async with await asyncio.start_server(answer, "127.0.0.1", 0) as far_end:
            job = new_job(tmp_path, f"SOURCE t FROM 'tcp://127.0.0.1:{far_end.sockets[0].getsockname()[1]}' INTO s")
            while feeds:
                with suppress(ConnectorError):
                    async for piece in tcp.read(job, position):
                        position = piece.position or position
                        numbers += [n for each in piece.events for n in each.rows["n"].to_pylist()]
        return numbers

    assert asyncio.run(follow()) == [1, 2, 3, 4]
