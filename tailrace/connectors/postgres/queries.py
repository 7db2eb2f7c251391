"""What a poll asks about a table's rows. Keys travel as text, and only PostgreSQL compares them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import starmap

from psycopg.sql import SQL, Composable, Composed, Identifier, Literal

from tailrace.connectors.postgres.bookmark import Bookmark, Recount, Snapshot, Span
from tailrace.connectors.postgres.catalog import Description, Storage
from tailrace.connectors.postgres.identity import Evidence
from tailrace.connectors.postgres.session import Session

ROWS_PER_POLL = 50_000
_MOST_MARKS = 1000
_MOST_HELD_KEYS = 1_000_000

_SPAN_ENDS = SQL("""
    SELECT k::text FROM (
        SELECT k, row_number() OVER (ORDER BY k DESC) AS place, count(*) OVER () AS keys
        FROM (SELECT {key} AS k FROM {table} t WHERE {keys} ORDER BY 1 {direction} LIMIT {most}) AS found GROUP BY k
    ) AS placed WHERE place & (place - 1) = 0 OR place = keys ORDER BY place DESC
""")
_STOPS = SQL("""
    SELECT k::text, horizon::text FROM (
        SELECT {key} AS k, row_number() OVER later AS place, min({time}) OVER later AS horizon
        FROM {table} t WHERE {keys}
        WINDOW later AS (ORDER BY {key} DESC GROUPS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    ) AS placed WHERE place % {most} = 0 AND k < {end} ORDER BY place
""")
_HELD = SQL("""
    SELECT array_agg(k)::text FROM (
        SELECT {key} AS k FROM {table} t WHERE {choices} GROUP BY 1 HAVING min({time}) > {horizon}
        ORDER BY min({time}) DESC LIMIT {most}
    ) AS newest
""")
# OFFSET 0 keeps the planner from computing each expression again for every aggregate.
_COUNTS = SQL("""
    SELECT span, sum(n)::bigint, sum(key_sum)::bigint, min(witness), min(whole_witness),
        (array_agg(mark) FILTER (WHERE mark IS NOT NULL))[1:{most_marks}],
        sum(fresh)::bigint, sum(fresh_sum)::bigint
    FROM (
        SELECT span, mark, count(*) AS n, sum(hash) AS key_sum, min(witness) AS witness,
            min(whole_witness) AS whole_witness,
            count(*) FILTER (WHERE is_fresh) AS fresh, coalesce(sum(hash) FILTER (WHERE is_fresh), 0) AS fresh_sum
        FROM (
            SELECT {span} AS span, hashtext({key}::text COLLATE "C") AS hash, {is_fresh} AS is_fresh, {mark} AS mark,
                CASE WHEN {key} IN ({ends}) THEN {row_hash} END AS witness,
                CASE WHEN {key} IN ({ends}) THEN {whole_hash} END AS whole_witness
            FROM {table} t WHERE {keys} OFFSET 0
        ) AS each_row GROUP BY span, mark
    ) AS each_mark GROUP BY span
""")
_ROWS = SQL("""
    SELECT {wanted} FROM {table} t
    WHERE ({choices}) AND NOT EXISTS (SELECT FROM unnest({held}::{key_type}[]) AS held(k) WHERE held.k = {key})
    ORDER BY {time}, {key}
""")
_HIGHEST = SQL("SELECT k::text FROM (SELECT {key} AS k FROM {table} t WHERE {keys} ORDER BY 1 DESC LIMIT 1) AS highest")
_EXISTS = SQL("SELECT EXISTS (SELECT FROM {table} t WHERE {keys} AND {condition})")
_WITNESSES = SQL("SELECT bool_or({is_same}) FROM {table} t WHERE {key} IN ({ends}) GROUP BY {key}")
_IS_SURVIVOR = SQL("age(t.xmin) > (SELECT min(age(c.xmin)) FROM pg_class c WHERE c.oid::bigint = ANY ({}::bigint[]))")
_IS_FRESH = SQL("(NOT txid_visible_in_snapshot({0}, {1}) OR ({0} >= {2} AND {0} <> ALL ({3}::bigint[])))")
_WHOLE_HASH = SQL('hashtextextended(ROW(t.*)::text COLLATE "C", 0)')


@dataclass(frozen=True)
class KeyRange:
    """The keys above `after`, and at most `end`. None is no limit."""

    after: str | None
    end: str | None


@dataclass(frozen=True)
class Stop:
    """Where a poll ends. No row with a key above `end` has a time before `horizon`, which None leaves open."""

    end: str
    horizon: str | None = None


class Queries:
    """`time` is the column that gives the stream's CQTIME, unless that is the key."""

    _snapshot: Snapshot
    """That of the present `transaction`, which counting and reading need."""

    def __init__(
        self, session: Session, description: Description, key: str, wanted: Sequence[str], time: str | None
    ) -> None:
        self.description = description
        self.time = Identifier("t", time) if time else None
        self._session = session
        self._key = Identifier("t", key)
        columns = SQL(", ").join(Identifier("t", name) for name in wanted)
        self._row_hash = SQL('hashtextextended(ROW({}, {})::text COLLATE "C", 0)').format(self._key, columns)
        self._names = {"table": SQL(description.name), "key": self._key, "time": self.time or self._key}
        self._names |= {"wanted": columns, "row_hash": self._row_hash, "key_type": SQL(description.storage.key_type)}

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        async with self._session.transaction("ISOLATION LEVEL REPEATABLE READ READ ONLY"):
            # TRUNCATE and ALTER TABLE hide rows from older snapshots, so the lock comes before the snapshot.
            if self.description.kind in ("r", "p", "v"):
                await self._session.execute(self._sql(SQL("LOCK {table} IN ACCESS SHARE MODE")))
            self._snapshot = Snapshot(await self._session.value(SQL("SELECT txid_current_snapshot()::text")))
            yield

    async def highest_key(self, after: str | None) -> str | None:
        highest: str | None = await self._session.value(self._sql(_HIGHEST, KeyRange(after, None)))
        return highest

    async def has_rows(self, end: str | None, condition: Composable | bool = True) -> bool:
        return bool(await self._session.value(self._sql(_EXISTS, KeyRange(None, end), condition=condition)))

    async def stops(self, after: str | None, end: str) -> list[Stop]:
        """Cut the keys up to `end` into polls, the last first. One scan serves a backlog of any length."""
        if self.time is None:
            return [Stop(end)]
        last = self._sql(SQL("SELECT min({time})::text FROM {table} t WHERE {keys}"), KeyRange(end, None))
        earlier = self._sql(_STOPS, KeyRange(after, None), end=end, most=ROWS_PER_POLL)
        return [Stop(end, await self._session.value(last)), *starmap(Stop, await self._session.rows(earlier))]

    async def held_keys(self, held: str | None, new: KeyRange, horizon: str) -> str | None:
        """Return those of the `held` and `new` keys whose rows are after the horizon."""
        choices = SQL(" OR ").join([Literal(False), *self._choices(held, new)])
        query = self._sql(_HELD, choices=choices, horizon=horizon, most=_MOST_HELD_KEYS)
        still_held: str | None = await self._session.value(query)
        return still_held

    async def span_ends(self, keys: KeyRange, from_top: bool = False) -> list[str]:
        """Of a poll's worth of rows, return the first key, and the last, 2nd last, 4th last, 8th last and so on."""
        # A stop's horizon holds only if the poll gets there.
        most = None if self.time and not from_top else ROWS_PER_POLL
        query = self._sql(_SPAN_ENDS, keys, direction=SQL("DESC" if from_top else "ASC"), most=most)
        return [end for (end,) in await self._session.rows(query)]

    async def recount(self, after: str | None, spans: Sequence[Span]) -> list[Recount]:
        """Count consecutive spans, of which the first starts above `after`."""
        if not spans:
            return []
        query = self._sql(
            _COUNTS,
            KeyRange(after, spans[-1].end),
            ends=SQL(", ").join(Literal(span.end) for span in spans),
            span=self._by_span(spans, [Literal(index) for index in range(len(spans))]),
            is_fresh=self._by_span(spans, [self._is_fresh(span) for span in spans]),
            mark=self._mark(spans[-1]),
            whole_hash=_WHOLE_HASH if self.description.has_xmin else SQL("NULL::bigint"),
            most_marks=_MOST_MARKS,
        )
        counts = {index: values for index, *values in await self._session.rows(query)}
        recounts, counted_in = [], self._snapshot.text if self.description.has_xmin else None
        for index, span in enumerate(spans):
            rows, key_sum, witness, whole, marks, *fresh = counts.get(index, (0, 0, None, None, None, 0, 0))
            has_lost_rows = span.has_lost_rows or rows < span.rows
            now = Span(span.end, rows, key_sum, witness, has_lost_rows, counted_in, marks or [], whole)
            recounts.append(Recount(spans[index - 1].end if index else after, span, now, *fresh))
        return recounts

    async def witnesses(self, spans: Sequence[Span], whole: bool = False) -> list[bool]:
        """Say of each witness that is still there whether it is the same."""
        if not (known := [span for span in spans if span.witness is not None]):
            return []
        tests = [
            SQL("{} = {}").format(_WHOLE_HASH, span.whole_witness)
            if whole and span.whole_witness is not None
            else SQL("{} = {}").format(self._row_hash, span.witness)
            for span in known
        ]
        ends = SQL(", ").join(Literal(span.end) for span in known)
        query = self._sql(_WITNESSES, is_same=self._by_span(known, tests), ends=ends)
        return [same for (same,) in await self._session.rows(query)]

    async def evidence(self, old: Storage, bookmark: Bookmark, recounts: Sequence[Recount]) -> Evidence:
        new, has_xmin = self.description.storage, self.description.has_xmin
        is_survivor = _IS_SURVIVOR.format(self.description.written)
        has_survivors = has_xmin and old.table == new.table and await self.has_rows(bookmark.key, is_survivor)
        # Spans that are too old to be counted again may have witnesses from before an update.
        whole = has_xmin and old.row_type == new.row_type and not has_survivors
        verdicts = await self.witnesses([each.before for each in recounts], whole)
        verdicts = verdicts or await self.witnesses(bookmark.spans)
        # REFRESH writes all rows of a materialized view anew, as a matter of course.
        is_written_anew = has_xmin and self.description.kind != "m"
        is_written_anew &= 0 < sum(each.fresh_rows for each in recounts) == sum(each.now.rows for each in recounts)
        has_same_times = new.key_type.startswith(("timestamp", "date"))
        has_same_times &= all(each.now.rows == each.before.rows for each in recounts)
        return Evidence(verdicts.count(True), verdicts.count(False), has_survivors, is_written_anew, has_same_times)

    async def read(self, before: Bookmark, after: Bookmark, recounts: Sequence[Recount]) -> bytes:
        """Return the rows between two bookmarks and the late rows that were found, by time and then by key."""
        choices = self._choices(before.held, KeyRange(before.key, after.key))
        for each in recounts:
            if each.fresh_rows_are_late:
                keys = self._within(KeyRange(each.after, each.before.end))
                choices.append(SQL("{} AND {}").format(keys, self._is_fresh(each.before)))
        if not choices:
            return b""
        return await self._session.copy_out(self._sql(_ROWS, choices=SQL(" OR ").join(choices), held=after.held))

    def _choices(self, held: str | None, new: KeyRange) -> list[Composable]:
        choices = [self._within(new)] if new.after != new.end else []
        return [*choices, SQL("{} = ANY ({})").format(self._key, held)] if held else choices

    def _sql(self, query: SQL, keys: KeyRange | None = None, **more: object) -> Composed:
        return query.format(keys=keys and self._within(keys), **self._names, **more)

    def _within(self, keys: KeyRange) -> Composable:
        lower = SQL("{} IS NOT NULL" if keys.after is None else "{} > {}").format(self._key, keys.after)
        return lower if keys.end is None else SQL("{} AND {} <= {}").format(lower, self._key, keys.end)

    def _by_span(self, spans: Sequence[Span], values: Sequence[Composable]) -> Composable:
        pairs = zip(spans, values, strict=True)
        cases = (SQL("WHEN {} <= {} THEN {}").format(self._key, span.end, value) for span, value in pairs)
        return SQL("CASE {} END").format(SQL(" ").join(cases))

    def _is_fresh(self, span: Span) -> Composable:
        """A guess at whether a row was written since its span was counted. `Recount` checks it."""
        if self.description.has_xmin and span.snapshot:
            return _IS_FRESH.format(self._xid(), span.snapshot, Snapshot(span.snapshot).first_marked, span.marks)
        if not self.description.has_xmin and span.marks:
            return SQL("{} <> ALL ({}::bigint[])").format(self._row_hash, span.marks)
        return Literal(False)

    def _mark(self, last: Span) -> Composable:
        if self.description.has_xmin:
            return SQL("CASE WHEN {0} >= {1} THEN {0} END").format(self._xid(), self._snapshot.first_marked)
        return SQL("CASE WHEN {} = {} THEN {} END").format(self._key, last.end, self._row_hash)

    def _xid(self) -> Composable:
        """A row's xmin has only the low 32 bits of its xid, which is below the xmax of a snapshot that sees the row."""
        return SQL("({0} - (({0} - t.xmin::text::bigint) & 4294967295))").format(self._snapshot.xmax)
