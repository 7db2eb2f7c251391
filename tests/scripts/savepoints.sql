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

-- Settings.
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
SET statement_timeout = '50ms';
SELECT max(md5(n::text)) FROM generate_series(1, 100000000000) AS n;
! 57014 statement timeout
DISCARD ALL;
DECLARE c CURSOR FOR SELECT 1;
DISCARD ALL;
FETCH c;
! 34000
SHOW statement_timeout;
> 0
