-- Stream order is by CQTIME, and then by cqseq. In that order the rows below spell abcdefg, but a, c and e come last.
CREATE STREAM s (k integer, v text, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE TABLE sites (k integer PRIMARY KEY, site text);
INSERT INTO sites VALUES (1, 'north'), (2, 'north');
CREATE MATERIALIZED VIEW ends AS SELECT first(v) AS f, last(v) AS l FROM s;
CREATE MATERIALIZED VIEW ends_by_site AS SELECT site, first(v) AS f, last(v) AS l FROM s JOIN sites USING (k) GROUP BY 1;
CREATE MATERIALIZED VIEW spelled AS SELECT string_agg(v, '') AS word, array_agg(k) AS keys FROM (SELECT k, v FROM s) t;
~ its state may grow
CREATE MATERIALIZED VIEW numbered AS SELECT v, row_number() OVER (ORDER BY k) AS n FROM s;
~ its state may grow
CREATE MATERIALIZED VIEW oldest AS SELECT v FROM s ORDER BY k LIMIT 2;
CREATE MATERIALIZED VIEW one_each AS SELECT DISTINCT ON (k) k, v FROM s;
CREATE MATERIALIZED VIEW minute_by_site AS SELECT site, first(v) AS f, last(v) AS l
FROM s < VISIBLE '1 min' ADVANCE '30 sec' > JOIN sites USING (k) GROUP BY 1;
CREATE ACTIVE TABLE latest REPLACE AS SELECT k, first(v) AS f, last(v) AS l FROM s GROUP BY k;
~ its state may grow
CREATE ACTIVE TABLE latest_by_site REPLACE AS SELECT site, first(v) AS f, last(v) AS l FROM s JOIN sites USING (k) GROUP BY 1;
~ its state may grow
CREATE ACTIVE TABLE arrivals REPLACE AS SELECT first(v ORDER BY cqseq) AS f, last(v ORDER BY cqseq) AS l FROM s;
~ its state may grow
CREATE ACTIVE TABLE bars APPEND AS SELECT first(v) AS f, last(v) AS l, last(v) FILTER (WHERE v < 'f') AS early,
last(v ORDER BY cqseq) AS arrived FROM s < VISIBLE '1 min' ADVANCE '1 min' >;
CREATE ACTIVE TABLE words APPEND AS SELECT string_agg(v, '') AS word FROM s < VISIBLE '1 min' ADVANCE '1 min' >;
CREATE STREAM minutes AS SELECT v FROM s < VISIBLE '1 min' ADVANCE '1 min' >;
CREATE ACTIVE TABLE passed_on APPEND AS SELECT string_agg(v, '') AS word FROM minutes < VISIBLE '1 min' ADVANCE '1 min' >;
CREATE VIEW minute AS SELECT * FROM s < VISIBLE '1 min' ADVANCE '1 min' >;
CREATE STREAM halves AS SELECT v FROM minute WHERE k = 1 UNION ALL SELECT v FROM minute WHERE k = 2;
CREATE ACTIVE TABLE united APPEND AS SELECT string_agg(v, '') AS word FROM halves < VISIBLE '1 min' ADVANCE '1 min' >;
INSERT INTO s VALUES (1, 'b', '2026-01-05 09:00:10'), (2, 'd', '2026-01-05 09:00:20'),
(1, 'f', '2026-01-05 09:00:40'), (2, 'g', '2026-01-05 09:00:40');
INSERT INTO s VALUES (1, 'a', '2026-01-05 09:00:05'), (1, 'c', '2026-01-05 09:00:10');
\restart
INSERT INTO s VALUES (2, 'e', '2026-01-05 09:00:20');
ADVANCE STREAM s TO '2026-01-05 09:01';

-- Materialized views.
SELECT * FROM ends;
> a|g
SELECT * FROM ends_by_site;
> north|a|g
SELECT * FROM spelled;
> abcdefg|{1,1,1,2,2,1,2}
SELECT string_agg(v, '' ORDER BY n) FROM numbered;
> abcfdeg
SELECT * FROM oldest ORDER BY v;
> a
> b
SELECT * FROM one_each ORDER BY k;
> 1|a
> 2|d
SELECT * FROM minute_by_site;
> north|a|g

-- Running aggregates.
SELECT * FROM latest ORDER BY k;
> 1|a|f
> 2|d|g
SELECT * FROM latest_by_site;
> north|a|g
SELECT * FROM arrivals;
> b|e

-- Time windows, and what reads their results.
SELECT f, l, early, arrived FROM bars;
> a|g|e|e
SELECT word FROM words;
> abcdefg
SELECT word FROM passed_on;
> abcdefg
SELECT word FROM united;
> abcdefg

-- History, which is read by time.
DECLARE replayed CURSOR FOR SELECT first(v), last(v), last(v ORDER BY cqseq)
FROM s < VISIBLE '1 min' ADVANCE '1 min' START AT '2026-01-05 09:00' >;
FETCH 2 FROM replayed;
> NULL|NULL|NULL
> a|g|e

-- The archive.
SELECT first(v), last(v), string_agg(v, ''), array_agg(k), last(v ORDER BY cqseq) FROM s;
> a|g|abcdefg|{1,1,1,2,2,1,2}|e
SELECT site, string_agg(v, '' ORDER BY k DESC) FROM sites JOIN s USING (k) GROUP BY 1;
> north|degabcf
WITH some_rows AS (SELECT v FROM s WHERE k = 1) SELECT string_agg(v, '') FROM some_rows;
> abcf
SELECT string_agg(v, '') FROM (SELECT v FROM s ORDER BY v DESC) sorted;
> gfedcba
SELECT string_agg(v, '') FROM (SELECT v FROM s WHERE k = 2 UNION ALL SELECT v FROM s WHERE k = 1) sides;
> degabcf
SELECT string_agg(x, '') FROM (SELECT unnest(ARRAY[v, '-', upper(v)]) AS x FROM s WHERE v < 'd') parts;
> a-Ab-Bc-C
SELECT string_agg(x, '') FROM s, unnest(ARRAY[v, '-']) x WHERE v < 'd';
> a-b-c-
SELECT k, (SELECT last(v) FROM s WHERE s.k = sites.k) FROM sites ORDER BY 1;
> 1|f
> 2|g
SELECT ARRAY(SELECT v FROM s);
> {a,b,c,d,e,f,g}
SELECT before FROM (SELECT v, lag(v) OVER () AS before FROM s) t WHERE v = 'd';
> c
CREATE TABLE copied AS SELECT last(v) FROM s;
INSERT INTO copied SELECT first(v) FROM s;
SELECT * FROM copied;
> g
> a

-- The archive, beside a live stream.
CREATE STREAM asks (k integer, ts timestamp CQTIME);
DECLARE looked_up CURSOR FOR SELECT (SELECT string_agg(v, '') FROM s WHERE s.k = asks.k) FROM asks;
INSERT INTO asks VALUES (1, '2026-01-05 10:00');
FETCH ALL FROM looked_up;
> abcf

-- Rows that wait have no cqseq yet, and go by arrival.
CREATE STREAM slow (v text, ts timestamp CQTIME SLACK '1 hour') TYPE ARCHIVED;
INSERT INTO slow VALUES ('z', '2026-01-05 09:01'), ('y', '2026-01-05 09:01'), ('x', '2026-01-05 09:00');
SELECT string_agg(v, ''), last(v) FROM slow;
> xzy|y
