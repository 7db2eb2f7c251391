CREATE STREAM s (v int, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE VIEW positive AS SELECT * FROM s WHERE v > 0;
INSERT INTO s VALUES (1, '2024-01-01 00:00:01'), (2, '2024-01-01 00:00:25'), (4, '2024-01-01 00:00:45');

-- A window over a view starts at the clock of the view's stream, and gains no earlier ticks.
CREATE ACTIVE TABLE later APPEND AS SELECT sum(v), window_end() AS t FROM positive < VISIBLE '30 s' ADVANCE '10 s' >;
~ are partial
CREATE ACTIVE TABLE whole APPEND AS
SELECT sum(v), window_end() AS t FROM positive < VISIBLE '30 s' ADVANCE '10 s' START AT '2024-01-01 00:00:10' >;
INSERT INTO s VALUES (8, '2024-01-01 00:00:55');
INSERT INTO s VALUES (16, '2024-01-01 00:00:28');
SELECT * FROM later;
> 16|2024-01-01 00:00:50

-- REFRESH goes as far back in the view's stream as START AT did.
SELECT array_agg(sum ORDER BY t) FROM whole;
> {1,1,19,18,22}
REFRESH ACTIVE TABLE whole;
SELECT array_agg(sum ORDER BY t) FROM whole;
> {1,1,19,18,22}
DROP ACTIVE TABLE later, whole;

-- The ticks of a query that has been replaced stay, and the writer is told.
CREATE ACTIVE TABLE filtered APPEND AS SELECT sum(v) FROM positive < VISIBLE '10 s' ADVANCE '10 s' >;
~ are partial
CREATE ACTIVE TABLE nested APPEND AS
SELECT max(n) AS n FROM (SELECT count(*) AS n FROM s < VISIBLE '10 s' ADVANCE '10 s' >) AS tens < VISIBLE '20 s' ADVANCE '20 s' >;
~ are partial
INSERT INTO s VALUES (1, '2024-01-01 00:01:45');
CREATE OR REPLACE ACTIVE TABLE filtered APPEND AS SELECT sum(2 * v) FROM positive < VISIBLE '10 s' ADVANCE '10 s' >;
~ are partial
CREATE OR REPLACE ACTIVE TABLE nested APPEND AS
SELECT min(n) AS n FROM (SELECT count(*) AS n FROM s < VISIBLE '10 s' ADVANCE '10 s' >) AS tens < VISIBLE '20 s' ADVANCE '20 s' >;
~ are partial
INSERT INTO s VALUES (1, '2024-01-01 00:01:15');
~ missed by "filtered", "nested"

-- REFRESH fills the windows of a REPLACE table over a view again.
CREATE STREAM r (v int, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE VIEW odd AS SELECT * FROM r WHERE v % 2 = 1;
CREATE ACTIVE TABLE latest REPLACE AS SELECT sum(v), window_end() AS t FROM odd < VISIBLE '30 s' ADVANCE '10 s' >;
INSERT INTO r VALUES (1, '2024-01-01 00:00:01'), (3, '2024-01-01 00:00:25'), (4, '2024-01-01 00:00:26'), (5, '2024-01-01 00:00:35');
REFRESH ACTIVE TABLE latest;
SELECT * FROM latest;
> 4|2024-01-01 00:00:30
INSERT INTO r VALUES (7, '2024-01-01 00:00:41');
SELECT * FROM latest;
> 8|2024-01-01 00:00:40
