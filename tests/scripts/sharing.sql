CREATE STREAM s (k text, v integer, ts timestamp CQTIME);
DECLARE small CURSOR FOR SELECT sum(12 / v) FROM s < VISIBLE '2 s' ADVANCE '2 s' > WHERE v < 3;
DECLARE large CURSOR FOR SELECT sum(12 / v) FROM s < VISIBLE '4 s' ADVANCE '2 s' > WHERE v BETWEEN 3 AND 6;
DECLARE divided CURSOR FOR SELECT sum(12 / v) FROM s < VISIBLE '2 s' ADVANCE '2 s' > WHERE v <> 0 AND 6 / (v - 4) > 0;
SELECT kind, queries FROM tcq_operators WHERE queries > 1 ORDER BY kind;
> aggregate|3
> evaluate|3
> filter|3
> scan|3

-- A row that fails in a shared aggregate, or in a predicate, costs only the queries that would have met it alone.
INSERT INTO s VALUES ('a', 0, '2026-01-05 09:00:00'), ('a', 6, '2026-01-05 09:00:01'),
    ('a', 1, '2026-01-05 09:00:02'), ('a', 4, '2026-01-05 09:00:03'), ('a', 3, '2026-01-05 09:00:04');
FETCH ALL FROM small;
~ the tick at 2026-01-05 09:00:02 was skipped: division by zero
> 12
FETCH ALL FROM large;
> 2
> 5
FETCH ALL FROM divided;
~ the tick at 2026-01-05 09:00:04 was skipped: division by zero
> 2

-- One joins and one leaves in mid-window.
DECLARE newcomer CURSOR FOR SELECT sum(12 / v) FROM s < VISIBLE '2 s' ADVANCE '2 s' > WHERE v BETWEEN 3 AND 6;
~ partial
CLOSE small;
INSERT INTO s VALUES ('a', 6, '2026-01-05 09:00:05'), ('a', 9, '2026-01-05 09:00:06');
FETCH ALL FROM newcomer;
> 2
FETCH ALL FROM large;
> 9

-- State goes with its last query.
CLOSE large;
CLOSE divided;
SELECT queries, state_bytes > 0 FROM tcq_operators WHERE kind = 'aggregate';
> 1|t
CLOSE newcomer;
SELECT count(*) FROM tcq_operators;
> 0

-- Joins share the widest window, and each sees its own.
CREATE STREAM q (k text, bid integer, ts timestamp CQTIME);
DECLARE near CURSOR FOR SELECT v, bid FROM s < NOW > JOIN q < VISIBLE '2 s' > USING (k);
DECLARE far CURSOR FOR SELECT v, bid FROM s < NOW > JOIN q < VISIBLE '9 s' > USING (k) WHERE v > 1 ORDER BY bid;
SELECT queries FROM tcq_operators WHERE kind = 'join';
> 2
INSERT INTO q VALUES ('a', 10, '2026-01-05 09:00:07'), ('a', 20, '2026-01-05 09:00:11');
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:00:12'), ('a', 2, '2026-01-05 09:00:12');
ADVANCE STREAM q TO '2026-01-05 09:00:13';
FETCH ALL FROM near;
> 1|20
> 2|20
FETCH ALL FROM far;
> 2|10
> 2|20

-- The filter that lately discards more goes first, which is nearest the scan.
CREATE STREAM words (a text, b text, ts timestamp CQTIME);
DECLARE both_match CURSOR FOR SELECT a FROM words WHERE a LIKE '%x%' AND b LIKE '%x%';
INSERT INTO words SELECT 'x', 'o', '2026-01-05' FROM generate_series(1, 100000);
EXPLAIN ANALYZE both_match;
> Running: ...
> Waiting ...
> -> Evaluate: ...
>   -> Filter: "a" LIKE ...
>     -> Filter: "b" LIKE '%x%', lately passing 0.0% ...
>       -> Filter: ...
>         -> Scan: ...
INSERT INTO words SELECT 'o', 'x', '2026-01-05' FROM generate_series(1, 100000);
EXPLAIN ANALYZE both_match;
> Running: ...
> Waiting ...
> -> Evaluate: ...
>   -> Filter: "b" LIKE ...
>     -> Filter: "a" LIKE '%x%', lately passing 0.0% ...
>       -> Filter: ...
>         -> Scan: ...
