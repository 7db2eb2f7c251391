CREATE STREAM s (k text, v integer, ts timestamp CQTIME);
CREATE FUNCTION clamp(x integer, most integer) RETURNS integer RETURN least(x, most);
CREATE FUNCTION safe_divide(float, float) RETURNS float LANGUAGE sql STRICT AS $$ SELECT coalesce($1 / nullif($2, 0), 0) $$;
SELECT clamp(7, 5), safe_divide(1, 4), safe_divide(1, 0), safe_divide(NULL, 1), public.clamp('3', 5);
> 5|0.25|0|NULL|3
SELECT clamp(1);
! 42883 It is clamp(integer, integer)
CREATE FUNCTION bad(x integer) RETURNS integer RETURN y + 1;
! 42703
CREATE FUNCTION upper(x text) RETURNS text RETURN x;
! 42723 built in
CREATE OR REPLACE FUNCTION clamp(x integer, most integer) RETURNS integer RETURN clamp(x, most);
! 42P19

-- A view is a macro. With a window after it, it is a stream of its own, as a subquery or a WITH query is.
CREATE VIEW capped (key, amount) AS SELECT k, clamp(v, 5), ts FROM s WHERE k <> 'skip';
CREATE VIEW per_second AS SELECT sum(amount) AS total, window_end() AS t FROM capped < VISIBLE 1 ADVANCE 1 >;
CREATE ACTIVE TABLE rolled APPEND AS SELECT sum(total), max(total) AS most FROM per_second < VISIBLE 3 ADVANCE 3 >;
DECLARE running CURSOR FOR SELECT key, sum(amount) FROM capped GROUP BY key;
~ has no window here
DECLARE by_cte CURSOR FOR WITH w AS (SELECT v FROM s WHERE v > 1) SELECT count(*) FROM w < VISIBLE 2 ROWS ADVANCE 2 ROWS >;
DECLARE nested CURSOR FOR SELECT n, lag(n) OVER () FROM (SELECT ISTREAM count(DISTINCT k) AS n FROM s [ROWS 2]) AS x;
DECLARE unnamed CURSOR FOR SELECT sum(v) FROM (SELECT v FROM s UNION ALL SELECT -1 FROM s) < VISIBLE 3 ADVANCE 3 >;
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:00:00'), ('a', 9, '2026-01-05 09:00:00'), ('skip', 3, '2026-01-05 09:00:01');
FETCH ALL FROM running;
> a|1
> a|6
FETCH ALL FROM by_cte;
> 2
FETCH ALL FROM nested;
> 1|NULL
> 2|1
ADVANCE STREAM s TO '2026-01-05 09:00:03';
FETCH ALL FROM unnamed;
> 10
INSERT INTO s VALUES ('a', 2, '2026-01-05 09:00:03'), ('a', 3, '2026-01-05 09:00:04');
\restart
INSERT INTO s VALUES ('a', 4, '2026-01-05 09:00:04'), ('a', 0, '2026-01-05 09:00:06');
SELECT * FROM rolled;
> 6|6
> 9|7

SELECT (SELECT count(*) FROM (SELECT s.v FROM s AS other) AS x < NOW >) FROM s < NOW >;
! 42P10 outer column
DROP FUNCTION clamp(integer, integer);
! 2BP01 view capped, view per_second, active table rolled
CREATE OR REPLACE VIEW capped (key, amount) AS SELECT k, v, ts FROM s;
! 2BP01 active table rolled
DROP MATERIALIZED VIEW rolled;
CREATE OR REPLACE VIEW capped (key, amount) AS SELECT k, v, ts FROM s;
DROP FUNCTION clamp;
INSERT INTO capped VALUES ('a', 1, '2026-01-05');
! 42809
BEGIN;
DROP VIEW capped CASCADE;
~ view per_second
ROLLBACK;
EXPLAIN SELECT max(total) FROM per_second [ROWS 5];
> ISTREAM: rows added since the tick before
>   -> Evaluate each changed group (incremental): all due ticks in one call
>     -> Project: max [at most one row a tick]
>       -> Aggregate: MAX(per_second.total)
>         -> Groups: keeps each group's partial aggregates until its last row leaves
>           -> Window < VISIBLE 5 ROWS >: keeps each row until 5 more have come
>             -> Scan inline stream per_second
>               -> RSTREAM: all rows of each tick
> ...Evaluate: ...
> ...Project: total, t ...
> ...Aggregate: SUM(capped.v)
> ...Window < VISIBLE '1 second' ADVANCE '1 second' >
> ...Panes of 1 second...
> ...Scan inline stream capped
> ...RSTREAM: ...
> ...Evaluate: ...
> ...Project: k, v, ts ...
> ...Window < NOW >
> ...Scan stream s
