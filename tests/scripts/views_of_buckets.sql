-- Views that group a stream by time, drop their old rows, or aggregate it before a join.
CREATE STREAM s (k text, v integer, ts timestamp CQTIME);
CREATE TABLE sites (k text PRIMARY KEY, site text);
INSERT INTO sites VALUES ('a', 'roof'), ('b', 'roof');
CREATE MATERIALIZED VIEW minutes WITH (retention = '8 minutes') AS
SELECT count(*) AS n, date_trunc('minute', ts) AS minute, max(v) AS most, count(DISTINCT k) AS keys FROM s GROUP BY 2;
CREATE MATERIALIZED VIEW days WITH (retention = '8 minutes') AS SELECT ts::date AS day, sum(v) FROM s GROUP BY 1;
CREATE MATERIALIZED VIEW high WITH (retention = '8 minutes') AS SELECT v, ts FROM s WHERE v > 1;
CREATE MATERIALIZED VIEW kept AS SELECT sum(n) AS n FROM minutes;
CREATE MATERIALIZED VIEW by_site AS
SELECT site, v % 2 AS odd, count(*), avg(v), min(s.k), last(v), count(DISTINCT v) AS kinds
FROM s LEFT JOIN sites USING (k) WHERE v > 0 GROUP BY site, v % 2;
INSERT INTO s VALUES ('a', 1, '2024-03-04 09:00:00'), ('b', 3, '2024-03-04 09:00:30'), ('c', 2, '2024-03-04 09:02:00');
SELECT * FROM minutes ORDER BY minute;
> 2|2024-03-04 09:00:00|3|2
> 1|2024-03-04 09:02:00|2|1
INSERT INTO s VALUES ('a', 1, '2024-03-04 09:09:10');
-- Retention follows the write, and the engine answers this only after that.
SELECT count(*) FROM tcq_streams;
> 1
\restart
SELECT * FROM minutes ORDER BY minute;
> 1|2024-03-04 09:02:00|2|1
> 1|2024-03-04 09:09:00|1|1
SELECT * FROM high;
> 2|2024-03-04 09:02:00
SELECT * FROM kept;
> 2
-- The day began long before the cutoff, but is not over.
INSERT INTO s VALUES ('a', 4, '2024-03-04 09:09:20');
SELECT * FROM days;
> 2024-03-04|11
SELECT * FROM by_site ORDER BY 1, 2;
> roof|0|1|4.0000000000000000|a|4|1
> roof|1|3|1.6666666666666667|a|1|2
> NULL|0|1|2.0000000000000000|c|2|1
UPDATE sites SET k = 'c' WHERE k = 'b';
SELECT * FROM by_site ORDER BY 1, 2;
> roof|0|2|3.0000000000000000|a|4|2
> roof|1|2|1.00000000000000000000|a|1|1
> NULL|1|1|3.0000000000000000|b|3|1

CREATE MATERIALIZED VIEW wrong WITH (retention = '1 day') AS SELECT k, max(ts) FROM s GROUP BY k;
! 22023 retention needs a column of times
