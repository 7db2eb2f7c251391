"""Rows on their way from a channel to a client: as a query's result, by COPY or FETCH, or as notifications."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats import binary_copy
from tailrace.formats.values.binary import write_values
from tailrace.formats.values.render import render, render_header, render_rows
from tailrace.ipc.channels import PAGE_ROWS, Channel
from tailrace.model.arrow import in_one_piece
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState, warning
from tailrace.model.feeds import JSON_LINES, TextLayout
from tailrace.pgwire import backend
from tailrace.server.clients.client import Client

MAX_LISTENS = 1000
Encoder = Callable[[pa.Table], memoryview | None]


@dataclass(frozen=True)
class Result:
    """A query's rows, which are still coming unless its channel has ended."""

    channel: Channel
    columns: tuple[Column, ...]
    continuous: bool

    def as_data_rows(self, zone: str, binary: Sequence[bool], rows: pa.Table) -> memoryview:
        flags, values = binary or [False] * len(self.columns), [in_one_piece(each) for each in rows.columns]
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
            if sent and result.continuous:
                client.flush_without_waiting()
            await client.wait_for_news(channel, result.continuous)
    return sent


async def copy_out(client: Client, result: Result, layout: TextLayout) -> int:
    """Each row is a message. The binary header shares the first, where readers expect it."""
    header = binary_copy.HEADER

    def encode(rows: pa.Table) -> memoryview:
        nonlocal header
        if not layout.binary:
            return backend.copy_data(render_rows(rows, result.columns, layout))
        encoded, first, header = binary_copy.binary_rows(rows, result.columns), header, b""
        return backend.copy_data(pa.concat_arrays([pa.array([first + encoded[0].as_py()]), encoded[1:]]))

    client.send(backend.copy_out_response(len(result.columns), layout.binary))
    if layout.header:
        client.send(backend.copy_data(render_header(result.columns, layout)))
    count = await send_rows(client, result, encode)
    if layout.binary:
        client.send(backend.copy_bytes(header + binary_copy.TRAILER))
    client.send(backend.COPY_DONE)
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
        left = None
        if not channel.history_is_coming:
            left = None if deadline is None else deadline - time.monotonic()
            if (count is None and channel.spool.rows) or (left is not None and left <= 0):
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
    await client.make_room()
    rows = channel.take(min(most, PAGE_ROWS))
    client.pass_on_notices(channel)
    if (messages := encode(rows)) is not None:
        client.send(messages)
    return int(rows.num_rows)


def _as_objects(rows: pa.Table, columns: tuple[Column, ...], zone: str) -> pa.Array:
    """A stream's query makes the objects itself. A subscription has cqdiff, and so more than one column."""
    if len(columns) == 1:
        return rows.column(0).combine_chunks()
    return pc.utf8_rtrim(render_rows(rows, columns, replace(JSON_LINES, zone=zone)), "\n")


class Listens:
    """LISTEN: a stream's rows, or another relation's changes, as notifications. Each is one JSON object."""

    def __init__(self) -> None:
        self.results: dict[str, Result] = {}

    @property
    def news(self) -> list[asyncio.Event]:
        return [result.channel.changed for result in self.results.values()]

    def check_room(self) -> None:
        if len(self.results) >= MAX_LISTENS:
            raise SqlError(SqlState.LIMIT_EXCEEDED, f"a session listens to at most {MAX_LISTENS} names")

    def stop(self, name: str | None) -> None:
        for each in list(self.results) if name is None else {name} & self.results.keys():
            self.results.pop(each).channel.close()

    async def deliver(self, client: Client) -> None:
        """Send what has come so far, and no more, so that a busy stream cannot keep the session from its client."""
        for name, result in list(self.results.items()):
            (channel := result.channel).changed.clear()
            client.pass_on_notices(channel)
            left = channel.spool.rows
            while left and not (client.peer.lost.is_set() or channel.spool.loss):
                payloads = _as_objects(channel.take(min(left, PAGE_ROWS)), result.columns, client.settings.zone)
                client.send(backend.notifications(client.process_id, name, payloads))
                left -= len(payloads)
                await client.flush()
            if channel.spool.loss or (channel.ended and not channel.spool.rows):
                if channel.error:
                    client.notify(warning(f'LISTEN "{name}" has ended: {channel.error.message}', channel.error.state))
                self.stop(name)
