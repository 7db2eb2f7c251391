-- RESET CLOCK takes a stream back, with all that it feeds.
CREATE STREAM s (ts timestamp CQTIME, v int) TYPE ARCHIVED WITH (max_ahead = '100000 days');
ALTER STREAM s RESET CLOCK;
~ stays as it is
ALTER STREAM s RESET CLOCK TO '2024-01-01';
! 22023 no clock yet
CREATE ACTIVE TABLE yearly APPEND AS SELECT sum(v), window_end()::date AS t FROM s < VISIBLE '1 year' ADVANCE '1 year' > HAVING count(*) > 0;
CREATE ACTIVE TABLE latest REPLACE AS SELECT v FROM s < NOW >;
CREATE ACTIVE TABLE each_row APPEND AS SELECT v FROM s < NOW >;
CREATE STREAM doubled TYPE ARCHIVED AS SELECT ts, 2 * v AS v FROM s < NOW >;
CREATE MATERIALIZED VIEW total AS SELECT sum(v) FROM doubled;
CREATE MATERIALIZED VIEW stored_rows AS SELECT count(*) FROM each_row;
INSERT INTO s VALUES ('2023-06-01', 1), ('2024-06-01', 2), ('2204-06-02', 100), ('2024-06-03', 4);
ALTER STREAM s RESET CLOCK;
~ is 2024-06-03 00:00:00; later rows wait again
= ALTER STREAM
\crash
SELECT v, cqseq FROM s ORDER BY ts;
> 1|1
> 2|2
> 4|4
> 100|NULL
SELECT (SELECT array_agg(sum) FROM yearly), (TABLE latest), (SELECT array_agg(v ORDER BY v) FROM each_row), (TABLE total), (TABLE stored_rows);
> {1}|4|{1,2,4}|14|3
INSERT INTO s VALUES ('2024-06-04', 8), ('2025-01-01', 16);
SELECT * FROM yearly ORDER BY t;
> 1|2024-01-01
> 14|2025-01-01

-- With a time, rows that are right can wait again too. An edited tick goes like any other.
UPDATE yearly SET sum = 0 WHERE t = '2025-01-01';
ALTER STREAM s RESET CLOCK TO '2024-06-02';
~ later rows wait again
SELECT (SELECT array_agg(sum) FROM yearly), (TABLE latest), (SELECT array_agg(v ORDER BY v) FROM each_row), (TABLE total);
> {1}|2|{1,2}|6
DELETE FROM s WHERE v = 100;
ADVANCE STREAM s TO '2025-01-01';
INSERT INTO s VALUES ('2024-07-01', 32);
SELECT * FROM yearly ORDER BY t;
> 1|2024-01-01
> 46|2025-01-01
SELECT array_agg(v ORDER BY v) FROM each_row;
> {1,2,4,8,16,32}

-- Mistakes change nothing.
ALTER STREAM s RESET CLOCK TO '2026-01-01';
! 22023 only goes back
ALTER STREAM s RESET CLOCK TO 'earlier';
! 22007
ALTER STREAM doubled RESET CLOCK;
! 42809 follows
ALTER STREAM yearly RESET CLOCK;
! 42809
\session 2
BEGIN;
DELETE FROM each_row WHERE v = 16;
\session 1
ALTER STREAM s RESET CLOCK TO '2024-01-01';
! 40001 "each_row"
\session 2
ROLLBACK;
\session 1
TABLE total;
> 126

