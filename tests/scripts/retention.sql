CREATE STREAM s (v integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (retention = '8 s');
CREATE ACTIVE TABLE recent APPEND WITH (retention = '16 s') AS SELECT v FROM s;
CREATE ACTIVE TABLE long APPEND AS SELECT sum(v), window_end() FROM s < VISIBLE '2 minutes' ADVANCE '2 minutes' >;
CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM s;
INSERT INTO s SELECT n, timestamp '2026-01-05 09:00:00' + n * interval '1 s' FROM generate_series(1, 60) AS n;
SELECT min(v), max(v) FROM s;
> 52|60
SELECT min(v), max(v) FROM recent;
> 44|60

-- Windows that are longer than the retention still recover.
\crash
INSERT INTO s VALUES (0, '2026-01-05 09:01:04');
\crash
ADVANCE STREAM s TO '2026-01-05 09:01:05';
SELECT * FROM total;
> 61

-- No reader misses rows without being told.
DECLARE c CURSOR FOR SELECT cqseq FROM s < NOW START AFTER 10 >;
! 55000 rows 11 to 56 ... START AFTER 56
DECLARE c CURSOR FOR SELECT cqseq FROM s < NOW START AFTER 0 >;
FETCH 1 FROM c;
> 57
DECLARE d CURSOR FOR SELECT count(*) FROM s < VISIBLE '2 minutes' ADVANCE '1 minute' >;
~ retention has removed the rows of stream "s" before 2026-01-05 09:00:57

-- A session that is correcting old rows delays their removal, and nothing else.
\session 2
BEGIN;
DELETE FROM recent WHERE v = 55;
\session 1
ADVANCE STREAM s TO '2026-01-05 09:02:00';
SELECT * FROM long;
> 1830|2026-01-05 09:02:00
\session 2
COMMIT;
ADVANCE STREAM s TO '2026-01-05 09:02:10';
SELECT (SELECT count(*) FROM s), (SELECT count(*) FROM recent);
> 0|0

ALTER STREAM s RESET (retention);
INSERT INTO s VALUES (1, '2026-01-05 09:03:00'), (2, '2026-01-05 10:00:00');
SELECT count(*) FROM s;
> 2
ALTER STREAM s SET (retention = '1 minute');
SELECT v FROM s;
> 2

CREATE STREAM u (ts timestamp CQTIME) WITH (retention = '1 day');
! 22023 TYPE ARCHIVED
CREATE ACTIVE TABLE r REPLACE WITH (retention = '1 day') AS SELECT v FROM s;
! 22023 APPEND
ALTER STREAM s SET (retention = '0 s');
! 22023

-- A new query's partial windows do not displace those that others have kept whole.
CREATE STREAM short (v integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (retention = '16 s');
CREATE ACTIVE TABLE minute REPLACE AS SELECT sum(v) FROM short < VISIBLE 60 ADVANCE 10 >;
INSERT INTO short SELECT n, timestamp '2026-01-05' + n * interval '1 s' FROM generate_series(5, 55, 10) AS n;
DECLARE wider CURSOR FOR SELECT sum(v) FROM short < VISIBLE 120 ADVANCE 10 >;
~ retention has removed
ADVANCE STREAM short TO '2026-01-05 00:01:00';
SELECT * FROM minute;
> 180

-- A TRUNCATE after which a query could not start again changes nothing.
CREATE STREAM other (ts timestamp CQTIME) TYPE ARCHIVED;
CREATE ACTIVE TABLE pairs APPEND AS SELECT v FROM short < NOW START AFTER 6 >, other < VISIBLE 1 ROWS >;
INSERT INTO short VALUES (1, '2026-01-05 00:02:00'), (2, '2026-01-05 00:03:00');
INSERT INTO other VALUES ('2026-01-05 00:04:00');
TRUNCATE other CASCADE;
! 55000 retention has removed
\restart
SELECT count(*) FROM other;
> 1
