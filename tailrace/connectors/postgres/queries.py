"""What a poll asks about a table's rows. Keys travel as text, and only PostgreSQL compares them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
        SELECT {key} AS k FROM {table} t WHERE {keys} GROUP BY 1 HAVING min({time}) > {horizon}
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
_WITNESSES = SQL("SELECT bool_or({is_same}) FROM {table} t WHERE {key} IN ({ends}) GROUP BY {key}")
_IS_SURVIVOR = SQL("age(t.xmin) > (SELECT min(age(c.xmin)) FROM pg_class c WHERE c.oid::bigint = ANY ({}::bigint[]))")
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
    """Where a method takes a `snapshot`, that must be the current transaction's.

    `time` is the column that gives the stream's CQTIME, unless that is the key.
    """

    def __init__(
        self, session: Session, description: Description, key: str, wanted: Sequence[str], time: str | None
    ) -> None:
        self.description = description
        self.time = Identifier("t", time) if time else None
        self._session = session
        self._table = SQL(description.name)
        self._key = Identifier("t", key)
        self._wanted = SQL(", ").join(Identifier("t", name) for name in wanted)
        self._row_hash = SQL('hashtextextended(ROW({}, {})::text COLLATE "C", 0)').format(self._key, self._wanted)

    async def lock(self) -> None:
        """TRUNCATE and ALTER TABLE hide rows from older snapshots, so this comes before a snapshot is taken."""
        if self.description.kind in ("r", "p", "v"):
            await self._session.execute(SQL("LOCK {} IN ACCESS SHARE MODE").format(self._table))

    async def highest_key(self, after: str | None) -> str | None:
        query = SQL("SELECT k::text FROM (SELECT {} AS k FROM {} t WHERE {} ORDER BY 1 DESC LIMIT 1) AS highest")
        keys = self._within(KeyRange(after, None))
        highest: str | None = await self._session.value(query.format(self._key, self._table, keys))
        return highest

    async def has_rows(self, end: str | None) -> bool:
        return await self._exists(self._within(KeyRange(None, end)))

    async def stops(self, after: str | None, end: str) -> list[Stop]:
        """Cut the keys up to `end` into polls, the last first. One scan serves a backlog of any length."""
        if self.time is None:
            return [Stop(end)]
        last = self._sql(SQL("SELECT min({time})::text FROM {table} t WHERE {keys}"), KeyRange(end, None))
        earlier = self._sql(_STOPS, KeyRange(after, None), end=end, most=ROWS_PER_POLL)
        return [Stop(end, await self._session.value(last)), *starmap(Stop, await self._session.rows(earlier))]

    async def held_keys(self, held: str | None, new: KeyRange, horizon: str) -> str | None:
        """Return those of the `held` and `new` keys whose rows are after the horizon."""
        keys = SQL(" OR ").join([Literal(False), *self._choices(held, new)])
        query = _HELD.format(
            key=self._key, table=self._table, keys=keys, time=self.time, horizon=horizon, most=_MOST_HELD_KEYS
        )
        still_held: str | None = await self._session.value(query)
        return still_held

    async def span_ends(self, keys: KeyRange, from_top: bool = False) -> list[str]:
        """Of a poll's worth of rows, return the first key, and the last, 2nd last, 4th last, 8th last and so on."""
        # A stop's horizon holds only if the poll gets there.
        most = None if self.time and not from_top else ROWS_PER_POLL
        query = self._sql(_SPAN_ENDS, keys, direction=SQL("DESC" if from_top else "ASC"), most=most)
        return [end for (end,) in await self._session.rows(query)]

    async def recount(self, after: str | None, spans: Sequence[Span], snapshot: Snapshot) -> list[Recount]:
        """Count consecutive spans, of which the first starts above `after`."""
        if not spans:
            return []
        query = self._sql(
            _COUNTS,
            KeyRange(after, spans[-1].end),
            ends=SQL(", ").join(Literal(span.end) for span in spans),
            span=self._by_span(spans, [Literal(index) for index in range(len(spans))]),
            is_fresh=self._by_span(spans, [self._is_fresh(span, snapshot) for span in spans]),
            mark=self._mark(spans[-1], snapshot),
            row_hash=self._row_hash,
            whole_hash=_WHOLE_HASH if self.description.has_xmin else SQL("NULL::bigint"),
            most_marks=_MOST_MARKS,
        )
        counts = {index: values for index, *values in await self._session.rows(query)}
        recounts, counted_in = [], snapshot.text if self.description.has_xmin else None
        for index, span in enumerate(spans):
            rows, key_sum, witness, whole, marks, *fresh = counts.get(index, (0, 0, None, None, None, 0, 0))
            now = Span(span.end, rows, key_sum, witness, span.has_lost_rows, counted_in, marks or [], whole)
            recounts.append(Recount(span, replace(now, has_lost_rows=True) if rows < span.rows else now, *fresh))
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
        query = _WITNESSES.format(is_same=self._by_span(known, tests), table=self._table, key=self._key, ends=ends)
        return [same for (same,) in await self._session.rows(query)]

    async def evidence(self, old: Storage, bookmark: Bookmark, recounts: Sequence[Recount]) -> Evidence:
        new, has_xmin = self.description.storage, self.description.has_xmin
        has_survivors = False
        if has_xmin and old.table == new.table:
            is_survivor = _IS_SURVIVOR.format(self.description.written)
            was_read = self._within(KeyRange(None, bookmark.key))
            has_survivors = await self._exists(SQL("{} AND {}").format(was_read, is_survivor))
        # Spans that are too old to be counted again may have witnesses from before an update.
        whole = has_xmin and old.row_type == new.row_type and not has_survivors
        verdicts = await self.witnesses([each.before for each in recounts], whole) or await self.witnesses(
            bookmark.spans
        )
        # REFRESH writes all rows of a materialized view anew, as a matter of course.
        is_written_anew = has_xmin and self.description.kind != "m"
        is_written_anew &= 0 < sum(each.fresh_rows for each in recounts) == sum(each.now.rows for each in recounts)
        has_same_times = new.key_type.startswith(("timestamp", "date"))
        has_same_times &= all(each.now.rows == each.before.rows for each in recounts)
        return Evidence(verdicts.count(True), verdicts.count(False), has_survivors, is_written_anew, has_same_times)

    async def read(
        self, before: Bookmark, after: Bookmark, late: Sequence[tuple[KeyRange, Span]], snapshot: Snapshot
    ) -> bytes:
        """Return the rows between two bookmarks and the fresh rows of the `late` spans, by time and then by key."""
        choices = self._choices(before.held, KeyRange(before.key, after.key))
        choices += [SQL("{} AND {}").format(self._within(keys), self._is_fresh(span, snapshot)) for keys, span in late]
        if not choices:
            return b""
        query = _ROWS.format(
            wanted=self._wanted,
            table=self._table,
            choices=SQL(" OR ").join(choices),
            held=after.held,
            key=self._key,
            key_type=SQL(self.description.storage.key_type),
            time=self.time or self._key,
        )
        return await self._session.copy_out(query)

    def _choices(self, held: str | None, new: KeyRange) -> list[Composable]:
        choices = [self._within(new)] if new.after != new.end else []
        return [*choices, SQL("{} = ANY ({})").format(self._key, held)] if held else choices

    def _sql(self, query: SQL, keys: KeyRange, **more: object) -> Composed:
        return query.format(table=self._table, key=self._key, time=self.time, keys=self._within(keys), **more)

    async def _exists(self, condition: Composable) -> bool:
        query = SQL("SELECT EXISTS (SELECT FROM {} t WHERE {})").format(self._table, condition)
        return bool(await self._session.value(query))

    def _within(self, keys: KeyRange) -> Composable:
        lower = SQL("{} IS NOT NULL" if keys.after is None else "{} > {}").format(self._key, keys.after)
        return lower if keys.end is None else SQL("{} AND {} <= {}").format(lower, self._key, keys.end)

    def _by_span(self, spans: Sequence[Span], values: Sequence[Composable]) -> Composable:
        pairs = zip(spans, values, strict=True)
        cases = (SQL("WHEN {} <= {} THEN {}").format(self._key, span.end, value) for span, value in pairs)
        return SQL("CASE {} END").format(SQL(" ").join(cases))

    def _is_fresh(self, span: Span, snapshot: Snapshot) -> Composable:
        """A guess at whether a row was written since its span was counted. `Recount` checks it."""
        if self.description.has_xmin and span.snapshot:
            return SQL(
                "(NOT txid_visible_in_snapshot({0}, {1}) OR ({0} >= {2} AND {0} <> ALL ({3}::bigint[])))"
            ).format(_xid(snapshot), span.snapshot, Snapshot(span.snapshot).first_marked, span.marks)
        if not self.description.has_xmin and span.marks:
            return SQL("{} <> ALL ({}::bigint[])").format(self._row_hash, span.marks)
        return Literal(False)

    def _mark(self, last: Span, snapshot: Snapshot) -> Composable:
        if self.description.has_xmin:
            return SQL("CASE WHEN {0} >= {1} THEN {0} END").format(_xid(snapshot), snapshot.first_marked)
        return SQL("CASE WHEN {} = {} THEN {} END").format(self._key, last.end, self._row_hash)


def _xid(snapshot: Snapshot) -> Composable:
    """A row's xmin has only the low 32 bits of its xid, which is below the xmax of a snapshot that sees the row."""
    return SQL("({0} - (({0} - t.xmin::text::bigint) & 4294967295))").format(snapshot.xmax)
