"""Corrections and edits while senders and other sessions are at work. The scripts have the rest."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

from psycopg import errors

START = datetime(2024, 1, 1)
SUMS = "SELECT sum(v), window_end() AS t FROM s < VISIBLE '10 s' ADVANCE '10 s' >"


def lines(seconds):
    return "s\n" + "".join(f"{START + timedelta(seconds=each)},{each},1\n" for each in seconds)


def define(server, slack=0):
    sql = server.connect()
    sql.execute(f"CREATE STREAM s (ts timestamp CQTIME SLACK '{slack} s', id int, v int) TYPE ARCHIVED")
    sql.execute(f"CREATE ACTIVE TABLE sums APPEND AS {SUMS}")
    return sql


def test_no_update_is_lost_while_rows_are_released_and_others_update_them(server):
    sql = define(server, slack=5)

    def add_to_newest():
        own, count = server.connect(), 0
        for _ in range(12):
            try:
                count += own.execute("UPDATE s SET v = v + %s WHERE id > (SELECT max(id) FROM s) - %s", [1, 8]).rowcount
            except errors.SerializationFailure:
                continue
        return count

    server.send(lines(range(10)))
    with ThreadPoolExecutor() as pool:
        updaters, sent = [pool.submit(add_to_newest) for _ in range(2)], 10
        while not all(each.done() for each in updaters):
            server.send(lines(range(sent, sent := sent + 2)))
    sql.execute("ADVANCE STREAM s BY '10 s'")
    assert (added := sum(each.result() for each in updaters))
    totals = sql.execute("SELECT count(DISTINCT cqseq), sum(v), (SELECT sum(sum) FROM sums) FROM s").fetchall()
    assert totals == [(sent, sent + added, sent + added)]


def test_an_edit_stays_while_its_tick_is_being_revised(server):
    sql, ticks = define(server), 20
    server.send(lines(range(10 * ticks + 1)))

    def edit():
        for tick in range(1, ticks + 1):
            change = "UPDATE sums SET sum = -1" if tick % 2 else "DELETE FROM sums"
            assert sql.execute(f"{change} WHERE t = %s", [START + timedelta(seconds=10 * tick)]).rowcount == 1

    with ThreadPoolExecutor() as pool:
        editing = pool.submit(edit)
        while not editing.done():
            assert server.send(lines(range(0, 10 * ticks, 10)))[-1].startswith("OK")
    editing.result()
    assert sql.execute("SELECT sum, count(*) FROM sums GROUP BY 1").fetchall() == [(-1, ticks // 2)]
