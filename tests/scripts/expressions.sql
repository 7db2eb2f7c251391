-- Where DuckDB on its own would answer otherwise than PostgreSQL.
SELECT 7 / 2, -7 / 2, 7 / 2.0, 16777216::real * 3 + 1;
> 3|-3|3.5000000000000000|50331649
SELECT sum(i) / count(*), sum(b) / count(*), sum(i) OVER () FROM (VALUES (1, 1::bigint), (2, 2)) AS v (i, b) GROUP BY i ORDER BY i LIMIT 1;
> 1|1.00000000000000000000|3
SELECT sum(i) / count(*), sum(b) / count(*) FROM (VALUES (1, 1::bigint), (2, 2)) AS v (i, b);
> 1|1.5000000000000000
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM (VALUES (0.1), (0.2)) AS v (x);
> 0.15...
SELECT 1.23456::numeric, 'abcdef'::varchar(3), extract(second FROM timestamp '2026-01-05 09:00:01.5'), extract(minute FROM time '09:07') / 2;
> 1.23456|abc|1.500000|3.5000000000000000
SELECT 'a%' LIKE 'a\%', 'ab' LIKE 'a\%', 'ab' NOT LIKE 'a\%', E'a\tb' = 'a' || chr(9) || 'b', $$it's$$;
> t|f|t|t|it's
SELECT round(2.5::float8), round(2.5), substr('hello', -1, 3), substring('hello' FROM 2 FOR 2), (ARRAY[1, 2, 3])[-1], (ARRAY[1, 2, 3])[2];
> 2|3|h|el|NULL|2
SELECT x FROM (VALUES (1), (NULL), (2)) AS v (x) ORDER BY x DESC;
> NULL
> 2
> 1

SELECT 1.50::numeric::text, 1::float8::text, 100::numeric::text, 1.50::text, (1, NULL) = (1, NULL), (1, NULL) <> (2, NULL);
> 1.50|1|100|1.50|NULL|t
SELECT -1, count(*), time '24:00' FROM (VALUES (1), (2)) AS v GROUP BY 1;
> -1|2|24:00:00
SELECT sum(DISTINCT) FROM (VALUES (1)) AS v;
! 42601

-- Values print as PostgreSQL prints them.
SELECT 1e10::float8, 1e15::float8, 0.00001::float8, 1234567::real, 'nan'::float8, '-inf'::float8, true;
> 10000000000|1e+15|1e-05|1.234567e+06|NaN|-Infinity|t
SELECT interval '14 months 1 day 90 minutes', date '2026-01-05', time '09:00:00.50', ARRAY['a b', NULL, '', 'x"'], 0::numeric(20, 8);
> 1 year 2 mons 1 day 01:30:00|2026-01-05|09:00:00.5|{"a b",NULL,"","x\""}|0.00000000

-- Names are resolved by PostgreSQL's rules.
SELECT * FROM (VALUES (1, 'l')) AS l (k, a) FULL JOIN (VALUES ('r', 2)) AS r (b, k) USING (k) ORDER BY k;
> 1|l|NULL
> 2|NULL|r
SELECT -x AS x FROM (VALUES (1), (2)) AS v (x) GROUP BY x ORDER BY x;
> -2
> -1
SELECT 1 AS a, a + 1;
! 42703
SELECT * FROM (SELECT 1 AS "a", 2 AS "A", 3 AS a) AS v;
> 1|2|3
WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 3) SELECT sum(n) FROM up;
> 6
SELECT n, m FROM unnest(ARRAY[1, 2]) AS n, LATERAL (SELECT n * 2 AS m) AS doubled WHERE n IN (VALUES (2));
> 2|4
(SELECT 2 AS n UNION SELECT 1) ORDER BY n FETCH FIRST ROW ONLY;
> 1

-- The stream language reserves no word.
SELECT istream, rstream + 1, visible < advance, session < now FROM (VALUES (1, 2, 3, 4, 5, 6)) AS v (istream, rstream, visible, advance, session, now);
> 1|3|t|t

