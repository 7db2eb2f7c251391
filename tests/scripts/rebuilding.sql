-- OR REPLACE may add columns at the end. What reads the view gets the net difference, and keeps its own columns.
CREATE TABLE t (k text PRIMARY KEY, v integer);
INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 3);
CREATE MATERIALIZED VIEW big AS SELECT k, v FROM t WHERE v > 1 WITH DATA;
CREATE MATERIALIZED VIEW above AS SELECT * FROM big;
DECLARE news CURSOR FOR SUBSCRIBE big WITH (SNAPSHOT false);
create or replace materialized view big as  select K, v from t where v > 1;
~ unchanged
CREATE OR REPLACE MATERIALIZED VIEW big AS SELECT k, v, 10 * v AS tens FROM t WHERE v <> 2;
FETCH ALL FROM news;
> -1|b|2
> 1|a|1
CLOSE news;
CREATE OR REPLACE MATERIALIZED VIEW big AS SELECT v, k, 10 * v AS tens FROM t;
! 42P16 cannot change the columns
CREATE OR REPLACE MATERIALIZED VIEW big AS SELECT k, v, 1 AS tens FROM above;
! 42P19
CREATE MATERIALIZED VIEW empty AS SELECT k FROM t WITH NO DATA;
! 0A000 WITH NO DATA
REFRESH MATERIALIZED VIEW big WITH NO DATA;
! 0A000 WITH NO DATA
REFRESH ACTIVE TABLE big;
! 42809
REFRESH MATERIALIZED VIEW t;
! 42809

-- One that fails leaves the old view running. REFRESH revives one that has stopped, with the session's max_state.
CREATE TABLE many AS SELECT n FROM generate_series(1, 20000) AS n;
SET max_state = '100kB';
CREATE OR REPLACE MATERIALIZED VIEW big AS SELECT k, v, n AS tens FROM t, many;
! 53400
CREATE MATERIALIZED VIEW few AS SELECT DISTINCT n FROM many WHERE n < 0;
UPDATE many SET n = -n;
SELECT count(*) FROM few;
! 55000 has stopped
REFRESH MATERIALIZED VIEW few;
! 53400
RESET max_state;
REFRESH MATERIALIZED VIEW CONCURRENTLY few WITH DATA;
INSERT INTO t VALUES ('d', 4);

