"""A copy reads all rows, and can replace a table of any size."""

import asyncio
from contextlib import closing

import pytest

from tailrace.connectors.replication.member import StartAgain
from tailrace.connectors.replication.snapshots import snapshot
from tailrace.duck.connection import Connection
from tailrace.duck.quoting import identifier
from tailrace.model.definitions import Column, Name, Table
from tailrace.model.types import TEXT
from tailrace.runtime.capturing import Noted
from tailrace.runtime.tables.applying import Applier
from tests.connectors.replication.test_resuming import members_of


def test_a_table_that_was_rewritten_after_the_snapshot_is_not_taken_for_empty(pair):
    pair.pg.execute("CREATE TABLE t AS SELECT 1 AS n; CREATE PUBLICATION shop FOR TABLE t")
    [member] = members_of(pair, ["t"])

    async def copy():
        async with snapshot(member.job.url, "trial", is_temporary=True, tell=print) as taken:
            pair.pg.execute("ALTER TABLE t ADD luck float DEFAULT random()")
            await taken.lock(member.mapping)

    with pytest.raises(StartAgain):
        asyncio.run(copy())


def test_a_followed_table_is_emptied_in_parts_that_fit():
    table, room = Table(1, Name("public", "t"), (Column("v", TEXT),)), 100_000
    with closing(Connection.in_memory(1 << 28)) as database:
        target = identifier(table.stored_name)
        database.execute(f"CREATE TABLE {target} AS SELECT md5(range::text) AS v FROM range(10000)")
        sizes, is_empty = [], False
        while not is_empty:
            is_empty = Applier(table, database, noted := Noted(), database).make_empty(room)
            sizes.append(noted.nbytes)
        assert not len(database.query(f"FROM {target}"))
        assert max(sizes) < 2 * room < sum(sizes)
