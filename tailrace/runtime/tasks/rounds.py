"""A task's input of one round, and the queue in which rounds wait while it is behind.

A task that is behind takes its rounds as it would have taken them live, so its results are the same. Rounds with
nothing but rows in time are merged, since no result depends on batches.
"""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.engine.streams.release import Behind, Release, Revision
from tailrace.ipc.framing import table_from_bytes, table_to_bytes
from tailrace.model.times import instants
from tailrace.runtime.nodes.sources import Offset, Source
from tailrace.state.parts import Part, pager

News = list[Release | None]
_RECENT_BYTES, _HELD_BYTES = 8 << 20, 64 << 20
_MERGED_ROWS = 65_536
# What a round costs in memory beyond its rows.
_ROUND_BYTES = 8192
_STORED = pa.schema({"facts": pa.string(), "tables": pa.list_(pa.large_binary())})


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
    """The newest rounds are kept as they are. The others are rows of parts, which go to disk."""

    def __init__(self) -> None:
        self._older: deque[Part] = deque()
        self._taken = 0
        """How many rounds of the first part."""
        self._recent: list[Round] = []
        self._older_bytes = self._recent_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._recent or self._older)

    @property
    def nbytes(self) -> int:
        return self._older_bytes + self._recent_bytes

    def put(self, round_: Round) -> None:
        self._recent.append(round_)
        self._recent_bytes += _cost(round_)
        if self._recent_bytes > _RECENT_BYTES:
            self._store_recent()

    def take(self, most_rows: int) -> Round:
        """Return the oldest round, or several as one."""
        if not self._older:
            return self._take_recent(most_rows)
        [rows] = self._older[0].contents
        round_, self._taken = _loaded(rows.slice(self._taken, 1)), (self._taken + 1) % len(rows)
        if not self._taken:
            self._older_bytes -= self._older.popleft().nbytes
        return round_

    def save(self, in_hand: Round | None) -> list[Part]:
        self._store_recent()
        parts = list(self._older)
        if self._taken:
            parts[0] = Part(parts[0].contents[0].slice(self._taken))
        return [Part(_stored(in_hand)), *parts] if in_hand else parts

    def _store_recent(self) -> None:
        rows = []
        while self._recent:
            rows.append(_stored(self._take_recent(_MERGED_ROWS)))
        if rows:
            self._older.append(part := Part(pa.concat_tables(rows)))
            self._older_bytes += part.nbytes
            if self._older_bytes > _HELD_BYTES:
                pager.spill_early([part])

    def _take_recent(self, most_rows: int) -> Round:
        run, rows = self._recent[:1], self._recent[0].row_count
        for following in self._recent[1:] if run[0].is_plain else ():
            if not following.is_plain or (rows := rows + following.row_count) > most_rows:
                break
            run.append(following)
        del self._recent[: len(run)]
        self._recent_bytes -= sum(map(_cost, run))
        return replace(run[-1], news=[_merged(own) for own in zip(*(each.news for each in run), strict=True)])


def saved_rounds(saved: Iterable[Part]) -> Iterator[Round]:
    return (_loaded(rows.slice(index, 1)) for part in saved for rows in part.contents for index in range(len(rows)))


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
    return pa.table([[json.dumps(facts)], [[memoryview(table_to_bytes(each)) for each in tables]]], schema=_STORED)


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
