-- A window's end that can be NULL is not a derived stream's time. The tick's time is added instead.
CREATE STREAM s (k text, ts timestamp CQTIME);
CREATE VIEW seconds AS SELECT * FROM s < VISIBLE 1 ADVANCE 1 >;
CREATE TABLE known AS SELECT 'x' AS k;
CREATE STREAM padded AS SELECT k, e FROM seconds LEFT JOIN (SELECT k, window_end() AS e FROM known) other USING (k);
CREATE STREAM subtotals AS SELECT count(*), e FROM (SELECT window_end() AS e FROM seconds) ends GROUP BY ROLLUP (e) ORDER BY e;
CREATE STREAM other_key AS SELECT window_end(), k FROM seconds GROUP BY ROLLUP (k) ORDER BY k;
CREATE STREAM every_set AS
SELECT e, k FROM (SELECT k, window_end() AS e FROM seconds) ends GROUP BY GROUPING SETS ((e, k), (e)) ORDER BY k;
DECLARE a CURSOR FOR SELECT * FROM padded;
DECLARE b CURSOR FOR SELECT * FROM subtotals;
DECLARE c CURSOR FOR SELECT * FROM other_key;
DECLARE d CURSOR FOR SELECT * FROM every_set;
INSERT INTO s VALUES ('x', '2026-01-05 09:00:00'), ('y', '2026-01-05 09:00:00');
ADVANCE STREAM s BY '1 s';
FETCH ALL FROM a;
> x|2026-01-05 09:00:01|2026-01-05 09:00:01
> y|NULL|2026-01-05 09:00:01
FETCH ALL FROM b;
> 2|2026-01-05 09:00:01|2026-01-05 09:00:01
> 2|NULL|2026-01-05 09:00:01
FETCH ALL FROM c;
> 2026-01-05 09:00:01|x
> 2026-01-05 09:00:01|y
> 2026-01-05 09:00:01|NULL
FETCH ALL FROM d;
> 2026-01-05 09:00:01|x
> 2026-01-05 09:00:01|y
> 2026-01-05 09:00:01|NULL
