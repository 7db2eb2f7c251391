CREATE STREAM s (v integer, ts timestamp CQTIME);
DECLARE per_row CURSOR FOR SELECT 12 / v FROM s;
DECLARE paned CURSOR FOR SELECT sum(12 / v), window_end() FROM s < VISIBLE '2 s' ADVANCE '1 s' >;
DECLARE guarded CURSOR FOR SELECT sum(12 / v) FILTER (WHERE v <> 0) FROM s < VISIBLE '5 s' ADVANCE '5 s' >;
DECLARE bystander CURSOR FOR SELECT sum(v) FROM s < VISIBLE '5 s' ADVANCE '5 s' >;
CREATE TABLE wanted (v integer);
INSERT INTO wanted VALUES (3);
DECLARE joined CURSOR FOR SELECT sum(12 / s.v) FROM s < VISIBLE '5 s' ADVANCE '5 s' > JOIN wanted USING (v);

INSERT INTO s VALUES (1, '2026-01-05 09:00:00'), (0, '2026-01-05 09:00:01'), (3, '2026-01-05 09:00:02'), (4, '2026-01-05 09:00:05');

FETCH ALL FROM per_row;
~ the tick at 2026-01-05 09:00:01 was skipped: division by zero
> 12
> 4
> 3

-- The bad row spoils the two windows that hold it, and no other.
FETCH ALL FROM paned;
~ 09:00:02 was skipped
~ 09:00:03 was skipped
> 12|2026-01-05 09:00:01
> 4|2026-01-05 09:00:04
> NULL|2026-01-05 09:00:05

-- A row that a query discards cannot fail it.
FETCH ALL FROM guarded;
> 16
FETCH ALL FROM joined;
> 4
FETCH ALL FROM bystander;
> 4
SELECT query, sqlstate, count(*) FROM tcq_errors GROUP BY 1, 2 ORDER BY 1;
> paned|22012|2
> per_row|22012|1

-- After a failed tick, ISTREAM compares with the last good one.
CREATE STREAM t (v integer, ts timestamp CQTIME);
DECLARE changes CURSOR FOR SELECT ISTREAM 12 / sum(v) FROM t < VISIBLE '1 s' ADVANCE '1 s' >;
INSERT INTO t VALUES (2, '2026-01-05 09:00:00'), (0, '2026-01-05 09:00:01'), (2, '2026-01-05 09:00:02'),
    (3, '2026-01-05 09:00:03'), (1, '2026-01-05 09:00:04');
FETCH ALL FROM changes;
~ division by zero
> 6
> 4

-- A value that does not fit a derived stream's column costs its tick.
CREATE STREAM words (w text, ts timestamp CQTIME);
CREATE STREAM short (w varchar(3), ts timestamp CQTIME) TYPE ARCHIVED AS SELECT * FROM words;
INSERT INTO words VALUES ('one', '2026-01-05'), ('three', '2026-01-05'), ('two', '2026-01-05');
SELECT w FROM short;
> one
> two
SELECT sqlstate FROM tcq_errors WHERE query = 'short';
> 22001

-- A REPLACE table holds its last good tick, also when a later one of the same batch fails.
CREATE STREAM r (k text, v integer, ts timestamp CQTIME);
CREATE ACTIVE TABLE by_key REPLACE AS SELECT k, 12 / (sum(v) - 6) AS x FROM r [ROWS 9] GROUP BY k;
CREATE ACTIVE TABLE whole REPLACE AS SELECT 12 / (3 - v) AS x FROM r [ROWS 1];
DECLARE frames CURSOR FOR SELECT count(12 / (2 - v)) OVER (), count(*) OVER () FROM r;
DECLARE cql CURSOR FOR SELECT Rstream(*) FROM r [NOW] LIMIT 1;
INSERT INTO r VALUES ('a', 1, '2026-01-05'), ('a', 2, '2026-01-05'), ('a', 3, '2026-01-05');
SELECT by_key.x, whole.x FROM by_key, whole;
> -4|12
INSERT INTO r VALUES ('b', 4, '2026-01-05'), ('a', 6, '2026-01-05');
SELECT * FROM by_key ORDER BY k;
> a|2
> b|-6
FETCH 2 FROM frames;
~ division by zero
> 1|1
> 2|3
FETCH ALL FROM cql;
> a|1|2026-01-05 00:00:00

-- ISTREAM compares with the last good tick. Where a failed one lies between, revising says that it is unsure.
CREATE STREAM past (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE ACTIVE TABLE plain APPEND AS SELECT ISTREAM 12 / min(v) FROM past < VISIBLE '10 s' ADVANCE '10 s' >;
CREATE ACTIVE TABLE landmark APPEND AS SELECT ISTREAM 12 / min(v) FROM past < LANDMARK RESET '10 s' ADVANCE '10 s' >;
INSERT INTO past VALUES (1, '2026-01-05 09:00:01'), (0, '2026-01-05 09:00:11'), (1, '2026-01-05 09:00:21'), (1, '2026-01-05 09:00:31');
INSERT INTO past VALUES (5, '2026-01-05 09:00:22');
SELECT name, missed FROM tcq_queries WHERE missed > 0 ORDER BY name;
> landmark|1
> plain|1
