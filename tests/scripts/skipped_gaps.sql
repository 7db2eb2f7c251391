-- A late row gives the ticks that the limit on empty windows would have allowed after it, in shared and in own windows.
CREATE STREAM s (ts timestamp CQTIME, v int) TYPE ARCHIVED;
CREATE ACTIVE TABLE plain APPEND AS SELECT window_end() AS t, count(*) FROM s < VISIBLE '1 s' ADVANCE '1 s' > WHERE v > 0;
CREATE ACTIVE TABLE own APPEND AS SELECT window_end() AS t, count(*) FROM s < LANDMARK RESET '1 s' ADVANCE '1 s' >;
CREATE VIEW ticks AS
SELECT count(*), count(DISTINCT t) AS once, max(t) FROM plain UNION ALL SELECT count(*), count(DISTINCT t), max(t) FROM own;
INSERT INTO s VALUES ('2024-01-01', 1);
ADVANCE STREAM s TO '2024-01-01 00:00:10';
-- This row puts off the gap, although the query's condition discards it.
INSERT INTO s VALUES ('2024-01-01 00:00:05', 0);
INSERT INTO s VALUES ('2024-01-10', 1);
TABLE ticks;
> 100006|100006|2024-01-02 03:46:46
> 100006|100006|2024-01-02 03:46:46
INSERT INTO s VALUES ('2024-01-01 00:00:25', 1), ('2024-01-09 23:59', 1);
TABLE ticks;
> 100086|100086|2024-01-10 00:00:00
> 100086|100086|2024-01-10 00:00:00
