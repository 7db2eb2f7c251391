-- A tick whose result a user has edited is not revised.
CREATE STREAM s (ts timestamp CQTIME, v int) TYPE ARCHIVED;
CREATE ACTIVE TABLE sums APPEND AS SELECT sum(v), extract(minute FROM window_end())::int AS t FROM s < VISIBLE '1 minute' ADVANCE '1 minute' >;
INSERT INTO s SELECT timestamp '2024-01-01' + n * interval '1 minute', 1 FROM generate_series(0, 5) AS n;
UPDATE sums SET sum = 100 WHERE t = 1;
DELETE FROM sums WHERE t = 3;
BEGIN;
DELETE FROM sums WHERE t = 2;
ROLLBACK;
\crash
INSERT INTO s VALUES ('2024-01-01 00:00:30', 10), ('2024-01-01 00:01:30', 10), ('2024-01-01 00:02:30', 10);
~ 2 rows were behind the clock, and missed by "sums"
UPDATE s SET v = 2 WHERE ts = '2024-01-01';
~ 1 row was corrected, and missed by "sums"
SELECT * FROM sums ORDER BY t;
> 100|1
> 11|2
> 1|4
> 1|5

-- An open transaction holds the ticks that it has changed, and no others.
\session 2
BEGIN;
DELETE FROM sums WHERE t = 4;
\session 1
INSERT INTO s VALUES ('2024-01-01 00:03:30', 10), ('2024-01-01 00:04:30', 10);
~ 1 row was behind the clock, and missed by "sums"
\session 2
-- This transaction sees the tick as it was before it was revised.
UPDATE sums SET sum = 0 WHERE t = 5;
! 40001 revised
ROLLBACK;
\session 1
SELECT * FROM sums WHERE t > 3 ORDER BY t;
> 1|4
> 11|5

-- REFRESH mends all, and forgets the edits.
REFRESH ACTIVE TABLE sums;
INSERT INTO s VALUES ('2024-01-01 00:00:40', 10);
SELECT * FROM sums ORDER BY t;
> 22|1
> 11|2
> 11|3
> 11|4
> 11|5

-- The same holds for a table that a view follows, and for TRUNCATE.
CREATE ACTIVE TABLE visits APPEND AS SELECT count(*) AS n FROM s < SESSION '10 seconds' >;
CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM visits;
INSERT INTO s VALUES ('2024-01-01 00:06:00', 1), ('2024-01-01 00:07:00', 1);
TRUNCATE visits;
INSERT INTO s VALUES ('2024-01-01 00:06:00', 1);
~ missed by "visits"
SELECT * FROM total;
> NULL
DROP ACTIVE TABLE visits CASCADE;
~ total

-- The ticks from before a stream's TRUNCATE are of other rows than those that come now.
TRUNCATE s;
INSERT INTO s VALUES ('2024-01-01 00:00:00', 5), ('2024-01-01 00:01:00', 5);
INSERT INTO s VALUES ('2024-01-01 00:00:30', 5);
~ missed by "sums"
SELECT sum FROM sums WHERE t = 1 ORDER BY 1;
> 5
> 22
TRUNCATE s CASCADE;
INSERT INTO s VALUES ('2024-01-01 00:00:00', 5), ('2024-01-01 00:01:00', 5);
INSERT INTO s VALUES ('2024-01-01 00:00:30', 5);
SELECT * FROM sums;
> 10|1
