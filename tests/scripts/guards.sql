-- Wherever planning moves a condition or a constant, the answer is that of the query as written.
CREATE STREAM s (k text, v integer, at timestamp CQTIME);

DECLARE either CURSOR FOR SELECT k FROM s < VISIBLE '5 s' ADVANCE '5 s' > WHERE v = 0 OR 10 / v > 1;
DECLARE nested CURSOR FOR SELECT k FROM s < NOW > WHERE (k = '1' AND k::integer = 1) OR k = 'x';
DECLARE negated CURSOR FOR SELECT k FROM s < NOW > WHERE NOT (v <> 0 AND 10 / v > 1);
DECLARE groups CURSOR FOR SELECT k FROM s < VISIBLE '5 s' ADVANCE '5 s' > GROUP BY k HAVING sum(v) <> 0 AND 10 / sum(v) > 1;
DECLARE rolled CURSOR FOR SELECT 'a' AS z, count(*) FROM s < VISIBLE '5 s' ADVANCE '5 s' > GROUP BY ROLLUP (z) ORDER BY 1;
DECLARE by_test CURSOR FOR SELECT v > 0, median(v) FROM s < VISIBLE '5 s' ADVANCE '5 s' > GROUP BY v > 0 HAVING v > 0;
DECLARE in_parentheses CURSOR FOR SELECT k, count(*) FROM s < VISIBLE '5 s' ADVANCE '5 s' > GROUP BY (k) ORDER BY 1;
DECLARE converted CURSOR FOR SELECT k FROM s < VISIBLE '5 s' ADVANCE '5 s' > WHERE v = 1 GROUP BY k HAVING max(k)::integer > 0;

INSERT INTO s VALUES ('1', 1, '2026-01-05 09:00:01'), ('x', 0, '2026-01-05 09:00:02');
ADVANCE STREAM s TO '2026-01-05 09:00:05';

FETCH ALL FROM either WITH (TIMEOUT 0);
> 1
> x
FETCH ALL FROM nested WITH (TIMEOUT 0);
> 1
> x
FETCH ALL FROM negated WITH (TIMEOUT 0);
> x
FETCH ALL FROM groups WITH (TIMEOUT 0);
> 1
FETCH ALL FROM rolled WITH (TIMEOUT 0);
> a|2
> NULL|2
FETCH ALL FROM by_test WITH (TIMEOUT 0);
> t|1...
FETCH ALL FROM in_parentheses WITH (TIMEOUT 0);
> 1|1
> x|1
FETCH ALL FROM converted WITH (TIMEOUT 0);
> 1
SELECT count(*) FROM tcq_errors;
> 0
