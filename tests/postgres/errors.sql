-- Rows that are never selected.
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT (SELECT 100 / n FROM p WHERE p.k = s.k) AS x FROM s ORDER BY k
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT (SELECT max(t::integer) FROM p WHERE p.k = s.k) AS x FROM s ORDER BY k
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT (SELECT count(*) FROM p WHERE p.k = s.k AND 100 / n > 1) AS x FROM s ORDER BY k
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT (SELECT t::integer FROM (SELECT * FROM p WHERE p.k = s.k) q) AS x FROM s ORDER BY k
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT x FROM s, LATERAL (SELECT 100 / n AS x FROM p WHERE p.k = s.k) q ORDER BY k
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT x FROM s LEFT JOIN (SELECT k, t::integer AS x FROM p) q USING (k) ORDER BY k
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT x + 1 AS y, count(*) FROM s JOIN (SELECT k, 100 / n AS x FROM p) q USING (k) GROUP BY x ORDER BY 1
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT CASE WHEN n <> 0 THEN (SELECT 100 / n) END AS x FROM p ORDER BY k
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT CASE WHEN k > 9 THEN (SELECT 100 / n FROM p WHERE k = 2) END AS x, coalesce(k, (SELECT n FROM p)) FROM s ORDER BY k
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT (SELECT n FROM p) AS x FROM s WHERE k > 9
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT (SELECT n FROM p) AS x FROM s
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT (SELECT 100 / n FROM p WHERE k = 2) AS x FROM s
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT k FROM p WHERE n = 0 OR (SELECT 100 / n) > 20 ORDER BY k
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT coalesce(k, 100 / n) AS a, coalesce(n, 100 / n) AS b FROM p ORDER BY k
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT n <> 0 AND 100 / n > 20 AS a, n = 0 OR 100 / n > 20 AS b FROM p ORDER BY k
WITH p (k, n, t) AS NOT MATERIALIZED (VALUES (1, 4, '4'), (2, 0, 'x'), (3, 5, '5')), s (k) AS (VALUES (1), (3), (7)) SELECT count(*) FROM p GROUP BY n <> 0 AND 100 / n > 20 HAVING n <> 0 AND 100 / n > 20
-- The order of sets.
SELECT k, x FROM (VALUES (3), (2)) v (k), generate_series(1, k) x
SELECT k, x FROM (VALUES (3), (2)) v (k), unnest(ARRAY[k, 9, 1]) x LIMIT 4
SELECT k, x FROM (VALUES (3), (2)) v (k) LEFT JOIN LATERAL generate_series(3, k) x ON true
SELECT x FROM (VALUES (3), (2)) v (k), jsonb_array_elements(jsonb_build_array(k, 9, 1)) x
SELECT array_agg(x), string_agg(x::text, '') FROM (VALUES (3), (2)) v (k), generate_series(1, k) x
SELECT x, row_number() OVER () FROM (VALUES (3), (2)) v (k), generate_series(k, 1, -1) x
SELECT k, unnest(ARRAY[k, 9, 1]) FROM (VALUES (3), (2)) v (k) ORDER BY k
WITH w AS (SELECT generate_series(3, 2, -1) AS k) SELECT k, x FROM w, generate_series(1, k) x