-- A total cannot start again from a part of its rows. Buckets and plain rows that no archive has are kept.
CREATE STREAM live (v integer, ts timestamp CQTIME);
CREATE STREAM kept (v integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (retention = '80 minutes');
CREATE MATERIALIZED VIEW total AS SELECT sum(v) FROM live;
CREATE OR REPLACE MATERIALIZED VIEW total AS SELECT sum(v), count(*) FROM live;
CREATE MATERIALIZED VIEW inline AS SELECT count(*) FROM (SELECT ISTREAM v FROM live < NOW >) AS news;
CREATE MATERIALIZED VIEW plain AS SELECT v FROM live WHERE v > 0;
CREATE MATERIALIZED VIEW kept_total AS SELECT sum(v) FROM kept;
CREATE MATERIALIZED VIEW hours AS SELECT date_trunc('hour', ts) AS hour, sum(v) FROM kept GROUP BY 1;
CREATE TABLE factor AS SELECT 1 AS f;
CREATE ACTIVE TABLE scaled APPEND AS SELECT v * f AS v FROM kept < NOW >, factor;
CREATE ACTIVE TABLE running APPEND AS SELECT sum(v) FROM kept < VISIBLE UNBOUNDED >;
INSERT INTO live VALUES (1, '2026-01-05 09:00');
INSERT INTO kept VALUES (1, '2026-01-05 09:00'), (2, '2026-01-05 10:10'), (4, '2026-01-05 10:50'), (8, '2026-01-05 11:10'),
    (16, '2026-01-05 11:50');
CREATE OR REPLACE MATERIALIZED VIEW total AS SELECT sum(v), count(v) FROM live;
! 55000 a part of the rows
CREATE OR REPLACE MATERIALIZED VIEW inline AS SELECT count(*) FROM (SELECT ISTREAM v FROM live < NOW > WHERE v > 0) AS news;
! 55000 a part of the rows
REFRESH MATERIALIZED VIEW total;
! 55000 no archive
CREATE OR REPLACE MATERIALIZED VIEW plain AS SELECT v, -v AS minus FROM live;
\restart
REFRESH MATERIALIZED VIEW kept_total;
! 55000 retention has removed
CREATE OR REPLACE MATERIALIZED VIEW hours AS SELECT date_trunc('hour', ts) AS hour, sum(v), count(*) FROM kept GROUP BY 1;
UPDATE factor SET f = 100;
REFRESH ACTIVE TABLE scaled;
REFRESH ACTIVE TABLE running;
! 55000 retention has removed
INSERT INTO live VALUES (2, '2026-01-05 09:01');
INSERT INTO kept VALUES (32, '2026-01-05 11:51');
SELECT * FROM plain ORDER BY 1;
> 1|NULL
> 2|-2
SELECT extract(hour FROM hour), sum, count FROM hours ORDER BY 1;
> 9|1|NULL
> 10|6|NULL
> 11|56|3
SELECT * FROM scaled ORDER BY 1;
> 1
> 2
> 400
> 800
> 1600
> 3200

-- An active table is built anew from its starting point, with tables as they are now, and then goes on.
CREATE STREAM s (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
INSERT INTO s VALUES (1, '2026-01-05 09:00:00');
CREATE ACTIVE TABLE each_row APPEND AS SELECT v * f AS v FROM s < NOW >, factor;
CREATE ACTIVE TABLE rolled APPEND AS SELECT sum(n) * min(f) AS n
    FROM (SELECT sum(v) AS n FROM s < VISIBLE 10 ADVANCE 10 >) < VISIBLE 20 ADVANCE 20 > AS tens, factor;
~ are partial
CREATE ACTIVE TABLE latest REPLACE AS SELECT sum(v * f) AS total FROM s < VISIBLE 2 ROWS >, factor;
CREATE MATERIALIZED VIEW sums AS SELECT (SELECT sum(v) FROM each_row) AS a, (SELECT total FROM latest) AS b;
CREATE MATERIALIZED VIEW s_total AS SELECT sum(v) AS total FROM s;
CREATE ACTIVE TABLE follows APPEND AS SELECT v, total FROM s < NOW >, s_total;
INSERT INTO s VALUES (2, '2026-01-05 09:00:00'), (4, '2026-01-05 09:00:21'), (8, '2026-01-05 09:00:31');
UPDATE factor SET f = 1;
REFRESH ACTIVE TABLE each_row;
REFRESH ACTIVE TABLE rolled;
REFRESH MATERIALIZED VIEW latest;
REFRESH ACTIVE TABLE follows;
! 55000 keeps no past
CREATE OR REPLACE MATERIALIZED VIEW s_total AS SELECT -sum(v) AS total, count(*) FROM s;
CREATE OR REPLACE MATERIALIZED VIEW s_total AS SELECT sum(v) AS total, count(*) FROM t;
! 2BP01 which streams
SELECT * FROM sums;
> 14|12
\crash
INSERT INTO s VALUES (16, '2026-01-05 09:00:41');
SELECT * FROM sums;
> 30|24
SELECT * FROM rolled;
> 3
> 12
SELECT * FROM follows;
> 2|1
> 4|3
> 8|7
> 16|-15
SELECT * FROM big ORDER BY k;
> a|1|10
> c|3|30
> d|4|40
SELECT * FROM above ORDER BY k;
> a|1
> c|3
> d|4
SELECT count(*) FROM few;
> 20000

-- A REPLACE table may be a materialized view of the first stored format. It stays a table.
CREATE OR REPLACE MATERIALIZED VIEW latest AS SELECT sum(v * f) AS total FROM s < VISIBLE 1 ROWS >, factor;
~ stays one
SELECT * FROM sums;
> 30|16
DROP MATERIALIZED VIEW latest CASCADE;
~ drop cascades

-- TRUNCATE empties the views of a stream. Those that read them get the difference, and keep what else they have.
ALTER STREAM s ADD COLUMN w integer DEFAULT 7;
CREATE MATERIALIZED VIEW outer_view AS SELECT total, (SELECT count(*) FROM live) AS n FROM s_total;
CREATE MATERIALIZED VIEW two AS SELECT sum(v) FROM (SELECT w AS v FROM s UNION ALL SELECT v FROM live) AS both_streams;
INSERT INTO live VALUES (1000, '2026-01-05 09:02');
INSERT INTO s VALUES (32, '2026-01-05 09:00:42', 1);
SELECT * FROM two, outer_view;
> 1036|-63|1
TRUNCATE s;
! 2BP01 would also lose its rows of stream "live"
DROP MATERIALIZED VIEW two;
DECLARE news CURSOR FOR SUBSCRIBE s_total WITH (SNAPSHOT false);
TRUNCATE s;
SELECT * FROM outer_view;
> NULL|1
FETCH ALL FROM news;
> -1|-63|6
> 1|NULL|0
INSERT INTO s VALUES (1, '2026-01-05 08:00:00'), (2, '2026-01-05 08:00:00');
\crash
INSERT INTO s VALUES (4, '2026-01-05 08:00:00');
SELECT * FROM outer_view;
> -7|1
SELECT * FROM follows OFFSET 5;
> 1|NULL
> 2|-1
> 4|-3
TRUNCATE live CASCADE;
SELECT * FROM total, outer_view;
> NULL|0|-7|0
SELECT count(*) FROM plain;
> 0
