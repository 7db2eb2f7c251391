-- Materialized views over what the server itself writes: active tables, and late_into tables.
CREATE TABLE late (v int, k text, ts timestamp);
CREATE STREAM s (k text, v int, ts timestamp CQTIME) TYPE ARCHIVED WITH (late_into = late, lateness = '0');
CREATE ACTIVE TABLE minutes APPEND WITH (retention = '8 minutes') AS
SELECT k, sum(v) AS total, window_end() AS ended FROM s < VISIBLE '1 minute' ADVANCE '1 minute' > GROUP BY k;
CREATE ACTIVE TABLE whole REPLACE AS SELECT k, v FROM s < VISIBLE '1 minute' ADVANCE '1 minute' >;
CREATE ACTIVE TABLE keyed REPLACE AS SELECT k, sum(v) AS total FROM s < VISIBLE 3 ROWS > GROUP BY k;
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:00:10'), ('b', 2, '2026-01-05 09:00:20'), ('a', 4, '2026-01-05 09:01:10');

CREATE MATERIALIZED VIEW of_minutes AS SELECT k, sum(total) AS total FROM minutes GROUP BY k;
CREATE MATERIALIZED VIEW of_all AS
SELECT (SELECT sum(v) FROM whole) AS whole, (SELECT string_agg(k || total, ',' ORDER BY k) FROM keyed) AS keyed,
       (SELECT string_agg(k || total, ',' ORDER BY k) FROM of_minutes) AS minutes, (SELECT sum(v) FROM late) AS late;
SELECT * FROM of_all;
> 3|a5,b2|a1,b2|NULL
INSERT INTO s VALUES ('c', 8, '2026-01-05 09:01:20'), ('c', 16, '2026-01-05 09:02:10'), ('z', 100, '2026-01-05 08:00');
~ late
SELECT * FROM of_all;
> 12|a4,c24|a5,b2,c8|100

-- A session's corrections count too, and a corrected row still goes with its tick.
UPDATE minutes SET total = 20 WHERE k = 'b';
INSERT INTO minutes VALUES ('d', 7, NULL);
DELETE FROM minutes WHERE k = 'c';
DELETE FROM late;
SELECT * FROM of_all;
> 12|a4,c24|a5,b20,d7|NULL
\crash
INSERT INTO s VALUES ('c', 32, '2026-01-05 09:03:10'), ('z', 200, '2026-01-05 08:00');
~ late
SELECT * FROM of_all;
> 16|c56|a5,b20,c16,d7|200
ADVANCE STREAM s TO '2026-01-05 09:10:30';
SELECT * FROM of_all;
> NULL|c56|a4,c48,d7|200
SELECT k, sum(total) FROM minutes GROUP BY k ORDER BY k;
> a|4
> c|48
> d|7

CREATE OR REPLACE ACTIVE TABLE keyed REPLACE AS SELECT k, sum(v) AS total FROM s < VISIBLE 4 ROWS > GROUP BY k;
SELECT keyed FROM of_all;
> a4,c56

-- TRUNCATE takes the tables' rows out of a view, and leaves it what it has of another stream.
CREATE STREAM other (v int, ts timestamp CQTIME);
CREATE MATERIALIZED VIEW mixed AS SELECT sum(v) AS total FROM (SELECT v FROM other UNION ALL SELECT total FROM keyed) AS u;
INSERT INTO other VALUES (1000, '2026-01-05 09:00');
SELECT * FROM mixed;
> 1060
TRUNCATE s CASCADE;
SELECT * FROM of_all, mixed;
> NULL|NULL|NULL|200|1000
INSERT INTO s VALUES ('e', 1, '2026-01-05 07:00:10'), ('e', 2, '2026-01-05 07:01:10');
SELECT * FROM of_all, mixed;
> 1|e3|e1|200|1003

-- With no view left, the tables go on as before.
DROP MATERIALIZED VIEW of_all, of_minutes, mixed;
UPDATE minutes SET total = 5;
INSERT INTO s VALUES ('f', 4, '2026-01-05 07:02:10');
CREATE MATERIALIZED VIEW again AS SELECT k, keyed.total, sum(minutes.total) FROM keyed LEFT JOIN minutes USING (k) GROUP BY 1, 2;
SELECT * FROM again ORDER BY k;
> e|3|7
> f|4|NULL
