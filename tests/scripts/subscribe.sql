CREATE TABLE stock (item text PRIMARY KEY, qty integer);
CREATE TABLE moves (item text);
INSERT INTO stock VALUES ('nut', 1);
INSERT INTO moves VALUES ('nut'), ('nut');

-- The present rows come first, one for each copy.
DECLARE s CURSOR FOR SUBSCRIBE TO stock WITH (PROGRESS);
DECLARE m CURSOR FOR SUBSCRIBE moves;
DECLARE later CURSOR FOR SUBSCRIBE stock WITH (SNAPSHOT false);
DECLARE total CURSOR FOR SUBSCRIBE (SELECT sum(qty) FROM stock JOIN moves USING (item)) WITH (SNAPSHOT = off, PROGRESS true);
FETCH ALL s WITH (TIMEOUT '0 s');
> 1|nut|1
> 0|NULL|NULL
FETCH ALL m WITH (TIMEOUT '0 s');
> 1|nut
> 1|nut
FETCH ALL later WITH (TIMEOUT '0 s');
FETCH ALL total WITH (TIMEOUT '0 s');
> 0|NULL

-- A commit's changes are net, and its removals come first. A rollback has none.
BEGIN; UPDATE stock SET qty = 5; INSERT INTO stock VALUES ('bolt', 2), ('cog', 3); DELETE FROM stock WHERE item = 'cog'; COMMIT;
BEGIN; DELETE FROM stock; ROLLBACK;
UPDATE stock SET qty = qty;
FETCH ALL s WITH (TIMEOUT '0 s');
> -1|nut|1
> 1|bolt|2
> 1|nut|5
> 0|NULL|NULL
MOVE ALL later WITH (TIMEOUT '0 s');
= MOVE 3
DELETE FROM moves;
FETCH ALL m WITH (TIMEOUT '0 s');
> -1|nut
> -1|nut
FETCH ALL total WITH (TIMEOUT '0 s');
> -1|2
> 1|10
> 0|NULL
> -1|10
> 1|NULL
> 0|NULL
CLOSE ALL;

-- Rows that fail are left out, with a warning.
DECLARE s CURSOR FOR SUBSCRIBE (SELECT 10 / qty FROM stock WHERE item = 'nut');
UPDATE stock SET qty = 0;
FETCH ALL s WITH (TIMEOUT '0 s');
~ leaves out rows
> 1|2
> -1|2
CLOSE s;

-- A subscription would wait for its own transaction.
BEGIN;
INSERT INTO moves VALUES ('cog');
DECLARE s CURSOR FOR SUBSCRIBE moves;
! 25001 has written
ROLLBACK;

-- Nor does it start while another has writes that it did not see. No one follows the table by now, or it would.
\session 2
BEGIN;
INSERT INTO moves VALUES ('cog');
\session 1
SET statement_timeout = '100ms';
DECLARE s CURSOR FOR SUBSCRIBE moves WITH (SNAPSHOT false);
! 57014 timeout
RESET statement_timeout;
\session 2
COMMIT;
\session 1

-- It ends with what it reads, after the changes that came before.
DECLARE s CURSOR FOR SUBSCRIBE moves;
DROP TABLE moves;
FETCH ALL s;
> 1|cog
FETCH ALL s;
! 42P01 was dropped
CLOSE s;

SUBSCRIBE nothing;
! 42P01 does not exist
SUBSCRIBE stock WITH (SNAPSHOT maybe);
! 42601 true or false
SUBSCRIBE stock WITH (ENVELOPE);
! 22023 unrecognized option
SUBSCRIBE tcq_streams;
! 0A000 tcq_streams

-- Whatever builds a view anew comes as one commit, in the columns that each reader began with.
CREATE STREAM sales (item text, n integer, ts timestamp CQTIME) TYPE ARCHIVED;
INSERT INTO sales VALUES ('nut', 1, '2026-01-05 09:00'), ('bolt', 2, '2026-01-05 09:01');
CREATE MATERIALIZED VIEW sold AS SELECT item, sum(n) AS n FROM sales GROUP BY item;
CREATE ACTIVE TABLE last REPLACE AS SELECT item FROM sales < VISIBLE 1 ROWS >;
CREATE ACTIVE TABLE log APPEND AS SELECT * FROM CHANGES(sold);
DECLARE s CURSOR FOR SUBSCRIBE sold WITH (SNAPSHOT false);
DECLARE l CURSOR FOR SUBSCRIBE last;
REFRESH MATERIALIZED VIEW sold;
CREATE OR REPLACE MATERIALIZED VIEW sold AS SELECT item, sum(n * n) AS n, max(ts) FROM sales GROUP BY item;
DECLARE wide CURSOR FOR SELECT * FROM CHANGES(sold);
INSERT INTO sales VALUES ('nut', 0, '2026-01-05 09:02');
FETCH ALL s WITH (TIMEOUT '0 s');
> -1|bolt|2
> 1|bolt|4
FETCH ALL wide WITH (TIMEOUT '0 s');
> nut|1|2026-01-05 09:00:00|-1|...
> nut|1|2026-01-05 09:02:00|1|...
FETCH ALL l WITH (TIMEOUT '0 s');
> 1|bolt
> -1|bolt
> 1|nut
\restart
DECLARE s CURSOR FOR SUBSCRIBE (SELECT item FROM sold) WITH (SNAPSHOT false);
TRUNCATE sales CASCADE;
FETCH ALL s WITH (TIMEOUT '0 s');
> -1|bolt
> -1|nut
SELECT item, n, cqdiff FROM log ORDER BY cqtime, cqdiff, item;
> bolt|2|-1
> bolt|4|1
> bolt|4|-1
> nut|1|-1

-- A view that stops ends its subscriptions.
CREATE TABLE texts (t text);
SET max_state = '1MB';
CREATE MATERIALIZED VIEW small AS SELECT DISTINCT t FROM texts;
RESET max_state;
DECLARE ended CURSOR FOR SUBSCRIBE small;
CREATE MATERIALIZED VIEW net AS SELECT sum(cqdiff) FROM CHANGES(small);
INSERT INTO texts VALUES ('a');
INSERT INTO texts SELECT repeat(n::text, 1000) FROM generate_series(1000, 2000) n;
MOVE 2000 ended;
FETCH ended;
! 55000 has stopped
SUBSCRIBE small;
! 55000 has stopped
SELECT * FROM CHANGES(small);
! 53400 max_state
REFRESH MATERIALIZED VIEW net;
! 55000 "changes(small)" has no archive
TRUNCATE texts;
INSERT INTO texts VALUES ('b'), ('c');
REFRESH MATERIALIZED VIEW small;
TABLE net;
> 2

-- So does an active table.
SET max_state = '1MB';
CREATE ACTIVE TABLE longest REPLACE AS SELECT length(string_agg(t, '')) AS n FROM CHANGES(texts) < VISIBLE '1 day' >;
RESET max_state;
CLOSE ALL;
DECLARE s CURSOR FOR SUBSCRIBE longest;
SELECT query FROM tcq_queries JOIN tcq_queues q ON q.name = 'results of ' || tcq_queries.name;
> SUBSCRIBE longest
INSERT INTO texts SELECT repeat('a', 2000000);
MOVE 2 s;
FETCH s;
! 55000 has stopped
