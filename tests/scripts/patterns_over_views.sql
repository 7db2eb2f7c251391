CREATE STREAM p (k integer, v text, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE TABLE t (k integer, zone text);
INSERT INTO t VALUES (1, 'north');
CREATE VIEW f AS SELECT * FROM p WHERE k = 1;
CREATE VIEW j AS SELECT * FROM p JOIN t USING (k);
CREATE VIEW shelf AS SELECT * FROM j WHERE v = 'shelf';
CREATE VIEW gone AS SELECT * FROM j WHERE v = 'exit';
CREATE VIEW single AS SELECT * FROM p MATCH_RECOGNIZE (MEASURES a.v AS v PATTERN (a) WITHIN '1 s');
CREATE VIEW calm AS SELECT b.v FROM p a b WHERE a.k IN (SELECT -k FROM t) EVENT NOT PRECEDES(a, b, '1 s');

-- Rows keep their order, and none follows itself, whatever views they come through.
CREATE ACTIVE TABLE t1 APPEND AS SELECT a.v, b.v AS w, b.zone FROM p a, j b PARTITION BY k EVENT FOLLOWS(a, b, '5 s');
CREATE ACTIVE TABLE t2 APPEND AS SELECT a.v, b.v AS w, b.zone FROM j a, public.j b PARTITION BY zone EVENT FOLLOWS(a, b, '5 s');
CREATE ACTIVE TABLE t3 APPEND AS SELECT a.v, b.v AS w, b.zone FROM j < NOW START AT '2026-01-05' > a, j b EVENT FOLLOWS(a, b, '5 s');
CREATE ACTIVE TABLE t4 APPEND AS SELECT a.v, b.v AS w, b.zone FROM gone a, shelf b PARTITION BY zone EVENT FOLLOWS(a, b, '5 s');
CREATE ACTIVE TABLE t5 APPEND AS SELECT a.v, b.v AS w FROM f < NOW START AT '2026-01-05' > a, p b EVENT FOLLOWS(a, b, '5 s');
CREATE ACTIVE TABLE t6 APPEND AS SELECT a.v, b.v AS w FROM single a b EVENT FOLLOWS(a, b, '5 s');
CREATE ACTIVE TABLE t7 APPEND AS SELECT a.v, b.v AS w FROM calm a b EVENT FOLLOWS(a, b, '5 s');
CREATE ACTIVE TABLE none APPEND AS SELECT a.v FROM shelf a, gone b EVENT FOLLOWS(a, b, '5 s');
CREATE ACTIVE TABLE last APPEND AS SELECT a.v FROM j a, p b EVENT NOT FOLLOWS(a, b, '1 s');
SELECT a.v FROM p a, j b EVENT NOT FOLLOWS(a, b, '1 s');
! 0A000 "a" and "b" taking the rows of one stream through different joins
INSERT INTO p VALUES (1, 'exit', '2026-01-05 09:00:01'), (1, 'shelf', '2026-01-05 09:00:01');
ADVANCE STREAM p TO '2026-01-05 09:00:10';
SELECT * FROM t1 UNION ALL SELECT * FROM t2 UNION ALL SELECT * FROM t3 UNION ALL SELECT * FROM t4;
> exit|shelf|north
> exit|shelf|north
> exit|shelf|north
> exit|shelf|north
SELECT * FROM t5 UNION ALL SELECT * FROM t6 UNION ALL SELECT * FROM t7;
> exit|shelf
> exit|shelf
> exit|shelf
SELECT * FROM none;
SELECT * FROM last;
> shelf

-- A new pattern knows the archive through a view too, and reports only what is new.
INSERT INTO p VALUES (1, 'till', '2026-01-05 09:00:20');
CREATE ACTIVE TABLE unpaid APPEND AS
SELECT d.ts FROM j c d WHERE c.v = 'till' AND d.v = 'exit' EVENT NOT PRECEDES(c, d, '15 s');
CREATE ACTIVE TABLE silent APPEND AS SELECT a.v FROM j a b EVENT NOT FOLLOWS(a, b, '5 s');
CREATE ACTIVE TABLE pairs APPEND AS SELECT * FROM f MATCH_RECOGNIZE (
    MEASURES MATCH_NUMBER() AS n, a.v AS v, b.v AS w PATTERN (a b) WITHIN '1 hour');
CREATE STREAM news AS SELECT b.v FROM j a b EVENT FOLLOWS(a, b, '1 s');
CREATE ACTIVE TABLE followers APPEND AS SELECT v FROM news;
\crash
INSERT INTO p VALUES (1, 'exit', '2026-01-05 09:00:20'), (1, 'exit', '2026-01-05 09:00:40');
SELECT * FROM unpaid;
> 2026-01-05 09:00:40
SELECT * FROM silent;
> exit
SELECT * FROM pairs;
> 2|till|exit
SELECT * FROM followers;
> exit

-- Matches are not archived, so what aggregates them starts empty, and says so.
CREATE ACTIVE TABLE counts REPLACE AS SELECT count(*) FROM p a b EVENT FOLLOWS(a, b, '1 minute');
~ has no window here
~ stream "matches" keeps no earlier rows

-- A row that one variable's condition fails on is still good for another.
CREATE STREAM orders (v text, ts timestamp CQTIME);
DECLARE open CURSOR FOR SELECT a.v FROM orders a b WHERE a.v::integer > 5 AND b.v = 'cancel' EVENT NOT FOLLOWS(a, b, '5 s');
DECLARE equal CURSOR FOR WITH numbers AS (SELECT v::integer AS n FROM orders WHERE v <> 'cancel')
SELECT a.n FROM numbers a b PARTITION BY n EVENT FOLLOWS(a, b, '5 s');
INSERT INTO orders VALUES ('10', '2026-01-05 09:00:01'), ('cancel', '2026-01-05 09:00:02'), ('010', '2026-01-05 09:00:03');
ADVANCE STREAM orders BY '1 minute';
FETCH ALL FROM open WITH (TIMEOUT 0);
~ cancel
> 010
FETCH ALL FROM equal WITH (TIMEOUT 0);
> 10

DECLARE listed CURSOR FOR SELECT * FROM orders MATCH_RECOGNIZE (
    MEASURES json_agg(v), json_object_agg(b.v, 1), sum(MATCH_NUMBER()) PATTERN (a b) WITHIN '1 s');
~ only rows from now on
INSERT INTO orders VALUES ('7', '2026-01-05 10:00'), ('8', '2026-01-05 10:00');
FETCH ALL FROM listed WITH (TIMEOUT 0);
> ["7", "8"]|{ "8" : 1 }|2

SELECT * FROM p WHERE v = 'exit' MATCH_RECOGNIZE (MEASURES count(*) PATTERN (a b));
! 42601 To filter or join its rows first
SELECT * FROM p JOIN t USING (k) MATCH_RECOGNIZE (MEASURES count(*) PATTERN (a b));
! 42601 To filter or join its rows first
SELECT * FROM p MATCH_RECOGNIZE (MEASURES count(*) PATTERN (a b) DEFINE a AS k > 1 SUBSET u = (a, b));
! 42601 The parts go in this order
SELECT * FROM p MATCH_RECOGNIZE (MEASURES first(v ORDER BY k) PATTERN (a b));
! 0A000 FIRST with more than a value and an offset
SELECT * FROM p MATCH_RECOGNIZE (MEASURES LAST(v) IGNORE NULLS PATTERN (a b));
! 0A000 LAST with more than a value and an offset
SELECT * FROM p MATCH_RECOGNIZE (MEASURES last_value(v) PATTERN (a b));
! 0A000 FIRST and LAST name a row
SELECT * FROM p MATCH_RECOGNIZE (MEASURES mode() WITHIN GROUP (ORDER BY v) PATTERN (a b));
! 0A000 in MEASURES, mode
SELECT * FROM p MATCH_RECOGNIZE (MEASURES a.* PATTERN (a b));
! 0A000 all columns of a variable
SELECT a.v FROM p a b WHERE FOLLOWS(a, b, '1 s');
! 42601 An event is written like
SELECT a.v FROM p a b EVENT FOLLOWS(a, b, '1 s') PARTITION BY k;
! 42601 PARTITION BY goes in FROM
