-- In a materialized view, a stream with a window stands for the rows of its latest tick.
CREATE TABLE names (k text PRIMARY KEY, name text);
INSERT INTO names VALUES ('a', 'one'), ('b', 'two'), ('c', 'one');
CREATE STREAM s (k text, v int, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE STREAM u (k text, v int, ts timestamp CQTIME);
CREATE VIEW minute AS SELECT * FROM s < VISIBLE '1 minute' ADVANCE '1 minute' >;

-- An aggregate with no GROUP BY has its row before the first tick.
CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(v), window_start(), window_end() FROM minute;
CREATE MATERIALIZED VIEW ends AS SELECT window_end(), (SELECT count(*) FROM names) FROM minute RIGHT JOIN names USING (k) LIMIT 1;
SELECT * FROM total, ends;
> 0|NULL|NULL|NULL|NULL|3
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:00:10'), ('b', 2, '2026-01-05 09:00:20'), ('c', 5, '2026-01-05 09:00:30'),
                     ('a', 0, '2026-01-05 09:01:10');
SELECT * FROM total, ends;
> 3|8|2026-01-05 09:00:00|2026-01-05 09:01:00|2026-01-05 09:01:00|3

-- On an archived stream a view starts out filled, and a change to a joined table shows with no new tick.
CREATE MATERIALIZED VIEW by_name AS
SELECT name, count(*), sum(v), avg(v), max(v), last(v) FROM minute JOIN names USING (k) GROUP BY name;
CREATE MATERIALIZED VIEW listed AS SELECT name, v, window_end() - ts AS age FROM minute LEFT JOIN names USING (k);
SELECT * FROM by_name ORDER BY 1;
> one|2|6|3.0000000000000000|5|5
> two|1|2|2.0000000000000000|2|2
UPDATE names SET name = 'two' WHERE k = 'a';
DELETE FROM names WHERE k = 'c';
SELECT * FROM by_name;
> two|2|3|1.5000000000000000|2|2
SELECT * FROM listed ORDER BY v;
> two|1|00:00:50
> two|2|00:00:40
> NULL|5|00:00:30

-- A row or group that fails is left out alone, and only while the window holds it.
CREATE MATERIALIZED VIEW of_groups AS SELECT k, 10 / sum(v) AS x FROM s < VISIBLE 3 ROWS > GROUP BY k;
CREATE MATERIALIZED VIEW of_rows AS SELECT count(*), sum(10 / v), sum(10 / (v - 2)) FILTER (WHERE v <> 2) AS y FROM s < VISIBLE 3 ROWS >;
SELECT * FROM of_groups ORDER BY k;
~ leaves out rows: division by zero
> b|5
> c|2
SELECT * FROM of_rows;
~ leaves out rows: division by zero
> 2|7|3
INSERT INTO s VALUES ('a', 10, '2026-01-05 09:01:20'), ('b', 1, '2026-01-05 09:01:30'), ('b', 4, '2026-01-05 09:02:30');
SELECT * FROM of_groups, of_rows ORDER BY k;
> a|1|3|13|-4
> b|2|3|13|-4
SELECT * FROM by_name;
> two|3|11|3.6666666666666667|10|1

-- A standing query on the same stream sees the view as of each of its own ticks.
CREATE MATERIALIZED VIEW last_two AS SELECT k, sum(v) AS total FROM s < VISIBLE 2 ROWS > GROUP BY k;
CREATE ACTIVE TABLE seen APPEND AS
SELECT v, (SELECT string_agg(k || total, ',' ORDER BY k) FROM last_two) AS two, (SELECT sum FROM total) FROM s < NOW >;
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:02:40'), ('a', 2, '2026-01-05 09:03:10'), ('b', 3, '2026-01-05 09:04:10');
SELECT * FROM seen ORDER BY v;
> 1|b5|11
> 2|a1,b4|5
> 3|a3|2

-- Each window has its own ticks. What a crash takes from an unarchived stream's leaves the view with the next.
CREATE MATERIALIZED VIEW pairs AS
SELECT k, s.v, u.v AS w FROM s < PARTITION BY k VISIBLE 1 ROWS > JOIN u < VISIBLE 2 ROWS > USING (k);
CREATE MATERIALIZED VIEW loose AS SELECT k, count(*) FROM u < VISIBLE '1 hour' > GROUP BY k;
CREATE MATERIALIZED VIEW panes AS SELECT DISTINCT k FROM u < VISIBLE '1 hour' ADVANCE '1 minute' >;
INSERT INTO u VALUES ('a', 7, '2026-01-05 08:00:10'), ('b', 8, '2026-01-05 08:01:10');
INSERT INTO u VALUES ('b', 9, '2026-01-05 08:01:20');
SELECT * FROM pairs ORDER BY w;
> b|3|8
> b|3|9
SELECT * FROM loose, panes ORDER BY 1;
> a|1|a
> b|2|a
\crash
INSERT INTO u VALUES ('c', 1, '2026-01-05 08:01:30'), ('c', 2, '2026-01-05 08:02:10');
SELECT * FROM pairs ORDER BY w;
> c|5|1
> c|5|2
SELECT * FROM loose, panes;
> c|2|c

-- Inline streams, and OVER in its ordinary meaning.
CREATE MATERIALIZED VIEW rises AS SELECT count(*), max(b.v) FROM s a b EVENT FOLLOWS(a, b, '1 minute') WHERE b.v > a.v + 50;
CREATE MATERIALIZED VIEW minutes AS
SELECT count(*), sum(n) FROM (SELECT count(*) AS n FROM s < VISIBLE '1 minute' ADVANCE '1 minute' START AT '2026-01-05 09:01' >) < VISIBLE UNBOUNDED > AS m;
CREATE MATERIALIZED VIEW recent AS
SELECT max(n) FROM (SELECT count(*) AS n FROM minute) < VISIBLE 2 ROWS > AS m;
~ partial
CREATE MATERIALIZED VIEW next AS SELECT v, lead(v) OVER (ORDER BY ts) FROM s WHERE v > 9;
~ its state may grow
SELECT * FROM minutes;
> 4|9
CREATE MATERIALIZED VIEW entered AS SELECT count(*) FROM (SELECT ISTREAM v, ts FROM minute) AS x;
CREATE ACTIVE TABLE waited APPEND AS SELECT v, count FROM s < NOW >, entered;
INSERT INTO s VALUES ('a', 60, '2026-01-05 09:04:20'), ('a', 1, '2026-01-05 09:05:00');
\crash
INSERT INTO s VALUES ('a', 70, '2026-01-05 09:05:10'), ('a', 1, '2026-01-05 09:06:00');
SELECT * FROM rises, minutes, recent;
> 3|70|6|13|2
-- Rows that wait for a view whose inline stream is behind come out after a crash too.
SELECT * FROM waited WHERE v > 9 ORDER BY v;
> 60|2
> 70|4
SELECT * FROM next ORDER BY v;
> 10|60
> 60|70
> 70|NULL

-- A view is one query, whatever its parts.
SELECT last_tick, waiting_for FROM tcq_queries WHERE name = 'listed';
> 2026-01-05 09:06:00|the clock of stream s to reach 2026-01-05 09:07:00...; or a change of table names
EXPLAIN ANALYZE total;
> Running: ...
> Waiting for the clock of stream s ...
> Store: ...
> ...Read the latest tick of s (part 1)...
> Part 1: Running: last tick 2026-01-05 09:06:00...
> -> Evaluate: ...
> ...partial aggregates in panes of 1 minute...
> ...Scan: stream s...

DECLARE watched CURSOR FOR SUBSCRIBE (SELECT name, v FROM s < NOW > JOIN names USING (k));
FETCH 1 FROM watched;
> 1|two|1
INSERT INTO s VALUES ('b', 2, '2026-01-05 09:06:10');
FETCH 2 FROM watched;
> -1|two|1
> 1|two|2
CLOSE watched;

CREATE MATERIALIZED VIEW streams AS SELECT count(*) FROM tcq_streams;
! 0A000 tcq_streams
CREATE MATERIALIZED VIEW streams AS SELECT count(*) >= 0 FROM tcq_streams < VISIBLE '1 minute' >;
SELECT * FROM streams;
> t
CREATE MATERIALIZED VIEW boundless AS SELECT k, window_end() FROM names;
! 42P20 needs a stream with a window
CREATE MATERIALIZED VIEW matched AS
SELECT b.v, window_end() FROM s < NOW START AFTER 0 > a, s < NOW > b EVENT FOLLOWS(a, b, '20 s') WHERE b.v > a.v + 50;
SELECT * FROM matched ORDER BY v;
> 60|2026-01-05 09:04:20
> 70|2026-01-05 09:05:10

-- OR REPLACE goes on with the windows that stay the same, and tells of those that start anew.
INSERT INTO u VALUES ('c', 1, '2026-01-05 08:02:20');
CREATE OR REPLACE MATERIALIZED VIEW loose AS SELECT k, count(*), 2 * count(*) AS twice FROM u < VISIBLE '1 hour' > GROUP BY k;
CREATE OR REPLACE MATERIALIZED VIEW panes AS SELECT DISTINCT k FROM u < VISIBLE '2 hours' ADVANCE '1 minute' > WHERE v > 0;
~ partial
CREATE OR REPLACE MATERIALIZED VIEW of_groups AS SELECT k, sum(v) AS x FROM s < VISIBLE 2 ROWS > GROUP BY k;
REFRESH MATERIALIZED VIEW by_name;
REFRESH MATERIALIZED VIEW rises;
! 55000
\restart
INSERT INTO u VALUES ('d', 2, '2026-01-05 08:02:30'), ('c', 2, '2026-01-05 08:03:10');
SELECT * FROM loose, panes, of_groups WHERE loose.k = 'c' ORDER BY x;
> c|2|4|d|a|1
> c|2|4|d|b|2

-- A sum of doubles that overflows costs its window's tick, and the reader is told.
CREATE STREAM floats (f float8, ts timestamp CQTIME);
CREATE MATERIALIZED VIEW summed AS SELECT sum(f) FROM floats < VISIBLE 2 ROWS >;
INSERT INTO floats VALUES (1e308, '2026-01-05 09:00');
INSERT INTO floats VALUES (1e308, '2026-01-05 09:01');
SELECT * FROM summed;
~ lacks a window's latest tick: value out of range
> 1e+308
INSERT INTO floats VALUES (-1e308, '2026-01-05 09:01');
SELECT * FROM summed;
> 0

-- A window that outgrows max_state stops its view, until that is built anew.
SET max_state = '64kB';
CREATE STREAM wide (k text, v int, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE MATERIALIZED VIEW big AS SELECT k, count(*) FROM wide < VISIBLE '1 minute' > GROUP BY k;
INSERT INTO wide SELECT n, -1, '2026-01-05 09:08' FROM generate_series(1, 5000) AS n;
SELECT * FROM big;
! 55000 max_state
INSERT INTO wide VALUES ('a', -1, '2026-01-05 09:30');
RESET max_state;
REFRESH MATERIALIZED VIEW big;
SELECT * FROM big;
> a|1

TRUNCATE s CASCADE;
SELECT * FROM total, rises, of_rows;
> 0|NULL|NULL|NULL|0|NULL|0|NULL|NULL
SELECT count(*) FROM pairs;
> 0
INSERT INTO s VALUES ('c', 3, '2026-01-05 07:00:10');
SELECT * FROM pairs;
> c|3|2
DROP MATERIALIZED VIEW streams;
DROP STREAM s, u, wide, floats CASCADE;
~ drop cascades
SELECT count(*) FROM tcq_queries;
> 0
