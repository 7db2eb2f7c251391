-- A row from before a stream's first gives a query earlier ticks, also after an earlier row was behind.
CREATE STREAM s (ts timestamp CQTIME, v int) TYPE ARCHIVED;
CREATE STREAM u (ts timestamp CQTIME, v int);
CREATE ACTIVE TABLE of_s APPEND AS SELECT sum(v), window_end() FROM s < VISIBLE 5 ROWS ADVANCE '10 s' >;
CREATE ACTIVE TABLE of_u APPEND AS SELECT sum(v), window_end() FROM u < VISIBLE 5 ROWS ADVANCE '10 s' >;
CREATE VIEW feed AS SELECT timestamp '2024-01-01' + n * interval '1 s' AS ts, n FROM (VALUES (14), (28), (25), (45), (1)) AS v (n);
INSERT INTO s SELECT * FROM feed WHERE n IN (14, 28);
INSERT INTO u SELECT * FROM feed WHERE n IN (14, 28);
INSERT INTO s SELECT * FROM feed WHERE n = 25;
INSERT INTO u SELECT * FROM feed WHERE n = 25;
INSERT INTO s SELECT * FROM feed WHERE n IN (45, 1);
INSERT INTO u SELECT * FROM feed WHERE n IN (45, 1);
SELECT (SELECT array_agg(sum ORDER BY window_end) FROM of_s), (SELECT array_agg(sum ORDER BY window_end) FROM of_u);
> {1,15,68,68}|{1,15,68,68}

-- A REPLACE table starts out with a tick from before its starting point, and that one is revised too.
CREATE STREAM quiet (ts timestamp CQTIME, v int) TYPE ARCHIVED;
INSERT INTO quiet VALUES ('2024-01-01 00:00:01', 1), ('2024-01-01 00:05:45', 2);
CREATE ACTIVE TABLE latest REPLACE AS SELECT sum(v), window_end() FROM quiet < LANDMARK RESET '1 minute' ADVANCE '30 s' >;
INSERT INTO quiet VALUES ('2024-01-01 00:05:10', 8);
SELECT * FROM latest;
> 8|2024-01-01 00:05:30

-- A REPLACE table starts out with the latest tick, though its window is empty, and that tick is revised.
CREATE STREAM sparse (v int, ts timestamptz CQTIME) TYPE ARCHIVED;
INSERT INTO sparse VALUES (1, '2024-01-01 00:00:01'), (3, '2024-03-01 00:00:25');
CREATE ACTIVE TABLE zoned REPLACE AS
SELECT count(*), window_end() AS t FROM sparse < VISIBLE '1 day' ADVANCE '1 day' TIME ZONE 'Europe/Paris' >;
SELECT * FROM zoned;
> 0|2024-02-29 23:00:00+00
INSERT INTO sparse VALUES (2, '2024-02-29 12:00');
SELECT * FROM zoned;
> 1|2024-02-29 23:00:00+00

-- It has no tick from before its stream's first row.
CREATE STREAM young (v int, ts timestamptz CQTIME) TYPE ARCHIVED;
INSERT INTO young VALUES (3, '2024-03-01 00:00:25');
CREATE ACTIVE TABLE unticked REPLACE AS
SELECT count(*) FROM young < VISIBLE '1 day' ADVANCE '1 day' TIME ZONE 'Europe/Paris' >;
SELECT count(*) FROM unticked;
> 0
