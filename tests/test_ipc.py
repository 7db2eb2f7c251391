"""The ring, the frames in it, the link around it and the spool, each on its own."""

import asyncio
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.ipc.budget import divide
from tailrace.ipc.channels import RuntimeClient
from tailrace.ipc.framing import FrameReader, encode
from tailrace.ipc.link import Link, create_link
from tailrace.ipc.messages import Cancel, Ping, Results
from tailrace.ipc.ring import Ring
from tailrace.ipc.spool import Spool, SpoolFullError
from tailrace.model.errors import SqlError


def numbers(start, stop):
    return pa.table({"n": pa.array(range(start, stop), pa.int64())})


tables = st.lists(st.none() | st.text(max_size=5), max_size=20).map(lambda v: pa.table({"v": pa.array(v, pa.string())}))
messages = st.lists(st.binary(max_size=100) | tables | st.tuples(tables, st.integers(), tables), max_size=6)


@given(messages, st.integers(1, 300), st.randoms(use_true_random=False))
def test_messages_pass_through_a_ring_of_any_size_in_pieces_of_any_size(sent, capacity, rng):
    memory = memoryview(bytearray(capacity))
    writer, reader, frames = Ring(memory), Ring(memory), FrameReader()
    unsent, received = memoryview(b"".join(part for message in sent for part in encode(message))), []
    while unsent:
        unsent = unsent[writer.write(unsent[: rng.randint(1, 400)]) :]
        reader.written = rng.randint(min(reader.written + 1, writer.written), writer.written)
        received += frames.read(reader.read_into)
        writer.consumed = reader.consumed
    reader.written = writer.written
    assert received + list(frames.read(reader.read_into)) == sent


def test_a_full_ring_takes_nothing_until_the_reader_says_that_it_has_read():
    memory = memoryview(bytearray(4))
    writer, reader, target = Ring(memory), Ring(memory), memoryview(bytearray(3))
    assert writer.write(memoryview(b"abcdef")) == 4
    assert reader.read_into(target) == 0
    reader.written = writer.written
    assert (reader.read_into(target), bytes(target)) == (3, b"abc")
    assert writer.write(memoryview(b"ef")) == 0
    writer.consumed = reader.consumed
    assert writer.write(memoryview(b"ef")) == 2
    reader.written = writer.written
    assert (reader.read_into(target), bytes(target)) == (3, b"def")


@dataclass
class Echo:
    rows: pa.Table


def test_a_link_carries_messages_larger_than_its_rings_and_fails_requests_when_the_other_side_goes():
    async def run():
        near_end, far_end = create_link(1000, 777)
        near = await Link.open(near_end, lambda _: None)
        far = await Link.open(far_end, lambda call: isinstance(call.message, Echo) and call.reply(call.message.rows))
        sent = [numbers(0, size) for size in (50_000, 0, 3)]
        assert await near.request(Echo([*sent, numbers(7, 2000)])) == [*sent, numbers(7, 2000)]
        assert await asyncio.gather(*(near.request(Echo(rows)) for rows in sent)) == sent
        rows, lines = await near.request(Echo([sent[0], np.arange(5)]))
        assert (rows, lines.tolist()) == (sent[0], [0, 1, 2, 3, 4])
        unanswered = near.request(Ping())
        far.close()
        with pytest.raises(SqlError):
            await unanswered
        assert near.closed.is_set()

    asyncio.run(run())


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 400)), max_size=30))
def test_a_spool_keeps_order_across_memory_and_disk(tmp_path_factory, steps):
    spool, put, taken = Spool(tmp_path_factory.getbasetemp(), memory_bytes=5000), 0, []
    for is_put, count in steps:
        if is_put:
            spool.put(numbers(put, put := put + count))
        elif spool.rows:
            taken += spool.take(count)["n"].to_pylist()
    while spool.rows:
        taken += spool.take(1000)["n"].to_pylist()
    assert taken == list(range(put))


def test_a_full_spool_refuses_rows_and_keeps_those_that_it_has(tmp_path):
    spool = Spool(tmp_path, memory_bytes=1, limit_bytes=1)
    spool.put(numbers(0, 2))
    spool.put(numbers(2, 4))
    with pytest.raises(SpoolFullError):
        spool.put(numbers(4, 6))
    assert spool.rows == 4
    spool.close()


def test_a_reader_that_is_too_slow_is_told_its_last_tick_and_its_query_is_stopped(tmp_path):
    async def run():
        near_end, far_end = create_link(1 << 20, 1 << 20)
        client, heard = RuntimeClient(tmp_path, divide(None), spool_limit=1), asyncio.Queue()
        await client.connect(near_end)
        runtime, channel = await Link.open(far_end, heard.put_nowait), client.new_channel()
        for tick in (1, 2, 3, 4):
            runtime.send(Results(channel.number, numbers(0, 600_000), tick * 1_000_000))
        assert (await heard.get()).message == Cancel(channel.number)
        assert channel.spool.rows == 1_200_000
        assert channel.error.state == "53400"
        assert "the last tick delivered is 1970-01-01 00:00:02" in channel.error.message
        channel.close()

    asyncio.run(run())
