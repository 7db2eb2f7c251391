-- In a DSTREAM, what is computed from the window's bounds is of the tick at which the row leaves, at any depth.
CREATE STREAM a (k text, ts timestamp CQTIME);
CREATE STREAM b (k text, ts timestamp CQTIME);
CREATE VIEW short AS SELECT * FROM a < VISIBLE 2 ADVANCE 1 >;
CREATE VIEW long AS SELECT * FROM b < VISIBLE 3 ADVANCE 1 >;
DECLARE appended CURSOR FOR DSTREAM (
    SELECT k, window_end() - ts FROM short UNION ALL SELECT upper(k), ts - window_end() FROM long);
DECLARE mixed CURSOR FOR DSTREAM (SELECT k, window_end() FROM short UNION ALL SELECT k, ts FROM long);
DECLARE joined CURSOR FOR
SELECT DSTREAM k, 2 * age FROM (SELECT k, window_end() - long.ts AS age FROM short JOIN long USING (k)) pairs;
DECLARE padded CURSOR FOR
SELECT DSTREAM k, e FROM short LEFT JOIN (SELECT k, window_end() AS e FROM long) other USING (k);
DECLARE grouped CURSOR FOR
SELECT DSTREAM * FROM (SELECT k, count(*) AS n, to_char(window_end(), 'SS') FROM short GROUP BY k) counts WHERE n > 1;
DECLARE united CURSOR FOR DSTREAM (
    SELECT k, to_char(window_end(), 'SS') FROM short UNION SELECT k, to_char(window_end(), 'SS') FROM long);
DECLARE padded_group CURSOR FOR
SELECT DSTREAM k, e FROM short LEFT JOIN (SELECT k, window_end() AS e FROM long GROUP BY k) other USING (k);
DECLARE subtotals CURSOR FOR
SELECT DSTREAM count(*), e FROM (SELECT window_end() AS e FROM short) ends GROUP BY ROLLUP (e) HAVING count(*) > 0;
CREATE TABLE known AS SELECT 'x' AS k;
DECLARE from_table CURSOR FOR
SELECT DISTINCT k, e FROM a < VISIBLE 2 > LEFT JOIN (SELECT k, window_end() AS e FROM known) other USING (k);
INSERT INTO a VALUES ('x', '2026-01-05 09:00:00'), ('y', '2026-01-05 09:00:00.25'), ('y', '2026-01-05 09:00:00.25');
INSERT INTO b VALUES ('x', '2026-01-05 09:00:00.5');
ADVANCE STREAM a BY '9 s';
ADVANCE STREAM b BY '9 s';
FETCH ALL FROM appended;
> x|00:00:03
> y|00:00:02.75
> y|00:00:02.75
> X|-00:00:03.5
FETCH ALL FROM mixed;
> x|2026-01-05 09:00:03
> y|2026-01-05 09:00:03
> y|2026-01-05 09:00:03
> x|2026-01-05 09:00:00.5
FETCH ALL FROM joined;
> x|00:00:05
FETCH ALL FROM padded;
> x|2026-01-05 09:00:03
> y|NULL
> y|NULL
FETCH ALL FROM grouped;
> y|2|03
FETCH ALL FROM united;
> y|03
> x|04
FETCH ALL FROM padded_group;
> x|2026-01-05 09:00:03
> y|NULL
> y|NULL
FETCH ALL FROM subtotals;
> 3|2026-01-05 09:00:03
> 3|NULL
FETCH ALL FROM from_table;
> x|2026-01-05 09:00:00
> y|NULL

-- The same through VALUES, and for a bound that a subtotal makes NULL. What cannot be done is refused.
CREATE STREAM c (k text, ts timestamp CQTIME);
CREATE VIEW recent AS SELECT * FROM c < VISIBLE 2 ADVANCE 1 >;
DECLARE listed CURSOR FOR SELECT DSTREAM k, age FROM recent, LATERAL (VALUES (window_end() - ts)) ages (age);
DECLARE later CURSOR FOR
SELECT DSTREAM k, e + interval '1 s' FROM (SELECT DISTINCT k, window_end() AS e FROM recent) ends
GROUP BY ROLLUP (k, e) HAVING count(*) > 0 ORDER BY k, e;
DECLARE by_value CURSOR FOR SELECT DSTREAM DISTINCT k, e FROM recent, (VALUES (window_end())) ends (e);
DECLARE twins CURSOR FOR
SELECT k, e FROM (SELECT k, k AS same, window_end() AS e, window_end() AS w FROM recent) doubled
GROUP BY k, e, ROLLUP (same, w);
INSERT INTO c VALUES ('x', '2026-01-05 09:00:00');
ADVANCE STREAM c BY '9 s';
FETCH ALL FROM listed;
> x|00:00:03
FETCH ALL FROM by_value;
> x|2026-01-05 09:00:03
FETCH 3 FROM twins;
> x|2026-01-05 09:00:01
> x|2026-01-05 09:00:01
> x|2026-01-05 09:00:01
FETCH ALL FROM later;
> x|2026-01-05 09:00:04
> x|NULL
> NULL|NULL
SELECT DSTREAM date_trunc('minute', window_end()), count(*) FROM recent GROUP BY ROLLUP (1);
! 0A000 in a DSTREAM
SELECT DSTREAM k, e FROM recent, unnest(ARRAY[window_end()]) e;
! 0A000 in a DSTREAM
SELECT DSTREAM e FROM (SELECT window_end() AS w, window_end() + interval '1 s' AS e FROM recent) q GROUP BY e, ROLLUP (w);
! 0A000 in a DSTREAM
