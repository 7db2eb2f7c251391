CREATE STREAM s (k text, v numeric(6, 2), ts timestamp CQTIME);
CREATE TABLE names (k text, name text);
INSERT INTO names VALUES ('a', 'first');

-- Mistakes.
SELECT * FROM names MATCH_RECOGNIZE (MEASURES 1 AS x PATTERN (a));
! 42809 not a stream
SELECT * FROM s MATCH_RECOGNIZE (MEASURES q.v AS x PATTERN (a));
! 42P01 no variable "q"
SELECT * FROM s MATCH_RECOGNIZE (MEASURES a.v AS x PATTERN (a) DEFINE a AS v);
! 42804 boolean
SELECT * FROM s MATCH_RECOGNIZE (MEASURES a.v AS x DEFINE a AS true);
! 42601 The parts go in this order
SELECT * FROM s MATCH_RECOGNIZE (MEASURES a.v AS x PATTERN (a{3,2}));
! 22023 upper bound
SELECT * FROM s MATCH_RECOGNIZE (MEASURES a.v AS x PATTERN ((a{100}){100}));
! 54001 over 1000
SELECT * FROM s MATCH_RECOGNIZE (MEASURES sum(a.v + b.v) AS x PATTERN (a b));
! 42803 of one pattern variable
SELECT * FROM s MATCH_RECOGNIZE (MEASURES a.v AS x PATTERN (a) DEFINE a AS FINAL count(*) > 1);
! 42601 FINAL
SELECT * FROM s MATCH_RECOGNIZE (ORDER BY v MEASURES a.v AS x PATTERN (a));
! 0A000 Write ORDER BY ts
SELECT * FROM s MATCH_RECOGNIZE (MEASURES a.v AS x PATTERN (a) DEFINE a AS NEXT(PREV(v)) > 1);
! 42803 cannot be nested
SELECT * FROM s MATCH_RECOGNIZE (MEASURES a.v AS x PATTERN (a$));
! 42P20 no last row
SELECT * FROM s MATCH_RECOGNIZE (MEASURES a.v AS x PATTERN (a b) DEFINE b AS count(*) FILTER (WHERE CLASSIFIER() = 'A') = 1);
! 0A000 inside an aggregate
SELECT * FROM s MATCH_RECOGNIZE (MEASURES sum(sum(v)) AS x PATTERN (a));
! 42803 cannot be nested
SELECT * FROM s MATCH_RECOGNIZE (MEASURES FINAL PREV(v) AS x PATTERN (a));
! 42601 FINAL goes only

-- NEXT waits for the key's next row, but sees none beyond WITHIN, which is elapsed time in any zone.
SET TimeZone = 'Europe/Berlin';
CREATE STREAM zoned (k text, v integer, ts timestamptz CQTIME);
DECLARE peaks CURSOR FOR SELECT * FROM zoned MATCH_RECOGNIZE (
    PARTITION BY k MEASURES v AS peak PATTERN (top) DEFINE top AS v > PREV(v) AND v > NEXT(v));
~ no WITHIN
DECLARE following CURSOR FOR SELECT * FROM (SELECT k, v FROM zoned WHERE k = 'a') a MATCH_RECOGNIZE (
    MEASURES NEXT(v) AS later PATTERN (each) WITHIN '30 days');
INSERT INTO zoned VALUES ('a', 1, '2026-03-01 00:00Z'), ('b', 1, '2026-03-01 00:00Z'), ('a', 5, '2026-03-31 00:00Z');
INSERT INTO zoned VALUES ('b', 7, '2026-04-01 00:00Z');
FETCH ALL FROM peaks WITH (TIMEOUT 0);
INSERT INTO zoned VALUES ('a', 2, '2026-04-30 00:00:00.000001Z'), ('b', 8, '2026-05-01 00:00Z');
FETCH ALL FROM peaks;
> a|5
FETCH ALL FROM following;
> 5
> NULL
RESET TimeZone;

