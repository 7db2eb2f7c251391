-- While a synopsis has room, it is exact.
CREATE TABLE t (k text, v integer, at date);
INSERT INTO t VALUES ('a', 1, '2026-01-05'), ('a', 2, '2026-01-05'), ('b', 3, NULL), ('c "q"', 7, NULL), (NULL, NULL, NULL);
SELECT approx_count_distinct(k), approx_percentile(v, 0.5), approx_percentile(v, 0), approx_percentile(v, 1), approx_self_join_size(k) FROM t;
> 3|2|1|7|6
SELECT approx_top_k(k, 2), approx_top_k(at, 5) FROM t;
> [{"value": "a", "count": 2}, {"value": "b", "count": 1}]|[{"value": "2026-01-05", "count": 2}]
SELECT e ->> 'value', (e ->> 'count')::integer + 1 FROM json_array_elements((SELECT approx_top_k(k, 9) FROM t)) e;
> a|3
> b|2
> c "q"|2
SELECT approx_histogram(v, 2), approx_histogram(5, 3) FROM t;
> [{"lo": 1.0, "hi": 2.0, "count": 2}, {"lo": 2.0, "hi": 7.0, "count": 2}]|[{"lo": 5.0, "hi": 5.0, "count": 5}]
SELECT wavelet_histogram(v, 0, 8, 1) FROM t;
> [{"lo": 0.0, "hi": 8.0, "count": 4.0}]
SELECT array_length(reservoir_sample(v, 3), 1), reservoir_sample(v, 9) @> ARRAY[1, 2, 3, 7], pg_typeof(reservoir_sample(at, 1)) FROM t;
> 3|t|date[]

-- No rows give what count and min give.
SELECT approx_count_distinct(k), approx_self_join_size(k), approx_percentile(v, 0.5), approx_top_k(k, 1), approx_histogram(v, 2), wavelet_histogram(v, 0, 1, 2), reservoir_sample(v, 2) FROM t WHERE v IS NULL;
> 0|0|NULL|NULL|NULL|NULL|NULL
SELECT approx_count_distinct(k), approx_self_join_size(k), approx_percentile(v, 0.5), approx_top_k(k, 1), approx_histogram(v, 2), wavelet_histogram(v, 0, 1, 2), reservoir_sample(v, 2) FROM t WHERE false;
> 0|0|NULL|NULL|NULL|NULL|NULL

-- They are aggregates like any other.
SELECT k, approx_count_distinct(v) FILTER (WHERE v > 1) FROM t GROUP BY k HAVING approx_percentile(v, 1) < 5 ORDER BY approx_percentile(v, 1) DESC;
> b|1
> a|1
SELECT v, approx_count_distinct(k) OVER (ORDER BY v), approx_percentile(v, 0) OVER (PARTITION BY k) FROM t WHERE v < 5 ORDER BY v;
> 1|1|1
> 2|1|1
> 3|2|3

-- Over a stream they merge across panes, and are saved.
CREATE STREAM s (k text, v integer, ts timestamp CQTIME);
CREATE ACTIVE TABLE summary APPEND AS
SELECT approx_count_distinct(k) AS keys, approx_percentile(v, 0.5) AS middle, approx_self_join_size(k) AS pairs, approx_top_k(k, 1) AS top,
    approx_histogram(v, 1) AS depth, wavelet_histogram(v, 0, 8, 1) AS wave, reservoir_sample(k, 5) FILTER (WHERE v = 2) AS sample
FROM s < VISIBLE '2 s' ADVANCE '1 s' >;
INSERT INTO s VALUES ('a', 1, '2026-01-05 00:00:00'), ('b', 2, '2026-01-05 00:00:00.5'), ('a', 5, '2026-01-05 00:00:01');
\restart
INSERT INTO s VALUES ('a', 6, '2026-01-05 00:00:01.5'), (NULL, NULL, '2026-01-05 00:00:02');
ADVANCE STREAM s TO '2026-01-05 00:00:05';
SELECT * FROM summary;
> 2|1|2|[{"value": "a", "count": 1}]|[{"lo": 1.0, "hi": 2.0, "count": 2}]|[{"lo": 0.0, "hi": 8.0, "count": 2.0}]|{b}
> 2|2|10|[{"value": "a", "count": 3}]|[{"lo": 1.0, "hi": 6.0, "count": 4}]|[{"lo": 0.0, "hi": 8.0, "count": 4.0}]|{b}
> 1|5|4|[{"value": "a", "count": 2}]|[{"lo": 5.0, "hi": 6.0, "count": 2}]|[{"lo": 0.0, "hi": 8.0, "count": 2.0}]|NULL
> 0|NULL|0|NULL|NULL|NULL|NULL
> 0|NULL|0|NULL|NULL|NULL|NULL
SELECT count(*) FROM tcq_operators WHERE kind = 'aggregate';
> 1

