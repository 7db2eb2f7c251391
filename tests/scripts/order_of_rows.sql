-- Whatever takes rows as they come gets them in one order, however they were batched.
CREATE STREAM s (id integer, words text, v integer, ts timestamp CQTIME);
CREATE VIEW minute AS SELECT * FROM s < VISIBLE '1 min' ADVANCE '1 min' >;
CREATE TABLE weights AS VALUES (2), (1);
DECLARE split CURSOR FOR SELECT regexp_split_to_table(words, ' ') FROM s;
DECLARE in_from CURSOR FOR SELECT string_agg(word, ' ') FROM minute, unnest(string_to_array(words, ' ')) word;
DECLARE in_list CURSOR FOR SELECT array_agg(n) FROM (SELECT generate_series(id, 1, -1) AS n FROM minute) counted;
DECLARE in_array CURSOR FOR SELECT ARRAY(SELECT unnest(ARRAY[9, id]) FROM minute);
DECLARE joined CURSOR FOR SELECT array_agg(n) FROM (SELECT id * 10 - column1 AS n FROM minute, weights) pairs;
DECLARE nested CURSOR FOR
WITH a AS (SELECT * FROM minute ORDER BY id DESC), b AS (SELECT * FROM a WHERE id > 0) SELECT array_agg(id) FROM b;
DECLARE subtotals CURSOR FOR SELECT v, count(*), row_number() OVER () FROM minute GROUP BY ROLLUP (v) ORDER BY 3;
DECLARE firsts CURSOR FOR SELECT RSTREAM first_value(v) IGNORE NULLS OVER (), first_value(id ORDER BY id DESC) OVER () FROM minute;
DECLARE wrapped CURSOR FOR RSTREAM ((SELECT id FROM minute ORDER BY id DESC LIMIT 2) ORDER BY id LIMIT 1);
INSERT INTO s VALUES (1, 'the fox', NULL, '2026-01-05'), (2, 'was quick', 7, '2026-01-05'), (3, NULL, 7, '2026-01-05');
ADVANCE STREAM s BY '1 min';
FETCH ALL FROM split;
> the
> fox
> was
> quick
FETCH ALL FROM in_from;
> the fox was quick
FETCH ALL FROM in_list;
> {1,2,1,3,2,1}
FETCH ALL FROM in_array;
> {9,1,9,2,9,3}
FETCH ALL FROM joined;
> {9,8,19,18,29,28}
FETCH ALL FROM nested;
> {3,2,1}
FETCH ALL FROM subtotals;
> 7|2|1
> NULL|1|2
> NULL|3|3
FETCH ALL FROM firsts;
> 7|3
> 7|3
> 7|3
FETCH ALL FROM wrapped;
> 2

-- Several calls take one subquery's order, whose keys it hands on once. A subquery that planning copies reads one window.
CREATE STREAM copied (v integer, x integer, ts timestamp CQTIME);
CREATE FUNCTION twice(a integer) RETURNS integer RETURN a + a;
DECLARE ends CURSOR FOR SELECT first(v), last(v), array_agg(v)
FROM (SELECT * FROM copied < VISIBLE '1 min' ADVANCE '1 min' > ORDER BY x LIMIT 3) lowest;
DECLARE doubled CURSOR FOR SELECT v, twice((SELECT sum(v)::integer FROM copied < VISIBLE 2 ROWS >)) FROM copied < NOW >;
INSERT INTO copied VALUES (4, 1, '2026-01-05'), (3, 0, '2026-01-05'), (2, 1, '2026-01-05'), (1, 1, '2026-01-05');
ADVANCE STREAM copied BY '1 min';
FETCH ALL FROM ends;
> 3|2|{3,4,2}
FETCH ALL FROM doubled;
> 4|8
> 3|14
> 2|10
> 1|6
