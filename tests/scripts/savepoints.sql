-- Going back to a savepoint undoes what came after it, and ends a failure.
CREATE TABLE t (id serial PRIMARY KEY, v integer, r double precision DEFAULT random());
SAVEPOINT outside;
! 25P01
BEGIN;
INSERT INTO t (v) VALUES (1);
CREATE TABLE kept AS SELECT r FROM t;
SAVEPOINT one;
UPDATE t SET v = 2;
CREATE TABLE undone (a integer);
SET application_name = 'undone';
SELECT 1 / 0;
! 22012
SELECT 1;
! 25P02
ROLLBACK TO one;
SELECT id, v, r = (SELECT r FROM kept) FROM t;
> 1|1|t
SHOW application_name;
>
SAVEPOINT two;
INSERT INTO t (id) VALUES (1);
! 23505
ROLLBACK TO SAVEPOINT two;
INSERT INTO t (v) VALUES (3);
RELEASE one;
COMMIT;
SELECT v FROM t ORDER BY id;
> 1
> 3
TABLE undone;
! 42P01

BEGIN;
SAVEPOINT a;
RELEASE a;
ROLLBACK TO a;
! 3B001
ROLLBACK;

-- Others see nothing of it meanwhile.
BEGIN;
DELETE FROM t WHERE v = 1;
SAVEPOINT a;
DELETE FROM t;
ROLLBACK TO a;
\session 2
SELECT count(*) FROM t;
> 2
\session 1
COMMIT;
SELECT v FROM t;
> 3

-- What was made by chance comes back as it was.
CREATE TABLE u (id uuid DEFAULT gen_random_uuid(), v integer PRIMARY KEY);
BEGIN;
INSERT INTO u (v) VALUES (5);
CREATE TABLE ids AS SELECT id FROM u;
SAVEPOINT a;
DELETE FROM u;
ROLLBACK TO a;
SELECT count(*) FROM u JOIN ids USING (id);
> 1
COMMIT;

-- A write that another session's commit could turn into a different one is not repeated.
BEGIN;
DELETE FROM u WHERE v = (SELECT min(v) FROM u) RETURNING v;
> 5
SAVEPOINT a;
\session 2
INSERT INTO u (v) VALUES (1);
\session 1
INSERT INTO u (v) VALUES (9);
ROLLBACK TO a;
! 40001
ROLLBACK;
INSERT INTO u (v) VALUES (7), (7) ON CONFLICT (v) DO UPDATE SET id = NULL;
! 21000
INSERT INTO u (v) VALUES (7), (5) ON CONFLICT (v) DO UPDATE SET id = NULL RETURNING v;
> ...
> ...
SELECT v, id IS NULL FROM u ORDER BY v;
> 1|f
> 5|t
> 7|f

-- Nor is a change to a definition that another session has made since.
CREATE VIEW w AS SELECT 1 AS n;
BEGIN;
CREATE OR REPLACE VIEW w AS SELECT 2 AS n;
SAVEPOINT a;
SELECT 1 / 0;
! 22012
\session 2
CREATE OR REPLACE VIEW w AS SELECT 3 AS n;
\session 1
ROLLBACK TO a;
COMMIT;
! 40001

-- Time is real time across a change of the clocks.
SET TIME ZONE 'America/New_York';
SELECT timestamptz '2024-03-10 12:00' - timestamptz '2024-03-09 12:00', date_trunc('hour', timestamptz '2024-11-03 05:30+00');
> 23:00:00|2024-11-03 01:00:00-04
SELECT 'Jul 4 2024 1:00 PM'::timestamptz;
> 2024-07-04 13:00:00-04

-- Settings.
BEGIN READ ONLY;
COMMIT AND CHAIN;
RESET ALL;
DELETE FROM t;
! 25006
ROLLBACK;
SET TIME ZONE 'Asia/Tokyo';
BEGIN READ ONLY;
SET LOCAL TimeZone = 'UTC';
SELECT current_setting('timezone'), set_config('my.tag', 'x', false);
> UTC|x
DELETE FROM t;
! 25006
ROLLBACK;
SHOW TimeZone;
> Asia/Tokyo
RESET ALL;
SHOW TimeZone;
> UTC
SET nothing = 1;
! 42704
SET server_version = '9';
! 55P02
SET statement_timeout = '1s';
SELECT max(md5(n::text)) FROM generate_series(1, 100000000000) AS n;
! 57014 statement timeout
DISCARD ALL;
DECLARE c CURSOR FOR SELECT 1;
DISCARD ALL;
FETCH c;
! 34000
SHOW statement_timeout;
> 0
