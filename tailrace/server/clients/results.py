"""Rows on their way from a channel to a client."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tailrace.formats import binary_copy
from tailrace.formats.values.binary import write_values
from tailrace.formats.values.render import concatenated, render, render_header, render_rows
from tailrace.ipc.channels import PAGE_ROWS, Channel
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout
from tailrace.pgwire import backend
from tailrace.server.clients.client import Client

Encoder = Callable[[pa.Table], pa.Array | None]


@dataclass(frozen=True)
class Result:
    """A query's rows, which are still coming unless its channel has ended."""

    channel: Channel
    columns: tuple[Column, ...]
    continuous: bool

    def as_data_rows(self, zone: str, binary: Sequence[bool], rows: pa.Table) -> pa.Array:
        flags, values = binary or [False] * len(self.columns), [each.combine_chunks() for each in rows.columns]
        fields = [
            write_values(each, column.type) if is_binary else render(each, column.type, zone)
            for each, column, is_binary in zip(values, self.columns, flags, strict=True)
        ]
        return backend.data_rows(binary_copy.tuples(fields))


async def send_rows(client: Client, result: Result, encode: Encoder, limit: int | None = None) -> int:
    """Send rows as they come, until the query ends or `limit` are sent. Return how many were."""
    channel, sent = result.channel, 0
    while limit is None or sent < limit:
        if channel.spool.rows:
            client.check_interrupts(endless=result.continuous)
            sent += await _send_page(client, channel, encode, PAGE_ROWS if limit is None else limit - sent)
        elif channel.ended:
            client.pass_on_notices(channel)
            if channel.error:
                raise channel.error
            break
        else:
            await client.wait_for_news(channel, result.continuous)
    return sent


async def copy_out(client: Client, result: Result, layout: TextLayout) -> int:
    """Each row is a message. The binary header shares the first, where readers expect it."""
    header = binary_copy.HEADER * layout.binary

    def encode(rows: pa.Table) -> pa.Array:
        nonlocal header
        if not layout.binary:
            return backend.copy_data(render_rows(rows, result.columns, layout))
        encoded, first, header = binary_copy.binary_rows(rows, result.columns), header, b""
        return backend.copy_data(pa.concat_arrays([pa.array([first + encoded[0].as_py()]), encoded[1:]]))

    client.send(backend.copy_out_response(len(result.columns), layout.binary))
    if layout.header:
        client.send(concatenated(backend.copy_data(render_header(result.columns, layout))))
    count = await send_rows(client, result, encode)
    client.send(backend.copy_bytes(header + binary_copy.TRAILER) * layout.binary + backend.COPY_DONE)
    return count


async def fetch(client: Client, result: Result, encode: Encoder, count: int | None, timeout: float | None) -> int:
    """Wait for `count` rows, or for one if it is None, and send what is ready.

    No row leaves the spool until the wait is over, so a cancelled FETCH loses none. The timeout is for rows that
    are yet to be made: a replay's rows are effects of writes that have returned, and are waited for.
    """
    channel = result.channel
    deadline = None if timeout is None else time.monotonic() + timeout
    while not channel.ended and (count is None or channel.spool.rows < count):
        if count is not None:
            channel.pause(False)
        left = None if deadline is None or channel.history_is_coming else deadline - time.monotonic()
        if not channel.history_is_coming and (
            (count is None and channel.spool.rows) or (left is not None and left <= 0)
        ):
            break
        await client.wait_for_news(channel, True, left)
    client.pass_on_notices(channel)
    ready = channel.spool.rows if count is None else min(count, channel.spool.rows)
    if channel.error and not channel.spool.rows:
        raise channel.error
    sent = 0
    while sent < ready:
        sent += await _send_page(client, channel, encode, ready - sent)
    return sent


async def _send_page(client: Client, channel: Channel, encode: Encoder, most: int) -> int:
    await client.flush()
    rows = channel.take(min(most, PAGE_ROWS))
    client.pass_on_notices(channel)
    if (messages := encode(rows)) is not None:
        client.send(concatenated(messages))
    return int(rows.num_rows)
