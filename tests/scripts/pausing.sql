-- A paused query keeps its input, and loses no tick. Its readers are warned, and do not wait.
CREATE STREAM s (k text, v integer, ts timestamp CQTIME);
CREATE ACTIVE TABLE sums APPEND AS SELECT sum(v), window_end() FROM s < VISIBLE '2 s' ADVANCE '1 s' >;
CREATE STREAM doubled AS SELECT 2 * v AS v, ts FROM s;
CREATE ACTIVE TABLE last_two REPLACE AS SELECT sum(v) FROM doubled < VISIBLE 2 ROWS >;
CREATE MATERIALIZED VIEW totals AS SELECT k, sum(v) FROM s GROUP BY k;
INSERT INTO s VALUES ('a', 1, '2024-03-04 09:30:00');
ALTER ACTIVE TABLE sums PAUSE;
ALTER STREAM doubled PAUSE;
ALTER MATERIALIZED VIEW totals PAUSE;
INSERT INTO s VALUES ('a', 10, '2024-03-04 09:30:01');
SELECT name, state, waiting_for = 'RESUME' FROM tcq_queries WHERE name <> 'totals' ORDER BY name;
> doubled|paused|t
> last_two|live|f
> sums|paused|t
TABLE last_two;
~ "doubled" is paused
> 2
CREATE OR REPLACE ACTIVE TABLE sums APPEND AS SELECT sum(v), window_end() FROM s < VISIBLE '3 s' ADVANCE '1 s' >;
~ "sums" is paused
! 55000 while its query is behind or paused

-- A query that is made meanwhile has only its own rows, also once the two share their panes.
CREATE ACTIVE TABLE later APPEND AS SELECT sum(v), window_end() FROM s < VISIBLE '2 s' ADVANCE '1 s' >;
~ ...
INSERT INTO s VALUES ('b', 100, '2024-03-04 09:30:01.5'), ('b', 1000, '2024-03-04 09:30:02');
INSERT INTO s VALUES ('a', 10000, '2024-03-04 09:30:00.5');
\restart
SELECT count(*) FROM tcq_queries WHERE state = 'paused';
> 3
TABLE totals;
~ "totals" is paused
> a|1
ALTER ACTIVE TABLE sums RESUME;
ALTER STREAM doubled RESUME;
ALTER MATERIALIZED VIEW totals RESUME;
SELECT * FROM totals ORDER BY k;
> a|10011
> b|1100
TABLE last_two;
> 2200
ADVANCE STREAM s TO '2024-03-04 09:30:04';
SELECT * FROM sums ORDER BY 2;
> 10001|2024-03-04 09:30:01
> 10111|2024-03-04 09:30:02
> 1110|2024-03-04 09:30:03
> 1000|2024-03-04 09:30:04
SELECT * FROM later ORDER BY 2;
> 10100|2024-03-04 09:30:02
> 1100|2024-03-04 09:30:03
> 1000|2024-03-04 09:30:04

-- With no archive, a crash takes the rows that wait, and that is said.
ALTER STREAM doubled PAUSE;
INSERT INTO s VALUES ('a', 1, '2024-03-04 09:30:05');
\crash
SELECT message FROM tcq_errors WHERE query = 'doubled';
> the server stopped without saving, and lost the rows that waited for this query (1)

-- What is paused is not idle, whatever its input is, so a join waits for it.
CREATE STREAM quiet (v integer, ts timestamp CQTIME) WITH (idle = '1 ms');
CREATE STREAM busy (v integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (retention = '8 s');
CREATE STREAM passed_on AS SELECT * FROM quiet;
CREATE ACTIVE TABLE pairs APPEND AS SELECT busy.v, p.v AS w FROM busy < NOW >, passed_on < VISIBLE 1 ROWS > p;
ALTER STREAM passed_on PAUSE;
INSERT INTO quiet VALUES (1, '2024-03-04 09:30:00');
INSERT INTO busy VALUES (10, '2024-03-04 09:30:01');
ALTER STREAM passed_on RESUME;
ADVANCE STREAM quiet TO '2024-03-04 09:30:02';
ADVANCE STREAM busy TO '2024-03-04 09:30:02';
TABLE pairs;
> 10|1
DROP ACTIVE TABLE pairs;

-- Retention keeps what its late rows will need, and TRUNCATE does not take its rows from it.
CREATE ACTIVE TABLE seconds APPEND AS SELECT sum(v), window_end() FROM busy < VISIBLE '1 s' ADVANCE '1 s' >;
INSERT INTO busy VALUES (1, '2024-03-04 09:30:02'), (2, '2024-03-04 09:30:06');
ALTER ACTIVE TABLE seconds PAUSE;
INSERT INTO busy VALUES (100, '2024-03-04 09:30:02.5');
INSERT INTO busy VALUES (3, '2024-03-04 09:30:40');
TRUNCATE busy;
~ "seconds" is paused
! 55000 has yet to get some of its rows
ALTER ACTIVE TABLE seconds RESUME;
CREATE TABLE copied AS SELECT sum FROM seconds WHERE sum > 0;
SELECT * FROM copied ORDER BY 1;
> 2
> 101

-- A view that comes to share all of its state, in a round that it has no part in, stores that.
CREATE MATERIALIZED VIEW twin AS SELECT v % 2 AS k, max(v) FROM busy GROUP BY 1;
CREATE MATERIALIZED VIEW other_twin AS SELECT v % 2 AS k, max(v) FROM busy GROUP BY 1;
CREATE ACTIVE TABLE follower APPEND AS SELECT max FROM busy < NOW > JOIN other_twin ON k = v;
INSERT INTO busy VALUES (7, '2024-03-04 09:30:41');
DROP ACTIVE TABLE follower;
\crash
SELECT max FROM other_twin WHERE k = 1;
> 7
