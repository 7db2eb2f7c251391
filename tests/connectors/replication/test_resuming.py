"""Wherever the stream is cut, committed and read again, each change is taken once."""

import asyncio
import random
from types import SimpleNamespace

import numpy as np

from tailrace.connectors.postgres.session import connected
from tailrace.connectors.replication import changes
from tailrace.connectors.replication.mapping import Mapping
from tailrace.connectors.replication.member import Bookmark, Member
from tailrace.connectors.replication.shape import describe
from tailrace.formats.pgoutput import Messages
from tailrace.model.connectors import Job, Site
from tailrace.model.definitions import Column, ConnectorName, Name, SourceConnector, Table
from tailrace.model.feeds import CSV
from tailrace.model.secrets import Secret
from tailrace.model.types import INTEGER


def members_of(pair, tables):
    async def member(name):
        table = Table(1, Name("public", name), (Column("n", INTEGER),))
        source = SourceConnector(2, ConnectorName("public", name), 1, Secret(pair.url), ())
        job = Job(source, table, table.columns, "csv", CSV, Site())
        async with connected(job.url) as session:
            shape = await describe(session, pair.pg.info.server_version, "shop", name)
        made = Member(SimpleNamespace(job=job))
        made.mapping = Mapping(job, shape)
        return made

    return [asyncio.run(member(name)) for name in tables]


def test_each_change_is_taken_once(pair):
    pair.pg.execute("CREATE TABLE a (n integer); CREATE TABLE b (n integer); CREATE PUBLICATION shop FOR TABLE a, b")
    pair.pg.execute("SELECT pg_create_logical_replication_slot('recording', 'pgoutput', true)")
    chance, written = random.Random(1), {"a": [], "b": []}
    for _ in range(8):
        with pair.pg.transaction():
            for table in chance.choices("ab", k=chance.randrange(1, 12)):
                written[table].append(len(written[table]))
                pair.pg.execute(f"INSERT INTO {table} VALUES ({written[table][-1]})")
    options = "'proto_version', '1', 'publication_names', 'shop'"
    recorded = pair.pg.execute(
        f"SELECT data FROM pg_logical_slot_get_binary_changes('recording', NULL, NULL, {options})"
    )
    stream = [b"w" + bytes(24) + data for (data,) in recorded]
    pair.pg.execute("SELECT pg_drop_replication_slot('recording')")
    members = members_of(pair, "ab")
    for _ in range(20):
        taken = {member: [] for member in members}
        for member in members:
            member.bookmark = Bookmark("slot", member.mapping.shape, 1)
        # Each connection ends at random, also within a transaction. The last has all the members and the whole stream.
        for is_last in (*[False] * 6, True):
            reader, place, end = changes.ChangeReader(1), 0, len(stream) if is_last else chance.randrange(len(stream))
            reading = members if is_last else chance.sample(members, chance.choice([1, 2]))
            while place < end:
                arrived, place = stream[place : place + (count := chance.randrange(1, 6))], place + count
                reader.waiting += Messages.of(b"".join(arrived), np.array(list(map(len, arrived))))
                for member, batches in reader.read(*reader.take(100), reading).items():
                    taken[member] += [n for batch in batches for n in batch.rows["n"].to_pylist()]
        assert list(taken.values()) == list(written.values())
