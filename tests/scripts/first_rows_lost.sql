-- A crash before a query's first tick is reported like any other that costs it rows.
CREATE STREAM s (v integer, ts timestamp CQTIME);
CREATE ACTIVE TABLE sums APPEND AS SELECT sum(v) FROM s < VISIBLE '1 minute' ADVANCE '1 minute' >;
CREATE STREAM idle (v integer, ts timestamp CQTIME);
CREATE ACTIVE TABLE untouched APPEND AS SELECT sum(v) FROM idle < VISIBLE '1 minute' ADVANCE '1 minute' >;
INSERT INTO s VALUES (1, '2026-01-05 09:00:10');
\crash
SELECT query, tick, sqlstate FROM tcq_errors;
> sums|2026-01-05 09:01:00|XX001
DROP STREAM s CASCADE;
~ drop cascades

-- So is one that takes rows which waited for a query's other stream.
CREATE STREAM early (v integer, ts timestamp CQTIME);
CREATE ACTIVE TABLE pairs APPEND AS SELECT v FROM early < VISIBLE '1 hour' > JOIN idle < NOW > USING (v);
INSERT INTO early VALUES (1, '2026-01-05 09:00:10');
\crash
SELECT query, sqlstate FROM tcq_errors WHERE query <> 'sums';
> pairs|XX001
DROP STREAM early CASCADE;
~ drop cascades

-- And one that takes rows which waited out a slack.
CREATE STREAM slow (v integer, ts timestamp CQTIME SLACK '1 hour');
INSERT INTO slow VALUES (1, '2026-01-05 09:00:10');
\crash
SELECT query, sqlstate FROM tcq_errors WHERE query NOT IN ('sums', 'pairs');
> slow|XX001