-- FINAL holds for calls that have a syntax of their own.
CREATE STREAM words (word text, gap text, ts timestamp CQTIME);
DECLARE phrases CURSOR FOR SELECT so_far, whole, listed FROM words MATCH_RECOGNIZE (
    MEASURES string_agg(word, gap) AS so_far, FINAL string_agg(word, gap) AS whole,
             FINAL string_agg(word, ',') FILTER (WHERE word < 'c') AS listed
    ALL ROWS PER MATCH PATTERN (w{3}) WITHIN '1 s');
DECLARE along CURSOR FOR SELECT string_agg(word, gap) OVER (ROWS 1 PRECEDING) FROM words;
DECLARE named CURSOR FOR SELECT * FROM (SELECT word AS final FROM words) w MATCH_RECOGNIZE (
    MEASURES CASE final WHEN ('c') THEN final ELSE ('?') END AS x PATTERN (a) WITHIN '1 s' DEFINE a AS a.final LIKE ('c'));
INSERT INTO words VALUES ('a', '?', '2026-01-05'), ('b', '-', '2026-01-05'), ('c', '+', '2026-01-05');
FETCH ALL FROM phrases;
> a|a-b+c|a,b
> a-b|a-b+c|a,b
> a-b+c|a-b+c|a,b
FETCH ALL FROM named;
> c
FETCH ALL FROM along;
> a
> a-b
> b+c

-- ^ holds before each key's first row, and never again.
CREATE STREAM keyed (k text, v integer, ts timestamp CQTIME);
DECLARE anchored CURSOR FOR SELECT * FROM keyed MATCH_RECOGNIZE (
    PARTITION BY k MEASURES array_agg(v) AS vs PATTERN ((^ | low) high | ^ low low) WITHIN '1 s'
    DEFINE low AS v < 5, high AS v >= 5);
INSERT INTO keyed VALUES ('a', 5, '2026-01-05'), ('a', 6, '2026-01-05'), ('b', 1, '2026-01-05');
INSERT INTO keyed VALUES ('a', 7, '2026-01-05'), ('b', 2, '2026-01-05'), ('b', 3, '2026-01-05'), ('b', 4, '2026-01-05');
INSERT INTO keyed VALUES ('b', 8, '2026-01-05'), ('a', 9, '2026-01-06'), ('c', 9, '2026-01-06');
FETCH ALL FROM anchored;
> a|{5}
> b|{1,2}
> b|{4,8}
> c|{9}
CLOSE anchored;

DECLARE all_rows CURSOR FOR SELECT * FROM s MATCH_RECOGNIZE (
    PARTITION BY k ORDER BY ts MEASURES CLASSIFIER() AS c, RUNNING sum(v) AS total, FINAL array_agg(v) AS all_v
    ALL ROWS PER MATCH PATTERN (Low {- Mid -} High) WITHIN INTERVAL '1' MINUTE DEFINE High AS v > avg(Low.v) + 1);
DECLARE joined CURSOR FOR SELECT name, n FROM (SELECT * FROM s WHERE v <> 2) AS t MATCH_RECOGNIZE (
    PARTITION BY k MEASURES count(DISTINCT v) AS n PATTERN (PERMUTE (a, b)) DEFINE a AS v = 3) AS m JOIN names USING (k);
~ no WITHIN
DECLARE windowed CURSOR FOR SELECT count(*) FROM s MATCH_RECOGNIZE (
    MEASURES 1 AS one PATTERN (a b) WITHIN '5 s') AS m < VISIBLE '1 minute' ADVANCE '1 minute' >;
DECLARE no_empty CURSOR FOR SELECT v, n FROM s MATCH_RECOGNIZE (
    MEASURES MATCH_NUMBER() AS n ALL ROWS PER MATCH OMIT EMPTY MATCHES PATTERN (a*) WITHIN '5 s' DEFINE a AS v >= 3);
DECLARE spread CURSOR FOR SELECT * FROM s MATCH_RECOGNIZE (
    MEASURES count(*) AS n PATTERN (a b+) WITHIN '5 s' DEFINE b AS stddev(v) <= 1);
-- A definition that fails counts only where an attempt asks for it.
DECLARE unasked CURSOR FOR SELECT * FROM s MATCH_RECOGNIZE (
    MEASURES b.v AS v PATTERN (a b) WITHIN '5 s' DEFINE a AS v = 2, b AS 1 / (v - 1) > 0);
