"""One sender's bytes, read as rows for its stream or table. The ingress port and POST share this."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from tailrace.formats.decoders import decoder_for
from tailrace.formats.text.ahead import CORES, SHARE_BYTES
from tailrace.formats.text.decoded import Decoded, malformed
from tailrace.formats.text.decoder import Decoder
from tailrace.formats.text.records import Control
from tailrace.formats.text.rejections import REJECT, rejected_by
from tailrace.formats.text.together import Unread
from tailrace.formats.values.parse import parse_instant
from tailrace.ingress.feed import Credits, Feed, TableFeed
from tailrace.ingress.gathering import GatheredFeed, Gatherer
from tailrace.ipc.link import Link
from tailrace.model.definitions import Relation, Stream, Table, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import FeedTarget, Refusal, TextLayout
from tailrace.model.permits import Rights

_gatherers: WeakValueDictionary[int, Gatherer] = WeakValueDictionary()
"""By stream, for as long as that has senders."""


def heartbeat_time(control: Control, target: Relation, layout: TextLayout) -> int | Decoded:
    """One that cannot be read is reported like a row, but is in no total."""
    try:
        if not isinstance(target, Stream):
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'table "{target.name}" has no clock to advance')
        clock = next(column for column in target.columns if column.name == target.time_column)
        layout = replace(layout, time_format=layout.time_format_of(clock))
        return parse_instant(control.text.removeprefix("\\advance").strip().strip("'"), target.time_type, layout)
    except SqlError as error:
        return _in_no_total(malformed(control.line, error.state, error.as_line(), control.text.encode()), target)


def _in_no_total(refusal: Refusal, target: Relation) -> Decoded:
    columns = target.sent_columns if isinstance(target, Stream) else target.columns
    return Decoded(arrow_schema(columns).empty_table(), None, 0, [refusal])


class Sender:
    """`numbered` is as for `decoder_for`."""

    def __init__(self, target: FeedTarget, runtime: Link, credits: Credits, rights: Rights, numbered: bool) -> None:
        self._check_rights = partial(rights.check, target.permit)
        self._relation = relation = target.relation
        self._layout = target.layout
        self.decoder = decoder_for(target.columns, target.layout, on_port=True, numbered=numbered)
        if isinstance(relation, Stream):
            gatherer = _gatherers.setdefault(relation.oid, Gatherer(relation, runtime))
            self.feed: Feed = GatheredFeed(relation, runtime, credits, target.producer, gatherer)
        else:
            assert isinstance(relation, Table)
            self.feed = TableFeed(relation, target, runtime)

    async def read(self, chunks: Sequence[bytes]) -> AsyncIterator[Decoded | Unread | Control]:
        """A few rows may be left unread, to be read together with those of other senders.

        Where there are cores to spare, many rows are read on a thread, so that other connections go on meanwhile.
        """
        size = sum(map(len, chunks))
        if isinstance(self.feed, GatheredFeed) and self.feed.gathers(size) and isinstance(self.decoder, Decoder):
            events: Iterator[Decoded | Unread | Control] = self.decoder.feed_lazily(*chunks)
        else:
            events = iter(self.decoder.feed(*chunks))
        on_thread = CORES > 2 and size >= SHARE_BYTES // 4
        while (event := await asyncio.to_thread(next, events, None) if on_thread else next(events, None)) is not None:
            yield event

    async def finish(self, clean: bool) -> AsyncIterator[Decoded | Control]:
        for event in self.decoder.finish(clean):
            yield event

    async def send(self, event: Decoded | Unread | Control, more_coming: bool) -> None:
        """Of control lines, only a heartbeat and a rejection go on. The others are the caller's business."""
        self._check_rights()
        if isinstance(event, Decoded):
            await self.feed.send(event, more_coming)
        elif isinstance(event, Unread):
            assert isinstance(self.feed, GatheredFeed)
            await self.feed.send_unread(event)
        elif event.text.startswith(REJECT):
            await self.feed.send(_in_no_total(rejected_by(event), self._relation), more_coming)
        elif event.text.startswith("\\advance"):
            if isinstance(time := heartbeat_time(event, self._relation, self._layout), int):
                await self.feed.heartbeat(time, event.line)
            else:
                await self.feed.send(time)
