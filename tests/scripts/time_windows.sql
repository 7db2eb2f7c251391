CREATE STREAM s (k text, v integer, ts timestamp CQTIME);
DECLARE tumbling CURSOR FOR SELECT count(*), sum(v), window_start(), window_mid(), window_end()
    FROM s < VISIBLE '10 seconds' ADVANCE '10 seconds' >;
DECLARE sliding CURSOR FOR SELECT k, sum(v), advance_agg(ts) FROM s < VISIBLE '15 sec' ADVANCE 10 > GROUP BY k;
DECLARE jumping CURSOR FOR SELECT array_agg(v), wtime(*) FROM s AS x < VISIBLE '2000 ms' ADVANCE '00:00:10' >;
DECLARE only_time CURSOR FOR SELECT advance_agg(qtime) FROM s < VISIBLE '20 s' ADVANCE '20 s' > x;

-- A window holds its start and not its end, and closes when the clock reaches the end.
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:00:00'), ('b', 2, '2026-01-05 09:00:09.999999');
FETCH ALL FROM tumbling WITH (TIMEOUT '0 s');
INSERT INTO s VALUES ('a', 4, '2026-01-05 09:00:10');
FETCH ALL FROM tumbling;
> 2|3|2026-01-05 09:00:00|2026-01-05 09:00:05|2026-01-05 09:00:10

-- Empty windows tick too.
ADVANCE STREAM s BY '20 seconds';
FETCH 2 FROM tumbling;
> 1|4|2026-01-05 09:00:10|2026-01-05 09:00:15|2026-01-05 09:00:20
> 0|NULL|2026-01-05 09:00:20|2026-01-05 09:00:25|2026-01-05 09:00:30
FETCH ALL FROM sliding;
> a|1|2026-01-05 09:00:10
> b|2|2026-01-05 09:00:10
> a|4|2026-01-05 09:00:20
> b|2|2026-01-05 09:00:20
FETCH ALL FROM jumping;
> {2}|2026-01-05 09:00:10
> NULL|2026-01-05 09:00:20
> NULL|2026-01-05 09:00:30
FETCH ALL FROM only_time;
> 2026-01-05 09:00:20

-- A query made in mid-window sees only later rows, although it shares its panes with one that sees them all.
INSERT INTO s VALUES ('a', 8, '2026-01-05 09:00:31');
DECLARE newcomer CURSOR FOR SELECT count(*), sum(v) FROM s < VISIBLE '10 seconds' ADVANCE '10 seconds' >;
~ windows that end by 2026-01-05 09:00:41 are partial
EXPLAIN SELECT count(*), sum(v) FROM s < VISIBLE '1 minute' ADVANCE '10 seconds' >;
> RSTREAM: all rows of each tick
>   -> Evaluate: all due ticks in one call (shared with 1 running query)
>     -> Project: count, sum [at most one row a tick]
>       -> Aggregate: COUNT(*), SUM(s.v)
>         -> Window < VISIBLE '1 minute' ADVANCE '10 seconds' >
>           -> Panes of 10 seconds: keeps partial aggregates until their last window closes (shared with 2 running queries)
>             -> Scan stream s (shared with 5 running queries)
INSERT INTO s VALUES ('a', 16, '2026-01-05 09:00:31'), ('a', 0, '2026-01-05 09:00:40');
FETCH ALL FROM newcomer;
> 1|16
FETCH ALL FROM tumbling;
> 2|24|...
CLOSE ALL;

-- LIMIT with ORDER BY is per tick. Without, it ends the query.
CREATE STREAM t (v integer, ts timestamptz CQTIME);
DECLARE top CURSOR FOR SELECT RSTREAM v, window_end() FROM t < VISIBLE '1 min' ADVANCE '1 min' > ORDER BY v DESC LIMIT 1;
DECLARE wrapped CURSOR FOR (SELECT v FROM t < VISIBLE '1 min' ADVANCE '1 min' > ORDER BY v DESC) LIMIT 1;
DECLARE huge CURSOR FOR SELECT v FROM t LIMIT 9223372036854775807 OFFSET 3;
DECLARE once CURSOR FOR WITH r AS (SELECT random() AS r FROM t < NOW >) SELECT a.r = b.r FROM r AS a, r AS b LIMIT 1;
DECLARE few CURSOR FOR SELECT cqseq, v FROM t LIMIT 2 OFFSET 1;
DECLARE ends CURSOR FOR SELECT first(v), last(v), string_agg(v::text, '<'), max(window_start())
    FROM t < VISIBLE '2 min' ADVANCE '1 min' >;
INSERT INTO t VALUES (5, '2026-01-05 10:00:01+01'), (7, '2026-01-05 09:00:02Z'), (3, '2026-01-05 09:01:00'), (1, '2026-01-05 09:02:00');
FETCH ALL FROM top;
> 7|2026-01-05 09:01:00+00
> 3|2026-01-05 09:02:00+00
FETCH ALL FROM wrapped;
> 7
> 3
FETCH ALL FROM huge;
> 1
FETCH ALL FROM once;
> t
FETCH 10 FROM few;
> 2|7
> 3|3
FETCH ALL FROM few;
= FETCH 0
FETCH ALL FROM ends;
> 5|7|5<7|2026-01-05 08:59:00+00
> 5|3|5<7<3|2026-01-05 09:00:00+00

-- After 100,000 empty windows, the rest of a gap is skipped.
CREATE STREAM rare (ts timestamp CQTIME);
CREATE ACTIVE TABLE counts APPEND AS SELECT count(*) AS n, window_end() AS t FROM rare < VISIBLE '1 s' ADVANCE '1 s' >;
INSERT INTO rare VALUES ('2020-01-01 00:00:00');
ADVANCE STREAM rare TO '2021-01-01';
INSERT INTO rare VALUES ('2022-01-01 00:00:00'), ('2022-01-01 00:00:02');
SELECT count(*), sum(n), max(t) FROM counts;
> 100003|2|2022-01-01 00:00:02
SELECT query, tick, sqlstate FROM tcq_errors;
> counts|2020-01-02 03:46:42|54000
