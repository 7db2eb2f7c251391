-- Patterns and text functions in standing queries and stored definitions.
CREATE TABLE rules (pattern text, code varchar(3) CHECK (code ~ '\y(é|éa)\y|^\d'), shown text DEFAULT 1e15::real::text);
CREATE STREAM s (t text, code varchar(3), unit text GENERATED ALWAYS AS (substring(t FROM '\d+(m|ms|s)')) STORED, ts timestamp CQTIME);

-- Spaces past a varchar's length are cut, however the value comes.
INSERT INTO rules (pattern, code) VALUES ('^\w+ \d', 'é     ');
INSERT INTO rules (pattern, code) SELECT 's$', '12' || '    ';
UPDATE rules SET code = code || '  ';
INSERT INTO rules (code) VALUES ('123 4');
! 22001 too long
\crash
INSERT INTO rules (code) VALUES ('éb');
! 23514
SELECT code || '|', shown FROM rules ORDER BY 1;
> 12 ||1e+15
> é  ||1e+15

DECLARE units CURSOR FOR SELECT upper(t), code || '|', unit FROM s WHERE t ~ '\m\d';
DECLARE ruled CURSOR FOR SELECT t, pattern FROM s JOIN rules ON t ~ pattern;
INSERT INTO s (t, code, ts) VALUES ('größe 250m', 'a     ', '2025-03-03 10:00:00'), ('é250ms', NULL, '2025-03-03 10:00:01');
\send
s
1ms,b      ,2025-03-03 10:00:02
\end
> OK accepted=1 ...
FETCH ALL FROM units WITH (TIMEOUT '0 s');
> GRÖßE 250M|a  ||m
> 1MS|b  ||ms
FETCH ALL FROM ruled WITH (TIMEOUT '0 s');
> größe 250m|^\w+ \d
> é250ms|s$
> 1ms|s$

-- What might get another answer than PostgreSQL's is refused.
SELECT 'aa' ~ '(a)\1';
! 0A000 back-reference
SELECT 'a' ~ p FROM (VALUES ('\ya')) v (p);
! 0A000 only as a constant
SELECT regexp_replace('ms', p, '') FROM (VALUES ('m|ms')) v (p);
! 0A000 only as a constant
SELECT coalesce(c, 'unknown') FROM (VALUES ('a'::char(2))) v (c);
! 0A000 another length
