-- One query on each line, over the tables of test_circuits.py. Each has one answer, whatever the order of the rows.
SELECT id, n * q, upper(t) FROM a WHERE q > 1
SELECT * FROM a
SELECT 1 AS one
SELECT count(*) FROM a
SELECT count(*), count(q), sum(q), sum(n), sum(p), sum(f), sum(id::bigint * 4000000000000), sum(f::real), min(t), max(n), max(p), min(f), max(ts), bool_and(q > 1), bool_or(q > 1) FROM a
SELECT t, avg(q), avg(n), avg(p), avg(f), var_samp(q), stddev_pop(n), var_pop(p), round(var_samp(f)::numeric, 6), round(stddev_pop(f)::numeric, 6) FROM a GROUP BY t
SELECT t, count(DISTINCT q), sum(DISTINCT q), avg(DISTINCT n), count(DISTINCT p), count(DISTINCT f), count(*) FILTER (WHERE q > 1), max(n) FILTER (WHERE q = 2) FROM a GROUP BY t HAVING count(*) > 1
SELECT count(DISTINCT (k, q)), count(DISTINCT k) FILTER (WHERE q > 1) FROM a
SELECT t, percentile_cont(0.5) WITHIN GROUP (ORDER BY q), percentile_disc(0.5) WITHIN GROUP (ORDER BY n), array_agg(q ORDER BY id), string_agg(t, ',' ORDER BY id), sum(q), round(corr(q, id)::numeric, 6) FROM a GROUP BY t
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY q), array_agg(id ORDER BY id), regr_count(q, k), string_agg(t, '' ORDER BY id), jsonb_agg(q ORDER BY id), mode() WITHIN GROUP (ORDER BY id % 1) FROM a
SELECT k, first(t ORDER BY id), last(q ORDER BY id), last(q ORDER BY id DESC) FILTER (WHERE n > 1) FROM a GROUP BY k
SELECT k, sum(i), avg(i), max(extract(epoch FROM i)), count(DISTINCT i) FROM a GROUP BY k
SELECT p::float8, count(*) FROM (SELECT p, k FROM a GROUP BY p, k) x GROUP BY 1
SELECT abs(f), count(*) FROM (SELECT DISTINCT f FROM a) x GROUP BY 1
SELECT extract(epoch FROM i)::bigint, c FROM (SELECT i, count(*) c FROM a GROUP BY i) x
SELECT j ->> 'x' IS NULL, c FROM (SELECT j, count(*) c FROM a GROUP BY j) x
SELECT r, u, count(*), max(r) FROM a GROUP BY r, u
SELECT t, k, grouping(t, k), count(*), sum(q), count(DISTINCT q), max(k), array_agg(id ORDER BY id) FROM a GROUP BY ROLLUP (t, k)
SELECT t, k % 2, count(*) FROM a GROUP BY CUBE (t, k % 2)
SELECT t, k, q, min(n) FROM a GROUP BY q, GROUPING SETS ((t), (k), (t, k))
SELECT 'x' AS c, date_trunc('minute', ts), count(*) + 1 FROM a GROUP BY 1, 2
SELECT a.id, b.v FROM a JOIN b ON a.k = b.k
SELECT a.t, sum(b.v), count(*) FROM a, b, c WHERE a.k = b.k AND c.id = b.v AND c.t <> a.t GROUP BY 1
SELECT count(*) FROM a, b
SELECT x.id, y.id FROM a x JOIN a y ON x.p = y.q OR (x.p = y.q AND x.t = y.t)
SELECT x.id, y.id FROM a x JOIN a y ON x.f = y.n AND x.k IS NOT DISTINCT FROM y.k
SELECT a.id, b.v FROM a JOIN b ON a.k < b.k
SELECT a.id, b.v FROM a LEFT JOIN b ON a.k = b.k
SELECT a.id, b.v FROM a LEFT JOIN b ON a.k = b.k AND b.v > 1 WHERE a.q > 1
SELECT a.id, b.v FROM a LEFT JOIN b ON a.k = b.k AND b.v > a.q AND a.t = 'x'
SELECT a.id, c.t FROM a LEFT JOIN c ON a.k = c.id WHERE c.t IS NULL
SELECT a.id, b.v FROM a RIGHT JOIN b ON a.k = b.k WHERE a.q IS DISTINCT FROM 2
SELECT k, a.id, b.v FROM a FULL JOIN b USING (k)
SELECT a.id, b.v, c.t FROM a FULL JOIN b ON a.k = b.k AND a.q > b.v LEFT JOIN c ON c.id = b.v
SELECT a.id, b.v, c.t FROM a LEFT JOIN (b JOIN c ON c.id = b.v) ON a.k = b.k
SELECT a.id, x.one, x.w FROM a LEFT JOIN (SELECT k, 1 AS one, coalesce(v, 9) AS w FROM b) x ON a.k = x.k
SELECT a.id, b.v FROM a LEFT JOIN b ON false
SELECT a.id, b.v FROM a LEFT JOIN b ON true
SELECT c.id, count(b.k) FROM c LEFT JOIN b ON b.k = c.id GROUP BY 1
SELECT id FROM a WHERE EXISTS (SELECT FROM b WHERE b.k = a.k)
SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.v <> a.q) AND EXISTS (SELECT 1 FROM c)
SELECT id FROM a WHERE k IN (SELECT k FROM b) AND p IN (SELECT v FROM b)
SELECT id FROM a WHERE k NOT IN (SELECT v FROM b WHERE k > 1)
SELECT id, k IN (SELECT v FROM b), q NOT IN (SELECT v FROM b WHERE b.k = a.k) FROM a
SELECT id, q > ALL (SELECT v FROM b WHERE k = 1), q <= ANY (SELECT v FROM b WHERE b.k = a.k), q = ALL (SELECT v FROM b WHERE k = 2), q <> ANY (SELECT v FROM b WHERE k = 3) FROM a
SELECT id FROM a WHERE (k, q) IN (SELECT k, v FROM b)
SELECT id FROM a WHERE (k, q) NOT IN (SELECT k, v FROM b WHERE v > 1)
SELECT id FROM a WHERE n > (SELECT avg(n) FROM a)
SELECT id FROM a WHERE (SELECT min(v) + 1 FROM b) >= q
SELECT id FROM a WHERE f BETWEEN (SELECT min(v) FROM b) AND (SELECT max(v) FROM b) AND t < (SELECT max(t) FROM c)
SELECT id, q - (SELECT max(v) FROM b) FROM a WHERE q < (SELECT max(v) FROM b)
SELECT id, (SELECT count(*) FROM b WHERE b.k = a.k), (SELECT t FROM c WHERE c.id = a.k), (SELECT sum(v * a.q) FROM b WHERE b.k >= a.k) FROM a
SELECT id, (SELECT v FROM b WHERE b.k = a.k ORDER BY v DESC LIMIT 1), (SELECT a.p) FROM a
SELECT id, (SELECT count(*) FROM b WHERE b.k = a.k HAVING count(*) > 1) FROM a
SELECT id FROM a WHERE EXISTS (SELECT FROM b WHERE b.k = a.k AND b.v IN (SELECT id FROM c WHERE c.t = a.t))
SELECT k, sum(q) FROM a GROUP BY k HAVING sum(q) > (SELECT count(*) FROM b WHERE b.k = a.k) AND max(q) IN (SELECT v FROM b)
SELECT id, ARRAY(SELECT v FROM b WHERE b.k = a.k ORDER BY v DESC), ARRAY[(SELECT max(v) FROM b)] FROM a
SELECT a.id, x.v FROM a, LATERAL (SELECT v FROM b WHERE b.k = a.k ORDER BY v LIMIT 2) x WHERE a.q > 1
SELECT a.id, x.s FROM a LEFT JOIN LATERAL (SELECT v, sum(k) s FROM b WHERE b.k <= a.k GROUP BY v) x ON x.v = a.q
SELECT c.id, x.* FROM c, LATERAL (SELECT k FROM a WHERE a.t = c.t UNION SELECT v FROM b WHERE b.k = c.id) x
SELECT c.id, (SELECT count(*) FROM (SELECT k FROM a WHERE a.t = c.t) x FULL JOIN b ON x.k = b.k) FROM c
SELECT id, e, o FROM a, unnest(r) WITH ORDINALITY x(e, o)
SELECT id, g FROM a LEFT JOIN LATERAL generate_series(2, q) g ON true
SELECT id, unnest(r), generate_series(1, q) FROM a
SELECT id, key, value FROM a, jsonb_each(j)
SELECT a.id, x.name FROM a JOIN (VALUES (1, 'one'), (2, 'two'), (NULL, NULL)) x(k, name) USING (k)
SELECT g, count(a.id) FROM generate_series(1, 4) g LEFT JOIN a ON a.k = g GROUP BY g
SELECT DISTINCT k, t FROM a
SELECT DISTINCT ON (k) k, id FROM a ORDER BY k, n DESC, id
SELECT k FROM a UNION ALL SELECT v FROM b UNION ALL SELECT 7
SELECT k, t FROM a UNION SELECT id, t FROM c UNION SELECT NULL, NULL
SELECT k FROM a INTERSECT SELECT v FROM b
SELECT k FROM a INTERSECT ALL SELECT v FROM b
SELECT k FROM a EXCEPT SELECT v FROM b WHERE k = 1
SELECT count(*) FROM (SELECT k, q FROM a EXCEPT ALL SELECT k, v FROM b) x
SELECT k::float8 FROM (SELECT p AS k FROM a EXCEPT SELECT v FROM b) x
SELECT id FROM a ORDER BY n DESC, p NULLS FIRST, t DESC NULLS LAST, id LIMIT 3
SELECT id FROM a ORDER BY f, i DESC, r, id LIMIT 3 OFFSET 2
SELECT k, v FROM b ORDER BY k, v OFFSET 3
SELECT k, v FROM b ORDER BY v DESC, k LIMIT 4
SELECT id FROM a ORDER BY id LIMIT (SELECT count(*) FROM c)
SELECT id FROM a ORDER BY q FETCH FIRST 2 ROWS WITH TIES
SELECT id FROM a LIMIT 0
(SELECT k FROM a UNION ALL SELECT v FROM b) ORDER BY 1 DESC LIMIT 5
SELECT t, sum(n) s FROM a GROUP BY t ORDER BY count(*) DESC, t LIMIT 2
SELECT * FROM (SELECT k, id, row_number() OVER (PARTITION BY k ORDER BY n DESC, id) AS place FROM a) x WHERE place <= 2
SELECT * FROM (SELECT k, id, row_number() OVER (PARTITION BY k ORDER BY id) AS place FROM a) x WHERE place = 1 AND id > 3
SELECT id, sum(q) OVER (PARTITION BY k ORDER BY id), lead(t) OVER (PARTITION BY k ORDER BY id), rank() OVER (ORDER BY q), avg(n) OVER (PARTITION BY p), sum(f) OVER () FROM a
SELECT k, sum(sum(q)) OVER (ORDER BY k ROWS 1 PRECEDING), ntile(2) OVER (ORDER BY k) FROM a GROUP BY k
WITH s AS (SELECT k, sum(v) AS total FROM b GROUP BY k), top AS (SELECT max(total) m FROM s) SELECT k FROM s, top WHERE total = m
SELECT a.id, b.v FROM a LEFT JOIN b ON a.k = b.k AND b.v IN (SELECT id FROM c)
SELECT y FROM (SELECT 6 / (q - 1) AS y, q FROM a) x WHERE q <> 1
SELECT id, sum(p * n) OVER (ORDER BY n / 3, id), lag(j ->> 'x', 1) OVER (ORDER BY i * 2, id), max(r || q) FILTER (WHERE k + 1 > 2) OVER () FROM a
SELECT id, avg(n * 2) OVER (PARTITION BY k), count(u::text) OVER (ORDER BY ts + i RANGE '1 day' PRECEDING), first_value(f / 2) OVER (ORDER BY p + 1, id) FROM a
SELECT id, v, (SELECT count(*) FROM c WHERE q + 1 > 2 AND c.id = a.k * 1) FROM a FULL JOIN b ON a.k + 1 = b.k - 1 AND v * 2 > 2
