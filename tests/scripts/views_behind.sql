-- Rows from behind the clock in buckets that a view has forgotten. It forgets only above 1,024 entries.
CREATE STREAM s (k integer, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE MATERIALIZED VIEW minutes AS SELECT date_trunc('minute', ts) AS m, k, count(*) AS n, max(v) FROM s GROUP BY 1, 2;
CREATE MATERIALIZED VIEW days AS SELECT m::date AS day, k, sum(n) AS n, min(max) FROM minutes GROUP BY 1, 2;
CREATE MATERIALIZED VIEW months AS SELECT date_trunc('month', day) AS month, sum(n) AS n FROM days GROUP BY 1;
CREATE MATERIALIZED VIEW recent WITH (retention = '1 day') AS
SELECT date_trunc('hour', ts) AS hour, count(*) AS n FROM s GROUP BY 1;
INSERT INTO s SELECT g % 2000, 5, timestamp '2024-03-04 09:00' + g / 2000 * interval '1 day' FROM generate_series(0, 19999) g;
SELECT name, state_bytes < 400000 FROM tcq_queries WHERE name IN ('minutes', 'days') ORDER BY 1;
> days|t
> minutes|t
INSERT INTO s VALUES (7, 9, '2024-03-05 09:00:30'), (7, 1, '2024-03-05 09:01:00'), (7, 1, '2024-03-01 00:00:00');
SELECT * FROM minutes WHERE k = 7 AND m < '2024-03-06' ORDER BY 1;
> 2024-03-01 00:00:00|7|1|1
> 2024-03-04 09:00:00|7|1|5
> 2024-03-05 09:00:00|7|2|9
> 2024-03-05 09:01:00|7|1|1
\crash
INSERT INTO s VALUES (7, 2, '2024-03-05 09:01:59'), (8, 6, '2024-03-12 09:00:01');
SELECT * FROM days WHERE (k, day) IN ((7, date '2024-03-05'), (8, date '2024-03-12')) ORDER BY 1;
> 2024-03-05|7|4|2
> 2024-03-12|8|2|6
SELECT n FROM months;
> 20005
-- The hours that its retention has dropped do not come back.
SELECT * FROM recent ORDER BY 1;
> 2024-03-12 09:00:00|2001
> 2024-03-13 09:00:00|2000

-- With no archive, a bucket stays for as long as a row can come for it.
CREATE STREAM u (k integer, ts timestamp CQTIME) WITH (lateness = '5 minutes');
CREATE MATERIALIZED VIEW counts AS SELECT date_trunc('minute', ts) AS m, k, count(*) AS n FROM u GROUP BY 1, 2;
INSERT INTO u SELECT g % 1000, timestamp '2024-03-04 09:00' + g / 1000 * interval '1 minute' FROM generate_series(0, 39999) g;
SELECT state_bytes < 400000 FROM tcq_queries WHERE name = 'counts';
> t
INSERT INTO u VALUES (3, '2024-03-04 09:34:00');
\crash
INSERT INTO u VALUES (3, '2024-03-04 09:34:10');
SELECT n FROM counts WHERE k = 3 AND m = '2024-03-04 09:34';
> 3
-- Those that have gone cannot be had again.
ALTER STREAM u SET (lateness = '1 hour');
INSERT INTO u VALUES (3, '2024-03-04 09:10:00');
~ counts
SELECT n FROM counts WHERE k = 3 AND m = '2024-03-04 09:10';
> 1

-- Retention has taken a part of the first hour.
CREATE STREAM kept (v integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (retention = '40 minutes');
CREATE MATERIALIZED VIEW hours AS SELECT date_trunc('hour', ts) AS hour, count(*) AS n FROM kept GROUP BY 1;
CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n FROM kept;
INSERT INTO kept VALUES (1, '2024-03-04 09:00'), (1, '2024-03-04 09:50'), (1, '2024-03-04 10:10');
\restart
INSERT INTO kept VALUES (1, '2024-03-04 09:55'), (1, '2024-03-04 10:05');
~ hours
\crash
SELECT * FROM hours ORDER BY 1;
> 2024-03-04 09:00:00|2
> 2024-03-04 10:00:00|2
SELECT * FROM total;
> 5
SELECT name, missed FROM tcq_queries WHERE missed > 0 ORDER BY 1;
> counts|1
> hours|1

-- A standing query reads a view as it was before each row, also before one that is behind.
CREATE STREAM feed (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE MATERIALIZED VIEW sums AS SELECT date_trunc('minute', ts) AS m, sum(v) FROM feed GROUP BY 1;
CREATE ACTIVE TABLE seen APPEND AS SELECT v, sum FROM feed JOIN sums ON m = date_trunc('minute', ts);
INSERT INTO feed VALUES (1, '2024-03-04 09:00'), (2, '2024-03-04 09:05');
\restart
INSERT INTO feed VALUES (4, '2024-03-04 09:00:10'), (8, '2024-03-04 09:05:10'), (16, '2024-03-04 09:00:05');
SELECT * FROM seen ORDER BY v;
> 4|1
> 8|2
> 16|5

-- Revised ticks of a derived stream.
CREATE STREAM tens AS SELECT sum(v) AS v, window_end() AS ts FROM feed < VISIBLE '10 s' ADVANCE '10 s' > HAVING count(*) > 0;
CREATE MATERIALIZED VIEW least_sum AS SELECT min(v), count(*) FROM tens;
CREATE MATERIALIZED VIEW each_sum AS SELECT v FROM tens;
INSERT INTO feed VALUES (1, '2024-03-04 09:06:00'), (5, '2024-03-04 09:06:10'), (0, '2024-03-04 09:06:20');
\crash
INSERT INTO feed VALUES (6, '2024-03-04 09:06:01');
SELECT * FROM least_sum;
> 5|3
SELECT * FROM each_sum ORDER BY 1;
> 5
> 7
> 8

-- RESET CLOCK takes rows out of buckets that were forgotten, and they count again when the clock is back.
ALTER STREAM s RESET CLOCK TO '2024-03-12 09:00:00';
~ later rows wait again
INSERT INTO s VALUES (8, 7, '2024-03-12 09:00:00');
SELECT n, max FROM minutes WHERE k = 8 AND m >= '2024-03-12';
> 2|7
\crash
ADVANCE STREAM s TO '2024-03-14';
SELECT n, max FROM minutes WHERE k = 8 AND m >= '2024-03-12' ORDER BY m;
> 3|7
> 1|5
SELECT n FROM months;
> 20006
