"""Polling a table by a rising key.

A poll first finds how far it is safe to read. Then, in one snapshot, it checks that the table is still the same, counts
the latest spans again to find late rows, and reads those and the new rows.

A stream needs its rows in time order, which is not key order: now() is a transaction's start, and its keys come later.
So a fence also waits for the transactions that have not written yet, after which every row that is older than those
below it is visible. A row is held back while one above the fence is older:

    key    1   2   3 | 4   5        2 is held, and goes out after 4
    time  10  13  11 | 12  14
"""

import codecs
import time
from asyncio import sleep
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace

import psycopg

from tailrace.connectors.interface import ConnectorError, Piece
from tailrace.connectors.postgres import catalog
from tailrace.connectors.postgres.bookmark import Bookmark, Recount, Span, thinned
from tailrace.connectors.postgres.fences import Fences, open_writers
from tailrace.connectors.postgres.identity import Verdict, judge
from tailrace.connectors.postgres.queries import ROWS_PER_POLL, KeyRange, Queries, Stop
from tailrace.connectors.postgres.session import Session, connected
from tailrace.formats.text.decoder import Decoder, Event
from tailrace.model.connectors import Job, Position
from tailrace.model.definitions import Column, Stream
from tailrace.model.feeds import POSTGRES_TEXT
from tailrace.model.times import SECOND, parse_duration

LONG_WAIT_SECONDS = 5.0
# Each poll counts the latest rows again. A deep count goes further back, and takes at most a hundredth of the time.
_RECOUNTED_ROWS, _DEEPLY_RECOUNTED_ROWS, _DEEP_COUNT_SHARE = 10_000, 1_000_000, 0.01


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    interval = parse_duration(job.options.get("interval", "1 s")) / SECOND
    bookmark, shown_obstacle = Bookmark.of(position, job.options["key"]), None
    async with connected(job.url) as session:
        poller = _Poller(session, job, bookmark)
        await session.patiently(poller.start)
        yield Piece()
        is_first = True
        while True:
            poll = await session.patiently(poller.poll)
            obstacle = poller.fences.obstacle(since=time.monotonic() - LONG_WAIT_SECONDS)
            # The stored position may still tell of a wait that is over.
            has_news = (poll.bookmark, obstacle) != (bookmark, shown_obstacle) or (is_first and position is not None)
            poller.bookmark = bookmark = poll.bookmark
            shown_obstacle, is_first = obstacle, False
            if has_news or poll.warning:
                yield Piece(_decoded(poll.lines, poller.columns), bookmark.as_position(obstacle), poll.warning)
            if not poll.has_more:
                await sleep(interval)


def _decoded(lines: bytes, columns: tuple[Column, ...]) -> list[Event]:
    decoder = Decoder(columns, POSTGRES_TEXT, on_port=False)
    # With a byte order mark of our own in front, the start of the first value cannot pass for one.
    return [*decoder.feed(codecs.BOM_UTF8, lines), *decoder.finish(clean=True)] if lines else []


@dataclass(frozen=True)
class _Poll:
    bookmark: Bookmark
    lines: bytes = b""
    warning: str | None = None
    has_more: bool = False


