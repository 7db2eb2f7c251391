-- A feed's JSON keeps its numbers: in json and jsonb columns, in arrays, and through standing queries.
CREATE STREAM orders (ts timestamp CQTIME, doc jsonb, raw json, mixed text[], docs jsonb[]);
DECLARE whole CURSOR FOR SELECT doc, raw -> 'p', mixed, docs[1], docs[2] FROM orders;
DECLARE by_key CURSOR FOR SELECT key, sum(value::numeric(30, 9))::numeric(30, 9)
FROM orders < VISIBLE '1 minute' ADVANCE '1 minute' >, jsonb_each(doc) GROUP BY key ORDER BY key;
\send
COPY orders FROM STDIN (FORMAT json)
{"ts": "2026-01-05 09:00:00", "doc": {"p": 1, "p": 1234567890.123456789, "n": 1e2}, "raw": {"p": [1.50,1e2]}}
{"ts": "2026-01-05 09:00:01", "doc": {"p": 0.000000001}, "mixed": ["a", 1.50, [1,2]], "docs": ["a", {"x":1.0}]}
{"ts": "2026-01-05 09:00:02", "doc": 1e999999}
\advance 2026-01-05 09:01:00
\end
> ERROR line 3: invalid input syntax for type jsonb: "1e999999" (column "doc")
> OK accepted=2 rejected=1 late=0 duplicate=0 shed=0
FETCH ALL FROM whole;
> {"n": 100, "p": 1234567890.123456789}|[1.50,1e2]|NULL|NULL|NULL
> {"p": 0.000000001}|NULL|{a,1.50,"[1,2]"}|"a"|{"x": 1.0}
FETCH ALL FROM by_key;
> n|100.000000000
> p|1234567890.123456790

-- A check can look into jsonb.
CREATE TABLE settings (doc jsonb CHECK (doc - 'x' ? 'n' AND (doc -> 'n')::integer > 0));
INSERT INTO settings VALUES ('{"n": 1}');
INSERT INTO settings VALUES ('{"n": 0.4}');
! 23514

-- DuckDB would answer these otherwise than PostgreSQL.
SELECT ARRAY[ARRAY[1], ARRAY[2]]::text;
! 0A000
SELECT (ARRAY[1, 2])[1:2][1];
! 0A000
SELECT json_object('{a}', '{b}');
! 0A000
