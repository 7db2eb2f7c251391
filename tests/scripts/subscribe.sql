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
