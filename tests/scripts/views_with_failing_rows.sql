-- A row whose own value fails is left out. It is not shown as having no partner, and it takes no other row with it.
CREATE TABLE kv (id integer PRIMARY KEY, k integer, val text);
CREATE TABLE ty (k integer PRIMARY KEY);
INSERT INTO ty VALUES (1), (5);
INSERT INTO kv VALUES (1, 1, '5'), (2, 2, 'abc'), (3, 1, '0');

CREATE MATERIALIZED VIEW v AS
SELECT 'not exists' AS shape, id, 0::bigint AS n FROM kv WHERE NOT EXISTS (SELECT FROM ty WHERE ty.k = val::integer)
UNION ALL SELECT 'count', id, (SELECT count(*) FROM ty WHERE ty.k = val::integer) FROM kv
UNION ALL SELECT 'max', id, (SELECT max(k) FROM ty WHERE ty.k < val::integer) FROM kv
UNION ALL SELECT 'not in', id, 0 FROM kv WHERE 5 NOT IN (SELECT k FROM ty WHERE ty.k = val::integer)
UNION ALL SELECT 'left', id, ty.k FROM kv LEFT JOIN ty ON ty.k = val::integer
UNION ALL SELECT 'left by own', id, ty.k FROM kv LEFT JOIN ty ON ty.k = kv.k AND val::integer > 0
UNION ALL SELECT 'full', id, ty.k FROM ty FULL JOIN kv ON ty.k = val::integer
UNION ALL SELECT 'series', id, g FROM kv LEFT JOIN LATERAL generate_series(5, val::integer) g ON true
UNION ALL SELECT 'lateral', id, n FROM kv, LATERAL (SELECT count(*) AS n FROM ty WHERE ty.k = val::integer) x
UNION ALL SELECT 'rank', id, rank() OVER (ORDER BY val::integer) FROM kv
UNION ALL SELECT 'sum', id, sum(val::integer) OVER () FROM kv;
SELECT shape, array_agg(id ORDER BY id), array_agg(n ORDER BY id) FROM v GROUP BY 1 ORDER BY 1;
~ leaves out rows
> count|{1,3}|{1,0}
> full|{1,3,NULL}|{5,NULL,1}
> lateral|{1,3}|{1,0}
> left|{1,3}|{5,NULL}
> left by own|{1,3}|{1,NULL}
> max|{1,3}|{1,NULL}
> not exists|{3}|{0}
> not in|{3}|{0}
> rank|{1,3}|{2,1}
> series|{1,3}|{5,NULL}
> sum|{1,3}|{5,5}

-- A guard keeps the row.
CREATE MATERIALIZED VIEW guarded AS
SELECT 'left' AS shape, id, ty.k::bigint AS n FROM kv LEFT JOIN ty ON kv.k = 1 AND ty.k = val::integer
UNION ALL SELECT 'beside a key', id, ty.k FROM kv LEFT JOIN ty ON ty.k = kv.k AND ty.k < val::integer
UNION ALL SELECT 'count', id, (SELECT count(*) FROM ty WHERE kv.k = 1 AND ty.k = val::integer) FROM kv
UNION ALL SELECT 'filter', id, sum(val::integer) FILTER (WHERE k = 1) OVER () FROM kv;
SELECT shape, array_agg(n ORDER BY id) FROM guarded GROUP BY 1 ORDER BY 1;
> beside a key|{1,NULL,NULL}
> count|{1,0,0}
> filter|{5,5,5}
> left|{5,NULL,NULL}

-- A view that already follows a table can be refreshed by a transaction that has written that.
BEGIN;
UPDATE kv SET val = '7' WHERE id = 2;
REFRESH MATERIALIZED VIEW v;
COMMIT;
SELECT count(DISTINCT shape) FROM v WHERE id = 2;
> 11

DROP TABLE v;
! 42809 is not a table
