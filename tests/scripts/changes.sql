CREATE TABLE stock (item text PRIMARY KEY, qty integer);
INSERT INTO stock VALUES ('nut', 1);
CREATE MATERIALIZED VIEW total AS SELECT sum(qty) AS qty FROM stock;

-- CHANGES starts now, and is a live stream wherever one can stand.
DECLARE c CURSOR FOR SELECT item, stock.qty, cqdiff, cqtime BETWEEN now() - interval '1 hour' AND now() + interval '1 hour' FROM CHANGES(public.stock);
DECLARE w CURSOR FOR SELECT sum(qty * cqdiff) FROM CHANGES(total) < VISIBLE 2 ROWS ADVANCE 2 ROWS >;
CREATE STREAM history TYPE ARCHIVED AS SELECT * FROM changes(stock) AS s WHERE s.qty > 0;
CREATE ACTIVE TABLE moved REPLACE AS SELECT item, count(*) AS n FROM CHANGES(stock) c < VISIBLE '1 day' > GROUP BY item;
CREATE MATERIALIZED VIEW removals AS SELECT count(*) AS n FROM CHANGES(moved) WHERE cqdiff < 0 AND item = 'nut';
CREATE MATERIALIZED VIEW latest AS SELECT c.item, c.cqdiff, s.qty FROM CHANGES(stock) c < VISIBLE 2 ROWS > LEFT JOIN stock s USING (item);
UPDATE stock SET qty = 5;
BEGIN; INSERT INTO stock VALUES ('cog', 1); DELETE FROM stock WHERE item = 'cog'; COMMIT;
FETCH ALL c WITH (TIMEOUT '0 s');
> nut|1|-1|t
> nut|5|1|t
FETCH ALL w WITH (TIMEOUT '0 s');
> 4
SELECT name FROM tcq_streams;
> history

-- What reads it goes on after a crash, with its windows.
\crash
INSERT INTO stock VALUES ('bolt', 2);
DELETE FROM stock WHERE item = 'nut';
SELECT item, qty, cqdiff FROM history ORDER BY cqseq;
> nut|1|-1
> nut|5|1
> bolt|2|1
> nut|5|-1
SELECT * FROM moved ORDER BY item;
> bolt|1
> nut|3
SELECT * FROM latest ORDER BY item;
> bolt|1|2
> nut|-1|NULL
TABLE removals;
> 1
TABLE tcq_errors;

DECLARE s CURSOR FOR SUBSCRIBE (SELECT item FROM CHANGES(stock) < VISIBLE 1 ROWS >) WITH (SNAPSHOT false);

-- Time windows close by the wall clock.
DECLARE t CURSOR FOR SELECT item FROM CHANGES(stock) < VISIBLE '100 milliseconds' ADVANCE '100 milliseconds' >;
INSERT INTO stock VALUES ('pin', 0);
FETCH 1 t WITH (TIMEOUT '10 s');
> pin
FETCH ALL s WITH (TIMEOUT '0 s');
> 1|pin
CLOSE ALL;

DROP TABLE stock;
! 2BP01 history
DROP STREAM history;
DROP ACTIVE TABLE moved CASCADE;
~ cascades
DROP MATERIALIZED VIEW total, latest;

-- With its last reader gone, the table is not followed, so a new one must wait for a transaction that has written it.
\session 2
BEGIN;
DELETE FROM stock;
DECLARE c CURSOR FOR SELECT * FROM CHANGES(stock);
! 25001 has written
ROLLBACK;
BEGIN;
DELETE FROM stock;
\session 1
SET statement_timeout = '200ms';
DECLARE c CURSOR FOR SELECT * FROM CHANGES(stock);
! 57014 timeout
CREATE ACTIVE TABLE log APPEND AS SELECT * FROM CHANGES(stock);
! 57014 timeout
RESET statement_timeout;
\session 2
ROLLBACK;
\session 1
CREATE ACTIVE TABLE log APPEND AS SELECT * FROM CHANGES(stock);

CREATE VIEW plain AS TABLE stock;
SELECT * FROM CHANGES(plain);
! 0A000 MATERIALIZED VIEW
SELECT * FROM CHANGES(log);
! 42701 cqdiff
SELECT * FROM CHANGES('stock');
! 42601 name of a table
SELECT * FROM CHANGES(nothing);
! 42P01 does not exist
INSERT INTO stock SELECT item, qty FROM CHANGES(stock);
! 42809

DECLARE c CURSOR FOR SELECT * FROM CHANGES(stock);
DROP TABLE stock CASCADE;
~ cascades
FETCH c;
! 42P01 was dropped
