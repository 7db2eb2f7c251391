-- An eager query on a circuit sees its tables as they are at each tick: small or large, and through a crash.
CREATE STREAM sales (item text, n integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE TABLE items (item text, kind text);
INSERT INTO items VALUES ('a', 'tool'), ('b', 'tool');
CREATE ACTIVE TABLE rises APPEND AS SELECT kind, sum(n) FROM sales [ROWS 3] JOIN items USING (item) GROUP BY kind;
CREATE ACTIVE TABLE spread APPEND AS
SELECT DSTREAM kind, count(DISTINCT n) FROM sales [ROWS 3] JOIN items USING (item) GROUP BY kind;
CREATE ACTIVE TABLE large REPLACE AS SELECT item, n FROM sales [ROWS 3] WHERE n > 1;
INSERT INTO sales VALUES ('a', 1, '2026-01-05 09:00:01'), ('b', 2, '2026-01-05 09:00:02');
UPDATE items SET kind = 'toy' WHERE item = 'b';
INSERT INTO sales VALUES ('c', 4, '2026-01-05 09:00:03');
INSERT INTO items VALUES ('c', 'toy');
\crash
INSERT INTO sales VALUES ('a', 8, '2026-01-05 09:00:04');
INSERT INTO items SELECT 'other ' || i, 'other' FROM generate_series(1, 100000) AS i;
INSERT INTO sales VALUES ('other 7', 16, '2026-01-05 09:00:05');
SELECT * FROM rises;
> tool|1
> tool|3
> tool|1
> toy|2
> tool|8
> toy|6
> other|16
> toy|4
SELECT * FROM spread;
> tool|1
> tool|2
> toy|1
> toy|2
SELECT * FROM large ORDER BY n;
> c|4
> a|8
> other 7|16

-- A row that the join discards cannot fail, and a sum that overflows is an error wherever it sorts.
CREATE STREAM s (k integer, v float8, ts timestamp CQTIME);
DECLARE joined CURSOR FOR
SELECT sum(1 / a.v) FROM s AS a < VISIBLE UNBOUNDED > JOIN s AS b [ROWS 1] ON a.k = b.k - 1;
DECLARE top CURSOR FOR SELECT k, sum(v * 1e154) FROM s [ROWS 2] WHERE k = 9 GROUP BY k ORDER BY k LIMIT 1;
INSERT INTO s VALUES (5, 0, '2026-01-05 09:00:01'), (1, 2, '2026-01-05 09:00:02'), (2, 4, '2026-01-05 09:00:03');
FETCH ALL FROM joined;
> NULL
> 0.5
INSERT INTO s VALUES (9, 1e154, '2026-01-05 09:00:04'), (9, 1e154, '2026-01-05 09:00:05');
FETCH ALL FROM top;
~ overflow
> 9|1e+308