class _Poller:
    """A poll leaves the `bookmark` as it is, so one that is cancelled halfway can be repeated."""

    columns: tuple[Column, ...]
    _table: str
    _cluster: str
    _queries: Queries

    def __init__(self, session: Session, job: Job, bookmark: Bookmark) -> None:
        self.bookmark = bookmark
        self.fences = Fences()
        self._session = session
        self._job = job
        self._key = job.options["key"]
        self._next_deep_count = 0.0
        self._stops: list[Stop] = []

    async def start(self) -> None:
        self._table = await catalog.spelled(self._session, self._job.options["table"])
        self._cluster = await catalog.cluster_id(self._session)
        await self._adapt_to(await self._describe())
        if self.bookmark.column != self._key:
            await self._accept_renamed_key()
        if self.bookmark.spans and self.bookmark.storage is None:
            await self._summarise()

    async def poll(self) -> _Poll:
        await self._add_fence()
        async with self._queries.transaction():
            if (description := await self._describe()) != self._queries.description:
                await self._adapt_to(description)
                return _Poll(self.bookmark, has_more=True)
            return await self._check_and_read()

    async def _describe(self) -> catalog.Description:
        """A table whose name has passed to another is read to its end first."""
        description = await catalog.describe(self._session, self._cluster, self._table, self._key)
        if name := await self._name_of_former(description.storage):
            former = await catalog.describe(self._session, self._cluster, name, self._key)
            queries = Queries(self._session, former, self._key, (), None)
            if self.bookmark.held or await queries.highest_key(after=self.bookmark.key) is not None:
                return former
        return description

    async def _name_of_former(self, new: catalog.Storage) -> str | None:
        """Return None unless the bookmark is in another table that had this one's name, and can still be read."""
        old = self.bookmark.storage
        if old is None or old.table == new.table or old.database != new.database or self.bookmark.table != self._table:
            return None
        return await catalog.present_name(self._session, old, self._key)

    async def _adapt_to(self, description: catalog.Description) -> None:
        names = await catalog.far_names(self._session, description.name, self._job.columns)
        for column in self._job.columns:
            if column not in names and (not names or column.needs_value):
                raise ConnectorError(f'the table has no column "{column.name}"')
        cqtime = self._job.stream.time_column if isinstance(self._job.stream, Stream) else None
        times = (name for column, name in names.items() if column.name == cqtime)
        time_column = next((name for name in times if name != self._key), None)
        if time_column and not await catalog.sorts_as_time(self._session, description.name, time_column):
            time_column = None
        self.columns, self._next_deep_count = tuple(names), 0.0
        self._queries = Queries(self._session, description, self._key, list(names.values()), time_column)
        self._drop_fences()

    def _drop_fences(self) -> None:
        """Their keys may be those of rows that are gone."""
        self.fences, self._stops = Fences(), []

    async def _accept_renamed_key(self) -> None:
        """A position says nothing about another column, unless that has the same value in every row."""
        try:
            is_renamed = set(await self._queries.witnesses(self.bookmark.spans)) == {True}
        except psycopg.DataError:
            is_renamed = False
        if not is_renamed:
            raise ConnectorError(
                f'the position is {self.bookmark.column} = {self.bookmark.key}, which says nothing of "{self._key}"; '
                "set the key back, or drop the source and create it again to read the whole table"
            )
        self.bookmark = replace(self.bookmark, column=self._key)

    async def _summarise(self) -> None:
        """Given only a key, take all rows up to it for read."""
        key = self.bookmark.spans[-1].end
        async with self._queries.transaction():
            ends = await self._queries.span_ends(KeyRange(None, key), from_top=True)
            spans = [Span(end) for end in dict.fromkeys([*ends, key])]
            counts = await self._queries.recount(None, spans)
        self.bookmark = Bookmark(self._key, tuple(each.now for each in counts), self._queries.description.storage)

    async def _add_fence(self) -> None:
        if (highest := await self._queries.highest_key(after=self.bookmark.key)) is None:
            self._drop_fences()
        else:
            writers = await open_writers(self._session, self._queries.description, self._queries.time is not None)
            self.fences.add(highest, writers, time.monotonic())

    async def _check_and_read(self) -> _Poll:
        bookmark, storage = self.bookmark, self._queries.description.storage
        recounts = await self._recount()
        has_no_latest_rows = bool(recounts) and not any(each.now.rows for each in recounts)
        is_empty = has_no_latest_rows and not await self._queries.has_rows(bookmark.key)
        verdict = Verdict.SAME_ROWS if is_empty else await self._verdict(recounts)
        if verdict is Verdict.OTHER_ROWS:
            self._drop_fences()
            warning = (
                f"the keys of {self._table} have started again, so it is read from its beginning; "
                f"rows that it had after {self._key} = {bookmark.key} are lost, if there were any"
            )
            return _Poll(Bookmark(self._key), warning=warning, has_more=True)
        new, held = await self._advance()
        if is_empty and not new:
            return _Poll(replace(bookmark, was_emptied=True), has_more=bool(self._stops))
        older = bookmark.spans[: len(bookmark.spans) - len(recounts)]
        spans = thinned([*older, *(each.now for each in recounts), *new])
        reached = Bookmark(self._key, spans, storage, held=held, table=self._table)
        is_former = self._queries.description.name != self._table
        return _Poll(
            reached,
            await self._queries.read(bookmark, reached, recounts),
            await self._replacement_warning() if is_empty or not bookmark.spans else self._warning(verdict, recounts),
            has_more=bool(self._stops or (is_former and new)) or sum(span.rows for span in new) >= ROWS_PER_POLL,
        )

    async def _verdict(self, recounts: list[Recount]) -> Verdict:
        old, new, was_emptied = self.bookmark.storage, self._queries.description.storage, self.bookmark.was_emptied
        if old is None or not recounts or (old == new and not was_emptied):
            return Verdict.SAME_ROWS
        return judge(old, new, await self._queries.evidence(old, self.bookmark, recounts), was_emptied)

    async def _recount(self) -> list[Recount]:
        if not (spans := self.bookmark.spans):
            return []
        started = time.monotonic()
        is_deep = started >= self._next_deep_count
        start = self.bookmark.start_of_latest(_DEEPLY_RECOUNTED_ROWS if is_deep else _RECOUNTED_ROWS)
        recounts = await self._queries.recount(spans[start - 1].end if start else None, spans[start:])
        if is_deep:
            self._next_deep_count = started + (time.monotonic() - started) / _DEEP_COUNT_SHARE
        return recounts

    async def _advance(self) -> tuple[list[Span], str | None]:
        """Return the spans up to the next stop, and the keys that are held there."""
        key, held = self.bookmark.key, self.bookmark.held
        end = key if self.fences.safe_key is None else self.fences.safe_key
        if end is None or (end == key and not held):
            return [], None
        self._stops = self._stops or await self._queries.stops(key, end)
        stop = self._stops.pop()
        keys = KeyRange(key, stop.end)
        counts = await self._queries.recount(key, list(map(Span, await self._queries.span_ends(keys))))
        held = await self._queries.held_keys(held, keys, stop.horizon) if stop.horizon else None
        return [each.now for each in counts], held

    async def _replacement_warning(self) -> str | None:
        """A new table with none of the rows that were read is no copy, so it lacks the unread ones too."""
        old, new = self.bookmark.storage, self._queries.description.storage
        if old is None or old.table == new.table or await self._name_of_former(new):
            return None
        after = f" after {self._key} = {self.bookmark.key}" if self.bookmark.spans else ""
        return f"{self._table} is another table now; rows that the old one had{after} are lost, if there were any"

    def _warning(self, verdict: Verdict, recounts: list[Recount]) -> str | None:
        if verdict is Verdict.DOUBTFUL:
            return (
                f"{self._table} was rewritten or replaced, and its rows up to {self._key} = {self.bookmark.key} have "
                "changed; they are taken for updated, and are not read again"
            )
        old, new = self.bookmark.storage, self._queries.description.storage
        has_same_key_type = old is not None and old.key_type == new.key_type
        missed = [each for each in recounts if each.late_rows(has_same_key_type) and not each.fresh_rows_are_late]
        if not missed:
            return None
        count = sum(each.late_rows(has_same_key_type) for each in missed)
        return (
            f"skipped {count} or more rows that appeared in {self._table} at or below {self._key} = "
            f"{missed[-1].now.end}, since they cannot be told from rows that were read"
        )
