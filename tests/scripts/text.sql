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
SELECT 'aa' ~ p FROM (VALUES ('(a)\1')) v (p);
! 0A000 back-reference
SELECT convert_to('a', 'LATIN1');
! 0A000 only the encoding UTF8

-- A char(n) beside a constant is a bpchar. Standing queries tell its values apart without their padding.
CREATE STREAM coded (code char(4), ts timestamp CQTIME);
CREATE STREAM named AS SELECT coalesce(code, 'n/a') AS name, ts FROM coded;
DECLARE grouped CURSOR FOR SELECT name::text, count(*) FROM named <VISIBLE '2 s' ADVANCE '1 s'> GROUP BY name;
DECLARE once CURSOR FOR SELECT count(*) FROM (SELECT DISTINCT name FROM named <VISIBLE '2 s' ADVANCE '1 s'>) d;
DECLARE paired CURSOR FOR SELECT count(*) FROM named <PARTITION BY name VISIBLE 2 ROWS ADVANCE 2 ROWS>;
DECLARE counted CURSOR FOR SELECT concat(name, '|'), count(*) OVER (PARTITION BY name ORDER BY ts ROWS 5 PRECEDING) FROM named;
INSERT INTO coded VALUES ('n/a', '2025-01-01 00:00:00.1'), (NULL, '2025-01-01 00:00:00.2'), ('a', '2025-01-01 00:00:01.2');
FETCH ALL FROM grouped WITH (TIMEOUT '0 s');
> n/a|2
FETCH ALL FROM once WITH (TIMEOUT '0 s');
> 1
FETCH ALL FROM paired WITH (TIMEOUT '0 s');
> 2
FETCH ALL FROM counted WITH (TIMEOUT '0 s');
> n/a ||1
> n/a||2
> a   ||1
CREATE TABLE keyed (name bpchar PRIMARY KEY);
! 0A000 a key on a bpchar
