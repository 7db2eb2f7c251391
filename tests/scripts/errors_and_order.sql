-- A row that a query never selects causes no error, a double that overflows does, and sets keep their order.
CREATE TABLE packs (item integer, size integer, label text);
INSERT INTO packs VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5');
CREATE VIEW labels AS SELECT item, label::integer AS number FROM packs;
CREATE STREAM s (item integer, n integer, at timestamp CQTIME);

DECLARE correlated CURSOR FOR SELECT (SELECT 100 / p.size FROM packs p WHERE p.item = s.item) FROM s;
DECLARE untaken CURSOR FOR SELECT CASE WHEN n > 0 THEN (SELECT size / n FROM packs p WHERE p.item = s.item) END FROM s;
DECLARE viewed CURSOR FOR SELECT number FROM s LEFT JOIN labels USING (item);
DECLARE lazy CURSOR FOR SELECT n > 0 AND 4 / n > 1, coalesce(item, 4 / n), coalesce(n, 4 / n) FROM s;
DECLARE beside CURSOR FOR SELECT item, x FROM s, generate_series(item + 1, 3, -1) x;
DECLARE inside CURSOR FOR SELECT (SELECT string_agg(x::text, '') FROM generate_series(item, 1, -1) x) FROM s;
DECLARE tried CURSOR FOR SELECT sum(try_cast(label AS integer)) FROM s < VISIBLE '5 s' ADVANCE '5 s' >, packs;
INSERT INTO s VALUES (1, 2, '2026-01-05 09:00:01'), (3, 0, '2026-01-05 09:00:02'), (4, 4, '2026-01-05 09:00:03');
ADVANCE STREAM s TO '2026-01-05 09:00:05';

FETCH ALL FROM correlated WITH (TIMEOUT 0);
> 25
> 20
> NULL
FETCH ALL FROM untaken WITH (TIMEOUT 0);
> 2
> NULL
> NULL
FETCH ALL FROM viewed WITH (TIMEOUT 0);
> 4
> 5
> NULL
FETCH ALL FROM lazy WITH (TIMEOUT 0);
> t|1|2
> f|3|0
> f|4|4
FETCH ALL FROM beside WITH (TIMEOUT 0);
> 3|4
> 3|3
> 4|5
> 4|4
> 4|3
FETCH ALL FROM inside WITH (TIMEOUT 0);
> 1
> 321
> 4321
FETCH ALL FROM tried WITH (TIMEOUT 0);
> 27
SELECT count(*) FROM tcq_errors;
> 0

-- try_cast gives NULL for what a cast refuses, but hides no error of its argument.
SELECT try_cast(x AS integer), try_cast(x AS real), try_cast(x AS integer[]) FROM unnest(ARRAY['1.5', '1e40', '{1}']) x;
> NULL|1.5|NULL
> NULL|NULL|NULL
> NULL|NULL|{1}
SELECT try_cast(70000 AS smallint), try_cast(1e-300::float8 AS real), try_cast(ARRAY['1', 'x'] AS integer[]);
> NULL|NULL|NULL
SELECT try_cast(1 / size AS smallint) FROM packs;
! 22012 division by zero

-- An overflow costs the windows that hold it, unless a join discards its row. Infinity itself is a value.
CREATE STREAM d (item integer, v double precision, at timestamp CQTIME);
CREATE ACTIVE TABLE squares APPEND AS SELECT sum(v * v) FROM d < VISIBLE '1 s' ADVANCE '1 s' > HAVING count(*) > 0;
CREATE ACTIVE TABLE joined APPEND AS
    SELECT sum(v * v) FROM d < VISIBLE '1 s' ADVANCE '1 s' > JOIN packs USING (item) HAVING count(*) > 0;
CREATE ACTIVE TABLE panes APPEND AS SELECT sum(v) FROM d < VISIBLE '2 s' ADVANCE '1 s' >;
CREATE ACTIVE TABLE counted APPEND AS SELECT sum(v) FROM d < VISIBLE 2 ROWS ADVANCE 1 ROWS >;
CREATE ACTIVE TABLE along APPEND AS SELECT sum(v) OVER (ROWS 1 PRECEDING) FROM d;
INSERT INTO d VALUES (1, 2, '2026-01-05 09:00:00.5');
INSERT INTO d VALUES (1, 3, '2026-01-05 09:00:01.5');
INSERT INTO d VALUES (9, 1e308, '2026-01-05 09:00:02.5');
INSERT INTO d VALUES (9, 1e308, '2026-01-05 09:00:03.5');
INSERT INTO d VALUES (1, 'Infinity', '2026-01-05 09:00:04.5');
ADVANCE STREAM d TO '2026-01-05 09:00:05';
SELECT sum FROM squares ORDER BY 1;
> 4
> 9
> Infinity
SELECT sum FROM joined ORDER BY 1;
> 4
> 9
> Infinity
SELECT sum FROM panes ORDER BY 1;
> 2
> 5
> 1e+308
> Infinity
SELECT sum FROM counted ORDER BY 1;
> 2
> 5
> 1e+308
> Infinity
SELECT sum FROM along ORDER BY 1;
> 2
> 5
> 1e+308
> Infinity
SELECT * FROM tcq_errors ORDER BY 1, 2;
> along|2026-01-05 09:00:03.5|22003|value out of range: overflow
> counted|...|22003|value out of range: overflow
> panes|2026-01-05 09:00:04|22003|value out of range: overflow
> squares|2026-01-05 09:00:03|22003|value out of range: overflow
> squares|2026-01-05 09:00:04|22003|value out of range: overflow

-- A stored check has the same guard.
CREATE TABLE checked (v double precision CHECK (v * v > 1), twice double precision DEFAULT 2::float8 * 2);
INSERT INTO checked (v) VALUES (2);
\crash
INSERT INTO checked (v) VALUES (1e200);
! 22003 overflow
SELECT * FROM checked;
> 2|4

-- UPDATE ... FROM changes a row once, however many rows match it.
UPDATE checked SET v = 3 FROM packs RETURNING v;
> 3
= UPDATE 1
INSERT INTO packs (item) SELECT label FROM packs;
! 42804 is of type integer
SELECT has_table_privilege(label, 'select') FROM packs;
! 42P01 does not exist
SELECT set_config('a.b', 'c', false) FROM packs WHERE false;
! 0A000 set_config
