CREATE STREAM s (k text, v integer, ts timestamp CQTIME) WITH (lateness = '0');
CREATE STREAM slow (k text, ts timestamp CQTIME SLACK '5 s');
CREATE STREAM sums AS SELECT sum(v) FROM s < VISIBLE '10 s' ADVANCE '10 s' > WHERE v > 1;
DECLARE wanted CURSOR FOR SELECT 6 / v FROM s WHERE k = 'x';
DECLARE pairs CURSOR FOR SELECT v FROM s < NOW > JOIN slow < VISIBLE '10 s' > USING (k);

-- Why is my query silent?
SELECT name, waiting_for FROM tcq_queries ORDER BY name;
> pairs|the first row or heartbeat of stream slow and stream s
> sums|the first row or heartbeat of stream s
> wanted|the first row or heartbeat of stream s
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:00:01'), ('a', 2, '2026-01-05 09:00:02'), ('a', 3, '2026-01-05 09:00:12');
INSERT INTO slow VALUES ('a', '2026-01-05 09:00:00');
SELECT name, last_tick, rows_out, waiting_for FROM tcq_queries ORDER BY name;
> pairs|NULL|0|the clock of stream slow to reach 2026-01-05 09:00:00; it is at 2026-01-05 08:59:55, with 1 row waiting out its slack
> sums|2026-01-05 09:00:10|1|the clock of stream s to reach 2026-01-05 09:00:20; it is at 2026-01-05 09:00:12
> wanted|2026-01-05 09:00:12|0|a row of stream s with "k" = 'x'
SELECT name FROM tcq_queues WHERE used_bytes BETWEEN 1 AND capacity_bytes AND name LIKE '%pairs';
> rows of s in pairs

EXPLAIN ANALYZE sums;
> Running: last tick 2026-01-05 09:00:10, 1 row out
> Waiting for the clock of stream s to reach 2026-01-05 09:00:20; it is at 2026-01-05 09:00:12
> -> Evaluate: all due ticks in one call (queries=1 rows_in=1 rows_out=1 state_bytes=0)
>   -> Aggregate: partial aggregates in panes of 10 seconds (queries=1 rows_in=2 rows_out=2 ...)
>     -> Filter: "v" > 1 (queries=1 rows_in=3 rows_out=2 state_bytes=0)
>       -> Scan: stream s (queries=3 rows_in=3 rows_out=3 state_bytes=0)
EXPLAIN ANALYZE SELECT 6 / v FROM s WHERE k = 'x';
> Running: last tick 2026-01-05 09:00:12, 0 rows out
> Waiting for a row of stream s with "k" = 'x'
> -> Evaluate: ...
>   -> Filter: "k" = 'x' (queries=1 rows_in=3 rows_out=0 state_bytes=0)
>     -> Scan: stream s ...
EXPLAIN ANALYZE SELECT 6 / v FROM s WHERE k = 'y';
! 55000 not running
EXPLAIN ANALYZE nothing;
! 42P01 nothing

-- Under a window, errors and refusals are streams of events.
DECLARE errors CURSOR FOR SELECT query, sqlstate FROM tcq_errors < NOW >;
DECLARE refusals CURSOR FOR SELECT stream, reason, count(*) FROM tcq_rejected < VISIBLE '1 hour' > GROUP BY 1, 2;
\send
s
x,0,2026-01-05 09:00:13
x,1,2026-01-05 09:00:00
\end
> ERROR line 2: ...
> OK accepted=1 rejected=0 late=1 ...
FETCH 1 FROM errors;
> wanted|22012
FETCH 1 FROM refusals;
> s|late|1

-- The others are sampled each second, and can be joined.
DECLARE sampled CURSOR FOR
    SELECT q.name, s.accepted
    FROM tcq_queries q < VISIBLE '1 s' ADVANCE '1 s' >, tcq_streams s < VISIBLE '1 s' ADVANCE '1 s' >
    WHERE q.name = 'sums' AND s.name = 's';
FETCH 1 FROM sampled;
> sums|4

-- A standing query over them goes on after a crash.
CREATE STREAM widest AS SELECT max(queries) AS most FROM tcq_operators < VISIBLE '1 s' ADVANCE '1 s' >;
\crash
DECLARE after CURSOR FOR SELECT most FROM widest WHERE most IS NOT NULL;
FETCH 1 FROM after;
> 1