DECLARE asked CURSOR FOR SELECT * FROM s MATCH_RECOGNIZE (
    MEASURES b.v AS v PATTERN (a b) WITHIN '5 s' DEFINE b AS 1 / (v - 2) > 0);
DECLARE stuck CURSOR FOR SELECT * FROM s MATCH_RECOGNIZE (
    MEASURES a.v AS v AFTER MATCH SKIP TO FIRST a PATTERN (a) WITHIN '5 s' DEFINE a AS v = 1);

INSERT INTO s VALUES ('a', 1, '2026-01-05 09:00:01'), ('a', 2, '2026-01-05 09:00:02'), ('a', 3, '2026-01-05 09:00:03'), ('b', 9, '2026-01-05 09:00:04');

FETCH ALL FROM all_rows WITH (TIMEOUT 0);
> a|2026-01-05 09:00:01|Low|1.00|{1.00,2.00,3.00}|1.00
> a|2026-01-05 09:00:03|High|6.00|{1.00,2.00,3.00}|3.00
FETCH ALL FROM joined WITH (TIMEOUT 0);
> first|2
FETCH ALL FROM spread WITH (TIMEOUT 0);
> 3
FETCH ALL FROM unasked WITH (TIMEOUT 0);
> 3.00
FETCH ALL FROM asked WITH (TIMEOUT 0);
~ division by zero
> 3.00
FETCH ALL FROM stuck WITH (TIMEOUT 0);
~ first row of a match

-- A greedy match is certain only when it can grow no more.
FETCH ALL FROM no_empty WITH (TIMEOUT 0);
ADVANCE STREAM s TO '2026-01-05 09:01:00';
FETCH ALL FROM no_empty WITH (TIMEOUT 0);
> 3.00|3
> 9.00|3
FETCH ALL FROM windowed WITH (TIMEOUT 0);
> 2

-- Long matches, and a long run that comes to nothing.
CREATE STREAM many (n integer, ts timestamp CQTIME);
DECLARE fixed CURSOR FOR SELECT * FROM many MATCH_RECOGNIZE (
    MEASURES count(*) AS n PATTERN (a+ b) WITHIN '1 s' DEFINE a AS n % 50000 <> 0, b AS n = 100000);
DECLARE varying CURSOR FOR SELECT * FROM many MATCH_RECOGNIZE (
    MEASURES count(*) AS n PATTERN (a b+) WITHIN '1 s' DEFINE b AS n < a.n + 40000);
-- Partial matches that each remember something else explode, and that query stops alone.
SET max_state = '64MB';
DECLARE wild CURSOR FOR SELECT * FROM many MATCH_RECOGNIZE (
    MEASURES count(*) AS n PATTERN ((a | b)+ c) WITHIN '1 s' DEFINE c AS sum(sqrt(a.n)) < 0);
INSERT INTO many SELECT n, '2026-01-05' FROM generate_series(1, 100000) AS n;
FETCH ALL FROM wild WITH (TIMEOUT 0);
! 53400 max_state
ADVANCE STREAM many BY '2 s';
FETCH ALL FROM fixed WITH (TIMEOUT 0);
> 50000
FETCH ALL FROM varying WITH (TIMEOUT 0);
> 40000
> 40000
> 20000
SELECT max(state_bytes) < 100000 FROM tcq_operators WHERE description IN ('MATCH_RECOGNIZE (a+ b)', 'MATCH_RECOGNIZE (a b+)') AND rows_in > 9;
> t

-- The row that SKIP TO goes to is found also at the end of a run that was taken at once.
CREATE STREAM runs (i integer, v integer, ts timestamp CQTIME);
DECLARE skipping CURSOR FOR SELECT * FROM runs MATCH_RECOGNIZE (
    MEASURES first(i) AS f, last(c.i) AS c, last(i) AS l AFTER MATCH SKIP TO LAST c PATTERN (a c+ b) WITHIN '1 hour'
    DEFINE a AS v > 0, c AS v > 0, b AS v > 0);
INSERT INTO runs SELECT g, (g <= 12)::int, timestamp '2026-01-05' + g * interval '1 s' FROM generate_series(1, 13) AS g;
FETCH ALL FROM skipping WITH (TIMEOUT 0);
> 1|11|12
