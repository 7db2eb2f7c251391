"""A task's input of one round, and the queue in which rounds wait while it is behind.

A task that is behind takes its rounds as it would have taken them live, so its results are the same. Rounds with
nothing but rows in time are merged, since no result depends on batches.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.engine.streams.merger import Overflow
from tailrace.engine.streams.release import Behind, Release, Revision
from tailrace.ipc.framing import table_from_bytes, table_to_bytes
from tailrace.model.times import instants
from tailrace.runtime.nodes.sources import Offset, Source

News = list[Release | None]
_RECENT_BYTES, _SPOOLED_ROWS = 8 << 20, 16_384
# What a round costs in memory beyond its rows.
_ROUND_BYTES = 8192
STORED = pa.schema({"facts": pa.string(), "tables": pa.list_(pa.large_binary())})


@dataclass(frozen=True)
class Round:
    """Each source's `news`, how far that has `fed` the task, and whether the source was `idle`."""

    news: News
    fed: list[Offset]
    idle: list[bool]
    starts_earlier: bool = False
    """A stream's origin has moved back."""
    number: int = 0
    changed: list[list[tuple[int, int]]] = field(default_factory=list)
    """For each stream, ranges of places in which any row may have changed."""

    @classmethod
    def of(cls, sources: Sequence[Source]) -> "Round":
        """Return the one that is running."""
        news, fed = [each.latest for each in sources], [each.fed for each in sources]
        return cls(news, fed, [each.is_idle for each in sources], any(each.starts_earlier for each in sources))

    @property
    def row_count(self) -> int:
        return sum(each.rows.num_rows for each in self.news if each)

    @property
    def is_plain(self) -> bool:
        changes_past = any(each.behind or each.revision for each in self.news if each)
        return not (changes_past or self.starts_earlier or any(self.idle))


class RoundQueue:
    """The newest rounds are in memory, and the others in an overflow, which raises when it is full."""

    def __init__(self, new_overflow: Callable[[], Overflow]) -> None:
        self._new_overflow = new_overflow
        self._older: Overflow | None = None
        self._recent: list[Round] = []
        self._recent_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._recent or (self._older and self._older.rows))

    @property
    def fullness(self) -> tuple[int, int]:
        used, most = self._older.fullness if self._older else (0, 0)
        return used + self._recent_bytes, most + _RECENT_BYTES

    def put(self, round_: Round) -> None:
        self._recent.append(round_)
        self._recent_bytes += _cost(round_)
        if self._recent_bytes > _RECENT_BYTES:
            self._older = self._older or self._new_overflow()
            while self._recent:
                self._older.put(_stored(self._take_recent(_SPOOLED_ROWS)))

    def take(self, most_rows: int) -> Round:
        """Return the oldest round, or several as one."""
        if self._older and self._older.rows:
            return _loaded(self._older.take(1))
        return self._take_recent(most_rows)

    def save(self, in_hand: Round | None) -> pa.Table:
        older = self._older.peek_all() if self._older else []
        first = [_stored(in_hand)] if in_hand else []
        return pa.concat_tables([STORED.empty_table(), *first, *older, *map(_stored, self._recent)])

    def close(self) -> None:
        if self._older:
            self._older.close()
        self._recent, self._recent_bytes = [], 0

    def _take_recent(self, most_rows: int) -> Round:
        run, rows = self._recent[:1], self._recent[0].row_count
        for following in self._recent[1:] if run[0].is_plain else ():
            if not following.is_plain or (rows := rows + following.row_count) > most_rows:
                break
            run.append(following)
        del self._recent[: len(run)]
        self._recent_bytes -= sum(map(_cost, run))
        return replace(run[-1], news=[_merged(own) for own in zip(*(each.news for each in run), strict=True)])


def saved_rounds(saved: pa.Table) -> Iterator[Round]:
    return (_loaded(saved.slice(index, 1)) for index in range(len(saved)))


def narrowed(release: Release, columns: list[str] | None) -> Release:
    """Return it with only what a task needs later."""
    rows, revision = release.rows, release.revision
    if columns is not None:
        rows = rows.select(columns)
        revision = revision and replace(
            revision, removed=revision.removed.select(columns), added=revision.added.select(columns)
        )
    return replace(release, rows=rows, revision=revision, left_waiting=None, replayed=True, memo={})


def _cost(round_: Round) -> int:
    releases = [each for each in round_.news if each]
    revised = [rows for each in releases if each.revision for rows in (each.revision.removed, each.revision.added)]
    return _ROUND_BYTES + sum(rows.nbytes for rows in (*(each.rows for each in releases), *revised))


def _merged(releases: Sequence[Release | None]) -> Release | None:
    if len(some := [each for each in releases if each]) < 2:
        return some[0] if some else None
    rows = pa.concat_tables([each.rows for each in some], promote_options="default").combine_chunks()
    return replace(some[-1], rows=rows, places=np.concatenate([each.places for each in some]))


def _stored(round_: Round) -> pa.Table:
    """For each release: its rows, places and rows behind, and then the four parts of any revision."""
    tables, news = list[pa.Table](), list[dict[str, Any] | None]()
    for release in round_.news:
        news.append({"clock": release.clock, "origin": release.origin} if release else None)
        if release:
            tables += [release.rows, pa.table({"place": release.places}), pa.table(vars(release.behind))]
        if release and (revision := release.revision):
            news[-1] = (news[-1] or {}) | {"revision": [revision.is_correction, revision.is_reset]}
            places = (pa.table({"place": each}) for each in (revision.places, revision.lost))
            tables += [revision.removed, revision.added, *places]
    facts = {name: getattr(round_, name) for name in ("fed", "idle", "starts_earlier", "number")} | {"news": news}
    return pa.table([[json.dumps(facts)], [[memoryview(table_to_bytes(each)) for each in tables]]], schema=STORED)


def _loaded(stored: pa.Table) -> Round:
    facts, news = json.loads(stored["facts"][0].as_py()), News()
    tables = (table_from_bytes(each.as_py()) for each in stored["tables"][0])
    for own in facts.pop("news"):
        if own is None:
            news.append(None)
            continue
        rows, places, behind = next(tables), instants(next(tables)[0]), Behind(*map(instants, next(tables).columns))
        revision = None
        if "revision" in own:
            removed, added, changed, lost = (next(tables) for _ in range(4))
            revision = Revision(removed, added, instants(changed[0]), instants(lost[0]), *own["revision"])
        news.append(Release(rows, places, own["clock"], own["origin"], replayed=True, behind=behind, revision=revision))
    return Round(news, [Offset(*each) for each in facts.pop("fed")], **facts)
