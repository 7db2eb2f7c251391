CREATE STREAM s (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE TABLE factors AS SELECT 10 AS factor;
INSERT INTO s SELECT n, timestamp '2026-01-05 09:00:00' + n * interval '1 s' FROM generate_series(1, 20) AS n;

-- START AT sets where the ticks fall.
DECLARE odd CURSOR FOR SELECT sum(v), window_end() FROM s < VISIBLE 4 ADVANCE 6 START AT '2026-01-05 09:00:07' >;
FETCH ALL FROM odd WITH (TIMEOUT 0);
> 18|2026-01-05 09:00:07
> 42|2026-01-05 09:00:13
> 66|2026-01-05 09:00:19

-- It reaches through a view or subquery to the archive.
CREATE VIEW evens AS SELECT v, ts FROM s WHERE v % 2 = 0;
CREATE ACTIVE TABLE sums APPEND AS SELECT sum(v) FROM evens < VISIBLE 10 ADVANCE 5 START AT '2026-01-05 09:00:15' >;
SELECT * FROM sums;
> 50
> 70
DECLARE resumed CURSOR FOR SELECT cqseq, v FROM evens < NOW START AFTER 8 >;
FETCH ALL FROM resumed WITH (TIMEOUT 0);
> 9|18
> 10|20

-- Recovery does not evaluate again what read a table, so a change to the table since then does not reach back.
CREATE STREAM scaled AS SELECT v * factor AS v, ts FROM s JOIN factors ON true;
CREATE ACTIVE TABLE scaled_sums APPEND AS SELECT sum(v) FROM scaled < VISIBLE 10 ADVANCE 10 >;
CREATE ACTIVE TABLE news APPEND AS SELECT ISTREAM DISTINCT factor FROM s < VISIBLE 10 ADVANCE 1 >, factors;
INSERT INTO s VALUES (1, '2026-01-05 09:00:22');
UPDATE factors SET factor = 100;
\crash
INSERT INTO s VALUES (2, '2026-01-05 09:00:23');
ADVANCE STREAM s TO '2026-01-05 09:00:30';
SELECT * FROM scaled_sums;
> 210
SELECT * FROM news;
> 10
> 100
SELECT * FROM sums;
> 50
> 70
> 56
> 22
SELECT * FROM tcq_errors;

-- A query that has stopped stays so until it is replaced.
SET max_state = '1kB';
CREATE ACTIVE TABLE greedy APPEND AS SELECT median(v) FROM s < VISIBLE '1 s' ADVANCE '1 s' >;
INSERT INTO s SELECT 7, '2026-01-05 09:00:30' FROM generate_series(1, 1000);
\restart
ADVANCE STREAM s TO '2026-01-05 09:00:31';
SELECT query, sqlstate FROM tcq_errors;
> greedy|53400
CREATE OR REPLACE ACTIVE TABLE greedy APPEND AS SELECT median(v) FROM s < VISIBLE '2 s' ADVANCE '1 s' >;
\crash
ADVANCE STREAM s TO '2026-01-05 09:00:32';
SELECT * FROM greedy;
> 7

-- A crash between a swap and the next tick repeats nothing.
CREATE STREAM r (k integer, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
INSERT INTO r VALUES (1, 1, '2026-01-05 09:00:01'), (2, 5, '2026-01-05 09:00:02');
CREATE ACTIVE TABLE swapped APPEND AS SELECT ISTREAM k, sum(v) FROM r < VISIBLE 1 ROWS > GROUP BY k;
CREATE ACTIVE TABLE later REPLACE AS
    SELECT k, sum(v) FROM r < VISIBLE 2 ROWS START AT '2026-01-05 09:00:05' > GROUP BY k;
INSERT INTO r VALUES (3, 7, '2026-01-05 09:00:03');
CREATE OR REPLACE ACTIVE TABLE swapped APPEND AS SELECT ISTREAM k, sum(v) FROM r < VISIBLE 5 ROWS > GROUP BY k;
\crash
INSERT INTO r VALUES (1, 10, '2026-01-05 09:00:04');
SELECT * FROM swapped;
> 3|7
> 1|11

-- A REPLACE table is empty until its START.
SELECT * FROM later;
INSERT INTO r VALUES (4, 20, '2026-01-05 09:00:05');
SELECT * FROM later ORDER BY k;
> 1|10
> 4|20

-- OR REPLACE does not replay again through a view either.
CREATE STREAM viewed (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE VIEW through AS SELECT v, ts FROM viewed;
INSERT INTO viewed VALUES (1, '2026-01-05 00:00:01'), (2, '2026-01-05 00:00:02'), (3, '2026-01-05 00:00:03');
CREATE ACTIVE TABLE by_row APPEND AS SELECT v FROM through < NOW START AFTER 2 >;
CREATE ACTIVE TABLE by_time APPEND AS SELECT v FROM through < NOW START AT '2026-01-05 00:00:03' >;
CREATE OR REPLACE ACTIVE TABLE by_row APPEND AS SELECT 10 * v AS v FROM through < NOW START AFTER 2 >;
CREATE OR REPLACE ACTIVE TABLE by_time APPEND AS SELECT 10 * v AS v FROM through < NOW START AT '2026-01-05 00:00:03' >;
INSERT INTO viewed VALUES (4, '2026-01-05 00:00:04');
\crash
INSERT INTO viewed VALUES (5, '2026-01-05 00:00:05');
SELECT (SELECT array_agg(v ORDER BY v) FROM by_row), (SELECT array_agg(v ORDER BY v) FROM by_time);
> {3,40,50}|{3,40,50}
