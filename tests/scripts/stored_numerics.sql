-- Keys go by value.
CREATE TABLE t (x numeric PRIMARY KEY, id serial UNIQUE, doc jsonb UNIQUE, n integer DEFAULT 1);
INSERT INTO t (x, doc) VALUES (1.0, '[1.50, "1.0"]'), (2, '[1.5, "1"]');
INSERT INTO t (x) VALUES (1.00);
! 23505 duplicate key value violates unique constraint
INSERT INTO t (x) VALUES (7), (7.0);
! 23505 duplicate key value violates unique constraint
INSERT INTO t (x, doc) VALUES (3, '[1.500, "1"]');
! 23505
INSERT INTO t (x, doc) VALUES (1, NULL), (3.0, NULL), (3, NULL), (4, '[1.5, "1.0"]'), (5, NULL) ON CONFLICT DO NOTHING;
= INSERT 0 2
INSERT INTO t AS old (x, n) VALUES (1.000, 5), (2.0, DEFAULT), (6, 7)
    ON CONFLICT (x) DO UPDATE SET n = old.n + excluded.n WHERE excluded.n > 1;
= INSERT 0 2
INSERT INTO t (x, doc) SELECT 9, '[1.5, "1.0"]' ON CONFLICT (doc) DO UPDATE SET x = excluded.x RETURNING x, n;
> 9|6
INSERT INTO t (x) VALUES (8), (8.0) ON CONFLICT (x) DO UPDATE SET n = 0;
! 21000
INSERT INTO t (x) VALUES (8) ON CONFLICT (n) DO NOTHING;
! 42P10
SELECT x, n FROM t WHERE x <> 5.00 ORDER BY x;
> 2|1
> 3.0|1
> 6|7
> 9|6

-- A computed column does not round what is written to it later.
CREATE TABLE fixed (a numeric(6, 2));
INSERT INTO fixed VALUES (1.5);
CREATE TABLE made AS SELECT a, a * 2 AS b, 0.5 AS c, a::numeric(5, 1) AS d, sum(a) OVER () AS e, round(a, 1) AS f FROM fixed;
INSERT INTO made VALUES (1.2345, 1.2345, 1.2345, 1.2345, 1.2345, 1.2345);
TABLE made;
> 1.50|3.00|0.5|1.5|1.50|1.5
> 1.23|1.2345|1.2345|1.2|1.2345|1.2345
CREATE STREAM s (a numeric(6, 2), ts timestamp CQTIME) TYPE ARCHIVED;
CREATE ACTIVE TABLE doubled APPEND AS SELECT a, a * 2 AS b FROM s;
INSERT INTO s VALUES (1.5, '2026-01-05');
INSERT INTO doubled VALUES (1.2345, 1.2345);
TABLE doubled;
> 1.50|3.00
> 1.23|1.2345

-- Defaults and checks can use any function, and last through a crash.
CREATE TABLE checked (
    x numeric UNIQUE DEFAULT 1 / 8.0 CHECK (x * 2 < 10), steps numeric[] DEFAULT '{1.50,2}',
    code text DEFAULT upper(trim(' a ')) CHECK (length(upper(trim(code || ' '))::text) < 3 AND (x + 1)::float8::text <> '4')
);
INSERT INTO checked DEFAULT VALUES;
ALTER STREAM s ADD COLUMN steps numeric[] DEFAULT '{1.50,2}';
ALTER STREAM s ADD COLUMN share numeric DEFAULT 1 / 4.0;
\crash
INSERT INTO checked (x) VALUES (1);
INSERT INTO checked (x) VALUES (1.0);
! 23505
INSERT INTO checked (x) VALUES (3);
! 23514
TABLE checked;
> 0.12500000000000000000|{1.50,2}|A
> 1|{1.50,2}|A
SELECT steps, share FROM s;
> {1.50,2}|0.25000000000000000000