-- Other windows take them too.
CREATE STREAM r (k text, ts timestamp CQTIME);
DECLARE c CURSOR FOR SELECT RSTREAM approx_count_distinct(k) FROM r < VISIBLE 2 ROWS >;
INSERT INTO r VALUES ('a', '2026-01-05'), ('b', '2026-01-05'), ('b', '2026-01-05');
FETCH ALL FROM c;
> 1
> 2
> 1

-- A sample keeps all rows, none, or about its share.
CREATE STREAM many (n integer, ts timestamp CQTIME) TYPE ARCHIVED;
DECLARE tenth CURSOR FOR SELECT count(*) BETWEEN 900 AND 1100, first(n) = min(n) FROM many m < VISIBLE '2 s' ADVANCE '1 s' > TABLESAMPLE BERNOULLI (10) WHERE m.n > 0;
INSERT INTO many SELECT n, '2026-01-05' FROM generate_series(1, 10000) n;
ADVANCE STREAM many BY '1 s';
FETCH ALL FROM tenth;
> t|t
SELECT count(*) BETWEEN 2300 AND 2700 FROM many a TABLESAMPLE BERNOULLI (50) JOIN many b TABLESAMPLE BERNOULLI (50) USING (n);
> t
SELECT count(*) FROM (SELECT * FROM many a TABLESAMPLE BERNOULLI (50) REPEATABLE (7) EXCEPT SELECT * FROM many b TABLESAMPLE BERNOULLI (50) REPEATABLE (7)) d;
> 0
SELECT count(*), count(none.v) FROM t TABLESAMPLE BERNOULLI (100) LEFT JOIN t none TABLESAMPLE BERNOULLI (0) USING (k);
> 5|0

CREATE STREAM waiting (n integer, ts timestamp CQTIME SLACK '1 hour') TYPE ARCHIVED;
INSERT INTO waiting SELECT n, '2026-01-05' FROM generate_series(1, 1000) n;
SELECT count(*) BETWEEN 400 AND 600 FROM waiting TABLESAMPLE BERNOULLI (25 + 25);
> t

-- Equal intervals are one value, and others are not.
SELECT approx_count_distinct(v::interval), approx_self_join_size(v::interval) FROM (VALUES ('1 day'), ('24 hours'), ('1 mon'), ('1 year'), ('360 days')) t (v);
> 3|9

-- Mistakes.
DELETE FROM t TABLESAMPLE BERNOULLI (1);
! 0A000 TABLESAMPLE
UPDATE t TABLESAMPLE BERNOULLI (1) SET v = 0;
! 0A000 TABLESAMPLE
SELECT approx_top_k(k, count(*)) FROM t;
! 22023 k must be a constant
SELECT approx_percentile(v, ARRAY[0.5]) FROM t;
! 42883 must be a number
SELECT approx_percentile(v, 50) FROM t;
! 22023 approx_percentile: the fraction must be from 0 to 1
SELECT approx_percentile(v) FROM t;
! 42883 approx_percentile(x, fraction)
SELECT approx_percentile(k, 0.5) FROM t;
! 42883 numbers, not text
SELECT approx_top_k(k, v) FROM t;
! 22023 k must be a constant
SELECT wavelet_histogram(v, 3, 3, 4) FROM t;
! 22023 lo must be below hi
SELECT k, approx_count_distinct(v) FROM t;
! 42803
SELECT * FROM t TABLESAMPLE BERNOULLI (101);
! 2202H between 0 and 100
SELECT tailrace_distinct_count(5);
! 42883
