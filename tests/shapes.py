# ruff: noqa: E501 - each query reads best on one line
"""The queries that are checked against the brute-force evaluator. {s}, {t} and {u} stand for windowed streams."""

from dataclasses import dataclass

MEMBERS = [("a", "tools"), ("b", "tools"), ("b", "power"), ("z", "idle")]


@dataclass(frozen=True)
class Shape:
    """`definition` is SQLite's spelling, where that differs. Its last `identity` columns say which rows made a row.

    A query with bounds in it, or that is compared in order, has its `emit` fixed.
    """

    select: str
    definition: str | None = None
    identity: int = 0
    emit: str | None = None
    ordered: bool = False

    @property
    def input_count(self):
        return sum(name in self.select for name in ("{s}", "{t}", "{u}"))


def row_wise(select, identity):
    """For a query that only filters and joins."""
    return Shape(select, select.replace(" FROM", f", {identity} FROM", 1), identity.count(",") + 1)


# One row for each group, from its own partials.
BY_GROUP = [
    Shape("SELECT count(*), count(v), sum(v), min(x), max(v), avg(v) FROM {s}"),
    Shape("SELECT k, sum(x * v) / nullif(sum(v), 0), avg(x) FROM {s} WHERE v > 2 OR k = 'a' GROUP BY k"),
    Shape("SELECT k, count(*) FILTER (WHERE x > 4), sum(v) FROM {s} GROUP BY k HAVING sum(v) > 5"),
    Shape(
        "SELECT k, sum(v::bigint - 5), max(x::numeric(4, 2)) FROM {s} GROUP BY k",
        "SELECT k, sum(v - 5), max(x) FROM s GROUP BY k",
    ),
    Shape(
        "SELECT min(((v - 5) * 5000000000)::numeric), max(((v - 5) * 5000000000)::numeric), bool_and(v > 0), max(ts) FROM {s}",
        "SELECT min((v - 5) * 5000000000), max((v - 5) * 5000000000), min(v > 0), max(ms) FROM s",
    ),
    Shape("SELECT count(*) FROM {s} GROUP BY k"),
    Shape("SELECT DISTINCT k, v % 2 FROM {s}"),
    Shape(
        "SELECT k FROM (SELECT k, max(v) AS most FROM (SELECT * FROM {s} WHERE x > 1) AS w GROUP BY k) AS g WHERE most > 6"
    ),
    Shape(
        "SELECT k, first(v), last(x) FROM {s} GROUP BY k",
        "SELECT k, (SELECT v FROM s WHERE k IS g.k ORDER BY cqseq), (SELECT x FROM s WHERE k IS g.k ORDER BY cqseq DESC)"
        " FROM s AS g GROUP BY k",
    ),
]
# From partials, but with more to do at each tick.
FROM_PARTIALS = [
    Shape("SELECT count(*), {start}, {end} FROM {s}", emit="RSTREAM"),
    Shape("SELECT k, stddev_samp(x), var_pop(v) FROM {s} GROUP BY k", emit="RSTREAM"),
    Shape("SELECT k, sum(v) FROM {s} WHERE v > 0 AND k > '' GROUP BY 1 ORDER BY 2 DESC, k LIMIT 2", ordered=True),
    Shape("SELECT sector, sum(x * v), count(*) FROM {s} JOIN {members} USING (k) GROUP BY sector"),
    Shape("SELECT m.sector, count(*), max(s.v) FROM {s} LEFT JOIN {members} m ON m.k = s.k AND s.v > 3 GROUP BY 1"),
    Shape("SELECT count(*), sum(x) FROM {s} WHERE k IN (SELECT k FROM {members}) AND v IS NOT NULL"),
    Shape("SELECT k, rank() OVER (ORDER BY count(*) DESC), sum(count(*)) OVER () FROM {s} GROUP BY k"),
    Shape("SELECT max(n), count(*) FROM (SELECT k, count(*) AS n FROM {s} GROUP BY k) AS per_key"),
    Shape(
        "SELECT {end}, count(*) FROM {s} GROUP BY 1",
        "SELECT {end}, count(*) FROM s HAVING count(*) > 0",
        emit="RSTREAM",
    ),
    Shape(
        "SELECT k, count(*) FROM {s} GROUP BY ROLLUP (k)",
        "SELECT k, count(*) FROM s GROUP BY k UNION ALL SELECT NULL, count(*) FROM s",
    ),
]
FROM_ROWS = [
    Shape("SELECT count(DISTINCT k), sum(DISTINCT v) FROM {s}"),
    Shape("SELECT m.k, count(s.v) FROM {members} m LEFT JOIN {s} ON s.k = m.k GROUP BY m.k"),
    Shape("SELECT s.k, m.k, count(*) FROM {s} FULL JOIN {members} m ON s.k = m.k GROUP BY 1, 2"),
    Shape("SELECT k, v FROM {s} WHERE v > (SELECT avg(v) FROM {s})"),
    Shape("WITH w AS (SELECT * FROM {s}) SELECT k, (SELECT count(*) FROM w b WHERE b.k = a.k AND b.v < a.v) FROM w a"),
    Shape("SELECT k FROM {members} EXCEPT SELECT k FROM {s}"),
    Shape("SELECT k FROM {s} WHERE v > 4 UNION SELECT 'always'"),
    Shape("SELECT count(*) FROM {members} m WHERE NOT EXISTS (SELECT 1 FROM {s} WHERE s.k = m.k)"),
    Shape("SELECT count(*) FROM {s} WHERE v NOT IN (SELECT v + 1 FROM {s})"),
    Shape("SELECT max({end}), count(DISTINCT v) FROM {s}", emit="RSTREAM"),
    Shape(
        "SELECT count(*) FILTER (WHERE ts >= {end} - interval '1 s') FROM {s}",
        "SELECT count(*) FILTER (WHERE ms >= {end} - 1000) FROM s",
    ),
    Shape(
        "SELECT sum(v) OVER (PARTITION BY k ORDER BY ts), lag(v) OVER w, last_value(v) OVER w FROM {s} WINDOW w AS (ORDER BY ts)",
        "SELECT sum(v) OVER (PARTITION BY k ORDER BY ms), lag(v) OVER (ORDER BY ms, cqseq),"
        " (SELECT v FROM s AS peer WHERE peer.ms = s.ms ORDER BY cqseq DESC) FROM s ORDER BY cqseq",
        emit="RSTREAM",
        ordered=True,
    ),
    Shape(
        "SELECT string_agg(sector || v, ',') FROM {s} JOIN {members} USING (k)",
        "SELECT group_concat(word) FROM (SELECT sector || v AS word FROM s JOIN members USING (k) ORDER BY cqseq, sector)",
    ),
    Shape(
        "SELECT k, v FROM {s} WHERE v > 0 ORDER BY v DESC LIMIT 2 OFFSET 1",
        "SELECT k, v FROM s WHERE v > 0 ORDER BY v DESC, cqseq LIMIT 2 OFFSET 1",
        emit="RSTREAM",
        ordered=True,
    ),
    Shape(
        "SELECT k FROM {s} UNION ALL SELECT k FROM {s} WHERE v > 5",
        "SELECT k, cqseq FROM s UNION ALL SELECT k, -cqseq FROM s WHERE v > 5",
        identity=1,
    ),
]
ROW_WISE = [
    Shape("SELECT k FROM {s} WHERE v > 2", "SELECT k, cqseq FROM s WHERE v > 2 ORDER BY 2", identity=1, ordered=True),
    Shape("SELECT cqseq, v * 2, {start}, {end} FROM {s} WHERE v > 2 OR x < 3", emit="RSTREAM"),
    Shape(
        "SELECT sector FROM (SELECT k FROM {s}) AS w JOIN {members} USING (k)",
        "SELECT sector, cqseq FROM s JOIN members USING (k)",
        1,
    ),
    row_wise("SELECT v, sector FROM {s} LEFT JOIN {members} USING (k)", "cqseq"),
    Shape(
        "SELECT v, (SELECT count(*) FROM {members} m WHERE m.k = s.k) FROM {s}",
        "SELECT v, (SELECT count(*) FROM members m WHERE m.k = s.k), cqseq FROM s",
        1,
    ),
]
INNER_JOINS = [
    row_wise("SELECT s.v, t.v FROM {s} JOIN {t} USING (k)", "s.cqseq, t.cqseq"),
    row_wise("SELECT s.k, t.x FROM {s}, {t} WHERE s.k = t.k AND s.v = t.v", "s.cqseq, t.cqseq"),
    row_wise("SELECT s.v, t.v FROM {s} JOIN {t} ON s.v > t.v + 5", "s.cqseq, t.cqseq"),
    row_wise("SELECT s.k, u.x FROM {s} JOIN {t} ON s.k = t.k JOIN {u} ON t.v = u.v", "s.cqseq, t.cqseq, u.cqseq"),
    row_wise("SELECT sector, t.v FROM {s} JOIN {members} m ON m.k = s.k JOIN {t} ON t.v = s.v", "s.cqseq, t.cqseq"),
]
OTHER_JOINS = [
    row_wise("SELECT s.v, t.v FROM {s} LEFT JOIN {t} USING (k)", "s.cqseq, t.cqseq"),
    row_wise("SELECT s.v, t.v FROM {s} FULL JOIN {t} ON s.v = t.v", "s.cqseq, t.cqseq"),
    Shape("SELECT s.k, count(*), sum(t.v), {start}, {end} FROM {s} JOIN {t} USING (k) GROUP BY s.k", emit="RSTREAM"),
    Shape("SELECT s.v, count(t.v) FROM {s} LEFT JOIN {t} ON s.k = t.k AND t.v > 2 GROUP BY s.v"),
    Shape("SELECT count(*) FROM {s}, {t} WHERE s.v < t.v"),
    Shape("SELECT k FROM {s} INTERSECT SELECT k FROM {t}"),
    Shape(
        "SELECT k FROM {s} UNION ALL SELECT k FROM {t}", "SELECT k, cqseq FROM s UNION ALL SELECT k, -cqseq FROM t", 1
    ),
]
# Over eager windows, these run on circuits.
CIRCUITS = [
    Shape(
        "SELECT s.k, count(*), sum(t.x), max(s.v + t.v) FROM {s} JOIN {t} USING (k) GROUP BY s.k ORDER BY 1 DESC NULLS LAST",
        ordered=True,
    ),
    Shape("SELECT count(*), min(u.x) FROM {s} JOIN {t} USING (k) LEFT JOIN {u} ON u.v = t.v"),
    Shape("SELECT k, count(DISTINCT v), avg(x) FROM {s} GROUP BY k"),
    Shape("SELECT k, max(k || v) FROM {s} GROUP BY k"),
    Shape(
        "SELECT k, v FROM {s} WHERE v > 0 ORDER BY v DESC LIMIT 3",
        "SELECT k, v FROM s WHERE v > 0 ORDER BY v DESC, cqseq LIMIT 3",
    ),
    Shape(
        "SELECT v, last(k) FROM {s} WHERE v > 0 GROUP BY v ORDER BY count(*) DESC, v LIMIT 2",
        "SELECT v, (SELECT k FROM s WHERE v = g.v ORDER BY cqseq DESC) FROM s AS g WHERE v > 0 GROUP BY v ORDER BY count(*) DESC, v LIMIT 2",
        emit="RSTREAM",
        ordered=True,
    ),
    Shape(
        "SELECT k, v FROM (SELECT *, row_number() OVER (PARTITION BY k ORDER BY v DESC) AS n FROM {s} WHERE v > 0) AS ranked WHERE n <= 2"
    ),
    Shape("SELECT s.v, most FROM {s} JOIN (SELECT k, max(v) AS most FROM {t} GROUP BY k) AS tops USING (k)"),
    row_wise("SELECT k, v FROM {s} WHERE NOT EXISTS (SELECT 1 FROM {t} WHERE t.k = s.k AND t.v > s.v)", "cqseq"),
    Shape("SELECT v FROM {s} WHERE x > (SELECT avg(x) FROM {t})"),
    Shape("SELECT v FROM {s} EXCEPT SELECT v FROM {t}"),
    Shape("SELECT count(DISTINCT k), {start}, {end} FROM {s}", emit="RSTREAM"),
    Shape(
        "SELECT s.v, t.x FROM {s} LEFT JOIN {t} USING (k)",
        "SELECT s.v, t.x, s.cqseq, t.cqseq FROM s LEFT JOIN t USING (k) ORDER BY 3, 4",
        identity=2,
        ordered=True,
    ),
]
# These take the stream with no window. In SQLite, the last row of an unbounded window is the row at hand.
RUNNING = [
    "lag(v) OVER (PARTITION BY k {order}), lag(x, 2, -1.0) OVER ({order}), row_number() OVER (PARTITION BY k, v {order})",
    "sum(v) OVER ({order}), max(x) OVER (PARTITION BY k {order}), count(v) FILTER (WHERE x > 1) OVER ({order})",
    "avg(x) OVER (PARTITION BY k {order} ROWS 2 PRECEDING), first_value(v) OVER ({order} ROWS 3 PRECEDING)",
    "count(*) OVER (PARTITION BY k ORDER BY {time} RANGE {two_seconds} PRECEDING), rank() OVER (ORDER BY {time}), dense_rank() OVER (ORDER BY {time})",
    "min(v) OVER ({order} ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING), count(*) OVER ({order} ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING)",
    "sum(v) OVER (PARTITION BY k ORDER BY {time} RANGE {two_seconds} PRECEDING), count(x) OVER (PARTITION BY k, v ORDER BY {time} RANGE {two_seconds} PRECEDING)",
    "sum(v) OVER (PARTITION BY k {order} ROWS 4 PRECEDING), first_value(x) OVER (PARTITION BY v {order}), lag(x, 20) OVER ({order})",
    "min(k) OVER (PARTITION BY v {order} ROWS 2 PRECEDING), nth_value(x, 2) OVER (PARTITION BY k {order} ROWS 3 PRECEDING)",
]
