-- A session that a row from behind makes fail loses its result, as it would have had none in order.
CREATE STREAM s (ts timestamp CQTIME, v int) TYPE ARCHIVED;
CREATE ACTIVE TABLE shares APPEND AS SELECT 100 / (count(*) - 2) AS share, window_end() AS t FROM s < SESSION '6 s' >;
INSERT INTO s VALUES ('2024-01-01 00:00:10', 1), ('2024-01-01 00:01:00', 1);
SELECT * FROM shares;
> -100|2024-01-01 00:00:16
INSERT INTO s VALUES ('2024-01-01 00:00:06', 1);
SELECT * FROM shares;
INSERT INTO s VALUES ('2024-01-01 00:00:02', 1);
SELECT * FROM shares;
> 100|2024-01-01 00:00:16

-- A long session that fails only when its first rows are left out is read back whole.
CREATE STREAM long (ts timestamp CQTIME, v int) TYPE ARCHIVED;
CREATE ACTIVE TABLE totals APPEND AS SELECT 100 / sum(v) AS share, count(*) FROM long < SESSION '6 s' >;
INSERT INTO long SELECT timestamp '2024-01-01' + n * interval '5 s', (n = 0)::int FROM generate_series(0, 19) AS g (n) ORDER BY n;
ADVANCE STREAM long TO '2024-01-01 00:10';
INSERT INTO long VALUES ('2024-01-01 00:01:33', 0);
SELECT * FROM totals;
> 100|21
