-- EXPLAIN says what each operator of a view keeps, and what it would share.
CREATE TABLE o (id integer PRIMARY KEY, c integer, amount integer);
CREATE TABLE c (c integer PRIMARY KEY, name text);
CREATE STREAM s (k text, ts timestamp CQTIME) TYPE ARCHIVED;
INSERT INTO o VALUES (1, 1, 5), (2, 1, 6);
INSERT INTO c VALUES (1, 'x');
CREATE MATERIALIZED VIEW most AS SELECT name, max(amount) FROM o JOIN c USING (c) GROUP BY name;
EXPLAIN CREATE MATERIALIZED VIEW least AS SELECT name, min(amount) FROM o JOIN c USING (c) GROUP BY name;
> Store: keeps each row and its place in the table until it leaves
>   -> Aggregate by c.name: min(o.amount); keeps a row for each group, and the values to pick from, until its last row leaves
>     -> Join on o.c = c.c (shared with 1 running view)
>       -> Index by o.c; keeps each row until it leaves (shared with 1 running view)
>         -> Read table o (shared with 1 running view)
>       -> Index by c.c; keeps each row until it leaves (shared with 1 running view)
>         -> Read table c (shared with 1 running view)
EXPLAIN MATERIALIZED VIEW most;
> Store: ...
>   -> Aggregate by c.name: max(o.amount); ...
>     -> Join on o.c = c.c
>       -> Index by o.c; keeps each row until it leaves
>         -> Read table o
>       -> Index by c.c; keeps each row until it leaves
>         -> Read table c
EXPLAIN MATERIALIZED VIEW o;
! 42809
EXPLAIN CREATE MATERIALIZED VIEW minutes AS SELECT date_trunc('minute', ts), count(*) FROM s GROUP BY 1;
> Store: keeps each row and its place in the table until the clock has passed its time
>   -> Aggregate by ...; keeps a row for each group until the clock has passed its time
>     -> Compute ...
>       -> Read stream s
EXPLAIN SELECT amount, rank() OVER (ORDER BY amount) FROM o;
> This query runs once. A materialized view of it would have this circuit:
> Store: ...
>   -> Evaluate each changed group: ...; keeps each row until it leaves; all is recomputed at each change
>     -> Read table o

-- Running views are among the queries, and an index that two share is one operator.
CREATE MATERIALIZED VIEW least AS SELECT name, min(amount) FROM o JOIN c USING (c) GROUP BY name;
INSERT INTO o VALUES (3, 1, 7);
EXPLAIN ANALYZE most;
> Running: 2 rows out
> Waiting for a change of table o or table c
> Store: ...
>   -> Aggregate by c.name: ... (queries=1 rows_in=3 rows_out=3 state_bytes=...)
>     -> Join on o.c = c.c (queries=2 rows_in=4 rows_out=3 state_bytes=0)
>       -> Index by o.c; ... (queries=2 rows_in=3 ...
>         -> Read table o ...
>       -> Index by c.c; ... (queries=2 rows_in=1 ...
>         -> Read table c ...
SELECT name, rows_out, q.state_bytes > 0, kind FROM tcq_queries AS q JOIN (SELECT id, kind FROM tcq_operators) AS each ON each.id = operator ORDER BY 1;
> least|1|t|aggregate
> most|2|t|aggregate
SELECT description, queries FROM tcq_operators WHERE kind = 'index' ORDER BY 1;
> Index by c.c|2
> Index by o.c|2

-- The catalogs show a view as PostgreSQL does, without its hidden column.
SELECT relkind, string_agg(attname, ' ' ORDER BY attnum) FROM pg_class JOIN pg_attribute ON attrelid = oid WHERE relname = 'most' GROUP BY 1;
> m|name max
SELECT matviewname, ispopulated, definition = pg_get_viewdef(matviewname::regclass) FROM pg_matviews ORDER BY 1;
> least|t|t
> most|t|t
