CREATE STREAM s (k text, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:00:01'), ('b', 2, '2026-01-05 09:00:11'), ('a', 4, '2026-01-05 09:00:12');

-- On an archived stream, windows start full and a REPLACE table starts filled.
CREATE ACTIVE TABLE latest (key, total) REPLACE AS SELECT k, sum(v) FROM s < VISIBLE '20 s' ADVANCE '10 s' > GROUP BY k;
SELECT key, total FROM latest;
> a|1
CREATE ACTIVE TABLE newest REPLACE AS SELECT v FROM s;
SELECT * FROM newest;
> 4

-- Each way to stamp a derived stream. None puts a row below the clock.
CREATE STREAM by_end AS SELECT sum(v) AS total, window_end() AS t FROM s < VISIBLE '10 s' ADVANCE '10 s' >;
CREATE STREAM by_start (total bigint, t timestamp CQTIME) AS
    SELECT sum(v), window_start() FROM s < VISIBLE '10 s' ADVANCE '10 s' >;
CREATE STREAM by_row AS SELECT v, ts FROM s < VISIBLE '30 s' ADVANCE '10 s' >;
CREATE STREAM by_tick TYPE ARCHIVED AS SELECT k FROM s WHERE v > 4;
CREATE STREAM passed_on AS SELECT * FROM by_end;
DECLARE a CURSOR FOR SELECT sum(total), window_end() FROM passed_on < VISIBLE '20 s' ADVANCE '20 s' >;
DECLARE b CURSOR FOR SELECT sum(total), window_end() FROM by_start < VISIBLE '20 s' ADVANCE '20 s' >;
DECLARE c CURSOR FOR SELECT sum(v), window_end() FROM by_row < VISIBLE '20 s' ADVANCE '20 s' >;
INSERT INTO s VALUES ('b', 8, '2026-01-05 09:00:20'), ('b', 16, '2026-01-05 09:00:39');
ADVANCE STREAM s TO '2026-01-05 09:00:40';
FETCH ALL FROM a;
> 6|2026-01-05 09:00:20
> 24|2026-01-05 09:00:40
FETCH ALL FROM b;
> 6|2026-01-05 09:00:20
> 24|2026-01-05 09:00:40
FETCH ALL FROM c;
> NULL|2026-01-05 09:00:00
> 7|2026-01-05 09:00:20
> 24|2026-01-05 09:00:40
SELECT * FROM by_tick;
> b|2026-01-05 09:00:20
> b|2026-01-05 09:00:39
SELECT sum(late + behind + rejected) FROM tcq_streams;
> 0
SELECT * FROM latest;
> b|24
ADVANCE STREAM s TO '2026-01-05 09:01:00';
SELECT * FROM latest;

-- Only their queries fill derived streams and REPLACE tables. An APPEND table can be corrected.
INSERT INTO by_end VALUES (1, '2026-01-05 10:00:00');
! 42809
ADVANCE STREAM by_end TO '2026-01-05 10:00:00';
! 42809
UPDATE latest SET total = 0;
! 42809
CREATE ACTIVE TABLE log APPEND AS SELECT v FROM s;
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:02:00'), ('a', 2, '2026-01-05 09:02:00');
DELETE FROM log WHERE v = 1;
= DELETE 1
SELECT * FROM log;
> 2

-- A table is read as it stands at the tick, not as it stood when the row came.
CREATE TABLE names (k text, name text);
CREATE ACTIVE TABLE named APPEND AS
    SELECT name, sum(v) FROM s < VISIBLE '1 min' ADVANCE '1 min' > LEFT JOIN names USING (k) GROUP BY name;
INSERT INTO names VALUES ('a', 'first'), ('a', 'second');
ADVANCE STREAM s BY '1 minute';
SELECT * FROM named;
> first|3
> second|3

DROP TABLE names;
! 2BP01 active table named depends on it
DROP STREAM by_end;
! 2BP01 stream passed_on
DROP STREAM by_end CASCADE;
~ drop cascades to stream passed_on
FETCH ALL FROM a;
> NULL|2026-01-05 09:01:00
> ...
> ...
> ...
> 3|2026-01-05 09:02:20
> ...
> ...
FETCH ALL FROM a;
! 42P01 stream "passed_on" was dropped
