-- What is not built says so. It never guesses.
CREATE STREAM s (k text, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE STREAM u (k text, ts timestamp CQTIME);
ALTER TABLE t ADD COLUMN c text;
! 0A000
ALTER STREAM s DROP COLUMN v;
! 0A000
SET search_path = other;
! 0A000
SELECT approx_count_distinct(DISTINCT k) FROM s;
! 0A000
SELECT * FROM s TABLESAMPLE SYSTEM (10);
! 0A000
ALTER STREAM u ON OVERLOAD DROP;
! 0A000
NOTIFY s, 'text';
! 0A000