SELECT to_char(0, 'FM999.99'), to_char(0.001, 'FM9.99'), to_char(0.1, 'FM9.99'), to_char(0, 'FM999.00');
> 0.|0.|.1|.00
SELECT has_table_privilege('tcq_streams', 'SELECT'), has_table_privilege(99999, 'SELECT'), has_table_privilege(name, 'SELECT')
FROM (VALUES ('"pg_catalog".pg_class'), (NULL)) AS v (name) ORDER BY 3;
> t|NULL|t
> t|NULL|NULL
SELECT has_table_privilege('missing', 'SELECT');
! 42P01
SELECT (1, x) IS NULL, (1, x) IS NOT NULL, (x, x) IS NULL, NOT (1, x) IS NULL FROM (VALUES (NULL::integer), (2)) AS v (x);
> f|f|t|t
> f|t|f|t
SELECT x FROM unnest(ARRAY[1, 2, 2, 3, 3]) x ORDER BY x OFFSET 1 FETCH FIRST 1 ROW WITH TIES;
> 2
> 2
SELECT count(*) FROM (SELECT x FROM unnest(ARRAY[1, 2]) x ORDER BY x FETCH FIRST (SELECT NULL::int) ROWS WITH TIES) t;
> 2
SELECT x FROM unnest(ARRAY[1, 2]) x ORDER BY x FETCH FIRST (1 - 2) ROWS WITH TIES;
! 2201W
SELECT x FROM unnest(ARRAY[7, 7, 7]) x ORDER BY random() FETCH FIRST 1 ROW WITH TIES;
> 7
SELECT ((1, NULL)) IS NOT NULL, ((NULL::int, NULL::int)) IS NULL, ((1, NULL)) = ((1, NULL));
> f|t|NULL
SELECT (1, 2) BETWEEN (1, NULL) AND (3, 4), (1, 2) NOT BETWEEN (1, 3) AND (3, 4), (2, 2) BETWEEN SYMMETRIC (3, 4) AND (1, NULL);
> NULL|t|t
WITH w AS (SELECT 1 AS x) SELECT DISTINCT x FROM w ORDER BY x FETCH FIRST (SELECT x FROM w) ROWS WITH TIES;
> 1
WITH w AS (SELECT 1 AS x) SELECT x FROM w UNION ALL SELECT 2 ORDER BY x FETCH FIRST (SELECT x FROM w) ROWS WITH TIES;
> 1
SELECT x FROM unnest(ARRAY[1, 2]) x ORDER BY x OFFSET 1 FETCH FIRST 9223372036854775807 ROWS WITH TIES;
> 2
SELECT x FROM unnest(ARRAY[1, 2]) x ORDER BY x FETCH FIRST ((random() * 2)::int) ROWS WITH TIES;
! 0A000

-- No SQL reaches a file.
SELECT * FROM read_csv('data/FORMAT');
! 0A000
SELECT * FROM "data/FORMAT";
! 42P01
SELECT * FROM tcq_catalog;
! 42P01
SELECT (NULL::integer, 1) BETWEEN NULL AND (2, 2), (1, 2) IN (NULL, (1, 2));
> NULL|t

-- An interval that is too long is refused, and does not wrap around.
SELECT interval '300 years 2000000 hours';
> 300 years 2000000:00:00
SELECT interval '2000000 hours' * 4;
! 22008 interval out of range
CREATE STREAM waits (i interval, ts timestamp CQTIME);
\send
waits
9000000 hours,2026-01-05
\end
> ERROR line 1: invalid input syntax for type interval: "9000000 hours" ...
> OK accepted=0 rejected=1 late=0 duplicate=0 shed=0

-- A column that is named after a clock function does not hide that function.
SELECT k, current_date FROM (SELECT 1 k) x;
> 1|2...
SELECT current_timestamp, localtimestamp, localtime;
> 2...|2...|...:...
SELECT "current_date" = current_date FROM (SELECT current_date) x;
> t