-- Patterns, cursors, views of windows and queries that read a table as of their ticks go back too.
CREATE STREAM p (ts timestamp CQTIME, v int) TYPE ARCHIVED;
CREATE ACTIVE TABLE average REPLACE AS SELECT avg(v)::int AS mean FROM p < VISIBLE '1 minute' ADVANCE '1 minute' >;
CREATE ACTIVE TABLE compared APPEND AS SELECT v, mean FROM p < NOW >, average;
CREATE ACTIVE TABLE rises APPEND AS SELECT * FROM p MATCH_RECOGNIZE (MEASURES a.v AS low, b.v AS high PATTERN (a b) WITHIN INTERVAL '5 minutes' DEFINE b AS b.v > a.v);
CREATE MATERIALIZED VIEW recent AS SELECT sum(v) FROM p < VISIBLE '2 minutes' ADVANCE '1 minute' >;
CREATE MATERIALIZED VIEW buckets AS SELECT date_trunc('minute', ts)::time AS t, sum(v) FROM p GROUP BY 1;
DECLARE ticks CURSOR FOR SELECT sum(v) FROM p < VISIBLE '1 minute' ADVANCE '1 minute' > HAVING count(*) > 0;
INSERT INTO p VALUES ('2024-01-01 09:00:10', 8), ('2024-01-01 09:01:10', 4), ('2024-01-02 09:01:20', 100);
ALTER STREAM p RESET CLOCK TO '2024-01-01 09:01:10';
~ later rows wait again
SELECT (TABLE average), (TABLE recent), (SELECT count(*) FROM buckets);
> 8|8|2
INSERT INTO p VALUES ('2024-01-01 09:01:30', 6), ('2024-01-01 09:02:30', 1);
FETCH 3 FROM ticks;
> 8
> 4
> 10
SELECT * FROM compared ORDER BY v;
> 1|5
> 4|8
> 6|8
TABLE rises;
> 4|6
SELECT (TABLE recent), array_agg(sum ORDER BY t) FROM buckets;
> 18|{8,10,1}
CREATE STREAM brief (ts timestamp CQTIME, v int) TYPE ARCHIVED WITH (retention = '1 hour');
INSERT INTO brief VALUES ('2024-01-01', 1), ('2024-01-02', 2);
ALTER STREAM brief RESET CLOCK TO '2024-01-01';
! 55000 retention

-- With no archive, windows start afresh. No row comes again, so what was put out for rows stays.
CREATE STREAM u (ts timestamp CQTIME, v int);
CREATE ACTIVE TABLE minutes APPEND AS SELECT sum(v), window_end()::time AS t FROM u < VISIBLE '1 minute' ADVANCE '1 minute' >;
CREATE ACTIVE TABLE all_rows APPEND AS SELECT v FROM u < NOW >;
CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM u;
INSERT INTO u VALUES ('2024-01-01 09:00:10', 1), ('2024-01-01 09:01:10', 2), ('2024-01-01 11:01:20', 100);
INSERT INTO u VALUES ('2024-01-01 09:01:40', 4);
~ late
ALTER STREAM u RESET CLOCK TO '2024-01-01 09:01:30';
~ start afresh
\restart
INSERT INTO u VALUES ('2024-01-01 09:01:40', 4), ('2024-01-01 09:02:00', 8);
SELECT * FROM minutes ORDER BY t;
> 1|09:01:00
> 4|09:02:00
SELECT array_agg(v ORDER BY v), (TABLE counted) FROM all_rows;
> {1,2,4,8,100}|5
ALTER STREAM u RESET CLOCK TO '-infinity';
! 22008

-- The tick of a mistaken row goes even if the row was deleted first.
CREATE STREAM m (ts timestamp CQTIME, v int) TYPE ARCHIVED;
CREATE ACTIVE TABLE copied APPEND AS SELECT v FROM m < NOW >;
INSERT INTO m VALUES ('2024-01-01 09:00', 1), ('2025-01-01 09:00', 100), ('2024-01-01 09:01', 2);
DELETE FROM m WHERE v = 100;
~ missed by "copied"
ALTER STREAM m RESET CLOCK;
~ is 2024-01-01 09:01:00
SELECT array_agg(v ORDER BY v) FROM copied;
> {1,2}

-- A row that was behind in another stream of the query does not come again, so its tick stays.
CREATE STREAM a (ts timestamp CQTIME, v int) TYPE ARCHIVED;
CREATE STREAM b (ts timestamp CQTIME, v int) TYPE ARCHIVED;
CREATE ACTIVE TABLE merged APPEND AS SELECT v FROM a < NOW > UNION ALL SELECT v FROM b < NOW >;
INSERT INTO a VALUES ('2024-01-01 09:00', 1), ('2024-01-01 10:00', 2);
INSERT INTO b VALUES ('2024-01-01 09:02', 3), ('2024-01-01 09:50', 4), ('2024-01-01 09:05', 5);
ALTER STREAM a RESET CLOCK TO '2024-01-01 09:30';
~ later rows wait again
~ "merged": what it has put out for later rows stays
SELECT array_agg(v ORDER BY v) FROM merged;
> {1,3,4,5}

-- One that still waits for the other stream is missed.
INSERT INTO b VALUES ('2024-01-01 09:06', 6);
ALTER STREAM a RESET CLOCK TO '2024-01-01 09:20';
~ later rows wait again
~ "merged": it has missed rows from behind that waited for another stream (1)
~ "merged": what it has put out for later rows stays
SELECT missed FROM tcq_queries WHERE name = 'merged';
> 1

