-- What cannot be revised is said: to the sender, in tcq_queries and in tcq_errors.
CREATE STREAM s (v int, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE STREAM large AS SELECT * FROM s WHERE v > 10;
CREATE ACTIVE TABLE moving APPEND AS SELECT sum(v) AS total FROM s < VISIBLE '1 minute' >;
CREATE ACTIVE TABLE further APPEND AS SELECT sum(v) AS total FROM large < VISIBLE '1 minute' >;
INSERT INTO s VALUES (1, '2024-03-04 10:00:00'), (20, '2024-03-04 10:00:30');
INSERT INTO s VALUES (2, '2024-03-04 10:00:10');
~ 1 row was behind the clock, and missed by "moving"
INSERT INTO s VALUES (40, '2024-03-04 10:00:20');
~ 1 row was behind the clock, and missed by "further", "moving"
SELECT name, missed FROM tcq_queries ORDER BY 1;
> further|1
> large|0
> moving|2
SELECT query, sqlstate, message FROM tcq_errors;
> moving|01000|it has missed 1 row from behind the clock...
> further|01000|it has missed 1 row from behind the clock...

-- REFRESH mends it.
REFRESH ACTIVE TABLE moving;
SELECT * FROM moving ORDER BY 1;
> 1
> 3
> 43
> 63

-- Only the rows that got as far as a query are missed by it.
DROP ACTIVE TABLE moving;
\send
s
3,2024-03-04 10:00:05
50,2024-03-04 10:00:06
60,2024-03-04 10:00:40
\end
> OK accepted=3 rejected=0 late=0 duplicate=0 shed=0 behind=2 missed=1

-- Retention has taken a part of the window, so its tick stays. A row that retention would not keep is late.
CREATE STREAM short (v int, ts timestamp CQTIME) TYPE ARCHIVED WITH (retention = '8 minutes');
CREATE ACTIVE TABLE tens APPEND AS SELECT sum(v) FROM short < VISIBLE '10 minutes' ADVANCE '10 minutes' > WHERE v > 0;
INSERT INTO short VALUES (1, '2024-03-04 10:00:00'), (2, '2024-03-04 10:09:00'), (4, '2024-03-04 10:12:00');
INSERT INTO short VALUES (0, '2024-03-04 10:08:00');
INSERT INTO short VALUES (8, '2024-03-04 10:08:00');
~ missed by "tens"
INSERT INTO short VALUES (16, '2024-03-04 10:03:00');
~ 1 row was late, and not accepted; retention would not keep it
SELECT * FROM tens;
> 3

-- The ticks of a query that has been replaced are not the new one's to revise.
CREATE STREAM r (v int, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE ACTIVE TABLE sums APPEND AS SELECT sum(v) AS v FROM r < VISIBLE '1 minute' ADVANCE '1 minute' >;
INSERT INTO r VALUES (1, '2024-03-04 10:00:00'), (2, '2024-03-04 10:01:30');
CREATE OR REPLACE ACTIVE TABLE sums APPEND AS SELECT 10 * sum(v) AS v FROM r < VISIBLE '1 minute' ADVANCE '1 minute' >;
INSERT INTO r VALUES (4, '2024-03-04 10:00:10'), (8, '2024-03-04 10:01:10');
~ 1 row was behind the clock, and missed by "sums"
ADVANCE STREAM r TO '2024-03-04 10:02:00';
SELECT * FROM sums ORDER BY 1;
> 1
> 100

-- A crash takes an unarchived stream's windows, and its past ticks stay as they are.
CREATE STREAM u (v int, ts timestamp CQTIME);
CREATE ACTIVE TABLE kept APPEND AS SELECT sum(v) FROM u < VISIBLE '10 s' ADVANCE '10 s' >;
CREATE ACTIVE TABLE visits APPEND AS SELECT sum(v) FROM u < SESSION '5 s' >;
INSERT INTO u VALUES (1, '2024-03-04 10:00:01'), (2, '2024-03-04 10:00:15');
\crash
INSERT INTO u VALUES (4, '2024-03-04 10:00:02');
~ missed by "kept", "visits"
SELECT * FROM kept UNION ALL SELECT * FROM visits;
> 1
> 1
