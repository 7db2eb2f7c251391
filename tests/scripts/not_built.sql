-- What is not built says so. It never guesses.
CREATE STREAM s (k text, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE STREAM u (k text, ts timestamp CQTIME);
SELECT count(*) FROM s < VISIBLE 10 ROWS >;
! 0A000
SELECT count(*) FROM s < VISIBLE '1 s' >;
! 0A000
SELECT count(*) FROM s < PARTITION BY k VISIBLE '1 s' ADVANCE '1 s' >;
! 0A000
SELECT count(*) FROM s < SESSION '1 s' >;
! 0A000
SELECT count(*) FROM s < LANDMARK ADVANCE '1 s' >;
! 0A000
SELECT count(*) FROM s < VISIBLE '1 day' ADVANCE '1 day' TIME ZONE 'Asia/Tokyo' >;
! 0A000
SELECT count(*) FROM s [RANGE 10 MIN];
! 0A000
SELECT count(*) FROM u;
! 0A000
SELECT lag(k) OVER () FROM u;
! 0A000
SELECT * FROM u AS a JOIN u AS b USING (k);
! 0A000
SELECT * FROM s < NOW > JOIN u < NOW > USING (k);
! 0A000
SELECT * FROM s < NOW > AS live JOIN s AS history USING (k);
! 0A000
SELECT * FROM (SELECT * FROM u) AS x < NOW >;
! 0A000
CREATE VIEW w AS SELECT 1;
! 0A000
ALTER STREAM s ADD COLUMN c text;
! 0A000
TRUNCATE s;
! 0A000
SET TIME ZONE 'Asia/Tokyo';
! 0A000
SELECT * FROM s < NOW START AFTER 5 >;
! 0A000
SELECT a.k FROM u a b PARTITION BY k EVENT FOLLOWS(a, b, '1 s');
! 0A000
SELECT * FROM u MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES a.k AS m PATTERN (a) DEFINE a AS true);
! 0A000
SELECT approx_count_distinct(k) FROM s;
! 0A000
SELECT * FROM s TABLESAMPLE BERNOULLI (10);
! 0A000
CREATE STREAM r (ts timestamp CQTIME) ON OVERLOAD DROP;
! 0A000
CREATE STREAM r (ts timestamp CQTIME) WITH (retention = '1 day');
! 0A000
CREATE STREAM r (address inet, ts timestamp CQTIME);
! 0A000
CREATE SOURCE f FROM 'file:trades.csv' INTO s;
! 0A000
SELECT * FROM tcq_queries;
! 0A000
SELECT * FROM pg_catalog.pg_class;
! 0A000
SAVEPOINT p;
! 0A000
