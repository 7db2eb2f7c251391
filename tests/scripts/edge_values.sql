-- The clocks in writes, infinite times in COPY, and extreme values in standing queries.
CREATE TABLE log (k int, c timestamptz DEFAULT clock_timestamp(), s timestamptz DEFAULT statement_timestamp(),
                  took interval DEFAULT clock_timestamp() - now());
SELECT statement_timestamp() = now(), clock_timestamp() > now();
> t|t
BEGIN;
SELECT 1 FROM pg_sleep(0.02);
> 1
INSERT INTO log (k) VALUES (1) RETURNING c - now() >= '20 ms';
> t
SAVEPOINT a;
INSERT INTO log (k) VALUES (0);
ROLLBACK TO a;
INSERT INTO log (k) VALUES (2);
INSERT INTO log (k) VALUES (2);
INSERT INTO log (k) VALUES (2);
WITH w AS (SELECT now() AS n) INSERT INTO log SELECT 3, clock_timestamp(), statement_timestamp(), n - now() FROM w;
UPDATE log SET k = 4 FROM (SELECT now() AS n) x WHERE n = now() AND k = 1;
SELECT k, took >= '20 ms', took = '0 s', c > s, s > now() FROM log WHERE k > 2 ORDER BY k;
> 3|f|t|t|t
> 4|t|f|t|t
SELECT count(DISTINCT c), count(DISTINCT s), max(c) < statement_timestamp(), max(c) < clock_timestamp() FROM log;
> 5|5|t|t
COMMIT;

CREATE STREAM s (k int, x float8, took interval, spans interval[], at timestamp CQTIME);
DECLARE by_span CURSOR FOR SELECT count(*) FROM s < VISIBLE '1 hour' ADVANCE '1 hour' > GROUP BY took ORDER BY took;
DECLARE by_spans CURSOR FOR SELECT count(*) OVER (PARTITION BY spans) FROM s;
DECLARE by_total CURSOR FOR SELECT ISTREAM k FROM s < VISIBLE '1 hour' ADVANCE '1 hour' > GROUP BY k, took ORDER BY took, k;
DECLARE later CURSOR FOR SELECT lag(k, 1, 10 / (k - 2)) OVER (ORDER BY at), k BETWEEN 3 AND 10 / (k - 2) FROM s;
INSERT INTO s VALUES
  (1, 1, '1000 years', '{1 mon}', '2025-03-03 10:01'), (2, 1, '1000 years 0.000001 s', '{30 days}', '2025-03-03 10:02'),
  (3, 1, '360000 days', '{720 hours}', '2025-03-03 10:03'), (4, 1, '25 hours', '{721 hours}', '2025-03-03 10:04'),
  (5, 1, '1 day', NULL, '2025-03-03 10:05');
ADVANCE STREAM s TO '2025-03-03 11:00';
FETCH ALL FROM by_span WITH (TIMEOUT 0);
> 1
> 1
> 2
> 1
FETCH ALL FROM by_spans WITH (TIMEOUT 0);
> 1
> 2
> 3
> 1
> 1
FETCH ALL FROM by_total WITH (TIMEOUT 0);
> 5
> 4
> 1
> 3
> 2
FETCH ALL FROM later WITH (TIMEOUT 0);
> -10|f
> 1|f
> 2|t
> 3|t
> 4|f

-- A variance overflows within a pane, between panes, and row by row. An infinite value is no overflow.
CREATE STREAM big (k int, x float8, at timestamp CQTIME);
DECLARE in_pane CURSOR FOR SELECT var_pop(x) FROM big < VISIBLE '2 hours' ADVANCE '1 hour' > WHERE k = 1;
DECLARE across CURSOR FOR SELECT var_pop(x) FROM big < VISIBLE '2 hours' ADVANCE '1 hour' > WHERE k = 2;
DECLARE by_row CURSOR FOR SELECT var_pop(x) OVER (ROWS 1 PRECEDING) FROM big WHERE k = 2;
DECLARE spoiled CURSOR FOR SELECT var_pop(x) FROM big < VISIBLE '2 hours' ADVANCE '1 hour' > WHERE k = 3;
INSERT INTO big VALUES
  (1, 1e308, '2025-03-03 10:01'), (1, 1e308, '2025-03-03 10:01'), (2, 1e308, '2025-03-03 10:01'),
  (3, 'infinity', '2025-03-03 10:01'), (2, -1e308, '2025-03-03 11:01'), (3, 1, '2025-03-03 11:01');
ADVANCE STREAM big TO '2025-03-03 12:00';
SELECT count(*), min(sqlstate), max(sqlstate) FROM tcq_errors;
> 4|22003|22003
FETCH ALL FROM spoiled WITH (TIMEOUT 0);
> NaN
> NaN

CREATE STREAM terms (day date, until timestamptz, at timestamp CQTIME) TYPE ARCHIVED;
\send
terms
infinity,-Infinity,2025-03-03 10:01
2025-03-03,infinity,infinity
-infinity, infinity ,2025-03-03 10:02
2025-03-03,infinite,2025-03-03 10:02
2025-03-03,,-infinity
\end
> ERROR line 2: infinity is more than max_ahead (1 day) past the wall clock
> ERROR line 4: invalid input syntax for type timestamptz: "infinite"...
> ERROR line 5: CQTIME is before the year 1
> OK accepted=2 rejected=3 late=0 duplicate=0 shed=0
SELECT day, until, isfinite(day) OR isfinite(until) FROM terms ORDER BY cqseq;
> infinity|-infinity|f
> -infinity|infinity|f

-- An average fails where PostgreSQL's squared deviations overflow, also from partials.
CREATE STREAM huge (x float8, ts timestamp CQTIME);
DECLARE means CURSOR FOR SELECT avg(x) OVER (ROWS 1 PRECEDING) FROM huge;
INSERT INTO huge VALUES (1e308, '2026-01-05 09:00:00'), (2, '2026-01-05 09:00:01'), (4, '2026-01-05 09:00:02');
FETCH ALL FROM means;
~ overflow
> 1e+308
> 3

-- A sum of negative zeros keeps their sign in panes, eager windows and frames. Their average does not.
CREATE STREAM zeros (x float8, ts timestamp CQTIME);
DECLARE zero_panes CURSOR FOR SELECT sum(x), avg(x) FROM zeros < VISIBLE '2 seconds' ADVANCE '1 second' >;
DECLARE zero_eager CURSOR FOR SELECT sum(x), avg(x), max(cqseq) FROM zeros < VISIBLE 2 ROWS >;
DECLARE zero_frames CURSOR FOR SELECT sum(x) OVER (ROWS 1 PRECEDING) FROM zeros;
INSERT INTO zeros VALUES ('-0', '2026-01-05 09:00:00.5'), (NULL, '2026-01-05 09:00:01.5');
INSERT INTO zeros VALUES (0, '2026-01-05 09:00:02.5'), ('-0', '2026-01-05 09:00:03.5');
FETCH ALL FROM zero_panes;
> -0|0
> -0|0
> 0|0
FETCH ALL FROM zero_eager;
> -0|0|1
> -0|0|2
> 0|0|3
> 0|0|4
FETCH ALL FROM zero_frames;
> -0
> -0
> 0
> 0

-- A bucket's number that overflows on the way is an error. PostgreSQL 15 makes -2147483648 of it.
SELECT width_bucket(1e6::float8, 1e308::float8, 3::float8, 5);
! 22003