-- A view cannot give up the rows of a derived stream that keeps none.
CREATE STREAM positive AS SELECT * FROM m WHERE v > 0;
CREATE MATERIALIZED VIEW positives AS SELECT count(*) FROM positive;
INSERT INTO m VALUES ('2024-01-01 10:00', 4);
ALTER STREAM m RESET CLOCK TO '2024-01-01 09:30';
! 55000 view "positives" has counted later rows that stream "positive" has not kept
SELECT * FROM positives;
> 1
DROP MATERIALIZED VIEW positives;
ALTER STREAM m RESET CLOCK TO '2024-01-01 09:30';
~ later rows wait again

-- A stream that was live stays so, and goes on setting aside the rows of a wrong clock.
CREATE STREAM live (ts timestamptz CQTIME, v int) TYPE ARCHIVED;
INSERT INTO live VALUES (now(), 1);
ALTER STREAM live RESET CLOCK TO '2024-01-01';
~ later rows wait again
INSERT INTO live VALUES (now() + interval '5 hours', 2);
SELECT count(cqseq) FROM live;
> 0

-- A REPLACE table has its latest tick again, with its row under NOW, and other results as that tick saw them.
CREATE STREAM r (ts timestamp CQTIME, v int) TYPE ARCHIVED;
CREATE ACTIVE TABLE r_sum REPLACE AS SELECT sum(v) AS total FROM r < VISIBLE '1 minute' ADVANCE '1 minute' >;
CREATE ACTIVE TABLE r_last REPLACE AS SELECT v AS last FROM r < NOW >;
CREATE ACTIVE TABLE r_keys REPLACE AS SELECT v % 3 AS k, sum(v) AS total FROM r < VISIBLE 3 ROWS > GROUP BY 1;
CREATE ACTIVE TABLE r_all APPEND AS SELECT v AS earlier FROM r < NOW >;
CREATE ACTIVE TABLE by_row REPLACE AS SELECT v, total, last FROM r < NOW >, r_sum, r_last;
CREATE ACTIVE TABLE by_time REPLACE AS SELECT sum(v), max(total) FROM r < VISIBLE '1 minute' ADVANCE '1 minute' >, r_sum;
CREATE ACTIVE TABLE by_key REPLACE AS SELECT v, total FROM r < VISIBLE 2 ROWS > JOIN r_keys ON k = v % 3;
CREATE ACTIVE TABLE chained REPLACE AS SELECT r.v, by_row.v AS before, last FROM r < NOW >, by_row;
CREATE ACTIVE TABLE of_appended REPLACE AS SELECT v, (SELECT sum(earlier) FROM r_all) FROM r < NOW >;
CREATE ACTIVE TABLE of_window REPLACE AS SELECT a.v, sum(b.v) FROM r < NOW > a, r < VISIBLE 2 ROWS > b GROUP BY 1;
CREATE ACTIVE TABLE news APPEND AS SELECT ISTREAM(k) FROM r < VISIBLE '1 minute' ADVANCE '1 minute' >, r_keys GROUP BY k;
CREATE VIEW all_latest (a, b, c, d, e, f, g, h, i, j, k, l, m) AS SELECT * FROM by_row, by_time, chained, of_appended, of_window, (SELECT sum(v * total) FROM by_key) k;
INSERT INTO r VALUES ('2024-01-01 09:00:10', 1), ('2024-01-01 09:01:10', 2), ('2024-01-01 09:02:10', 4), ('2024-01-01 09:02:10', 8);
TABLE all_latest;
> 8|2|4|2|1|8|4|2|8|7|8|12|36
INSERT INTO r VALUES ('2024-01-01 09:03:10', 18), ('2024-01-01 09:04:10', 33);
ALTER STREAM r RESET CLOCK TO '2024-01-01 09:02:30';
~ later rows wait again
TABLE all_latest;
> 8|2|4|2|1|8|4|2|8|7|8|12|36
CREATE ACTIVE TABLE made_later REPLACE AS SELECT v, total, last FROM r < NOW >, r_sum, r_last;
TABLE made_later;
> 8|2|4
ADVANCE STREAM r TO '2024-01-01 09:03:00';
SELECT array_agg(k ORDER BY k) FROM news;
> {1,2}
