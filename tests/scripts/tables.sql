CREATE TABLE t (id integer PRIMARY KEY, "Name" varchar(3) NOT NULL DEFAULT 'x', price numeric(6, 2) CHECK (price >= 0));
INSERT INTO t VALUES (1, 'one', 1.5), (2, DEFAULT, 2.255);
= INSERT 0 2
INSERT INTO t (id) SELECT n FROM generate_series(3, 4) AS n RETURNING id, "Name";
> 3|x
> 4|x
= INSERT 0 2
INSERT INTO t AS old VALUES (1, 'uno', 2) ON CONFLICT (id) DO UPDATE SET price = old.price + excluded.price;
INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING;
= INSERT 0 0
UPDATE t SET price = v.p, "Name" = DEFAULT FROM (VALUES (3, 9)) AS v (i, p) WHERE id = v.i;
= UPDATE 1
DELETE FROM t USING t AS other WHERE t.id = other.id + 1 AND t.price IS NULL RETURNING t.id;
> 4
SELECT * FROM t ORDER BY id;
> 1|one|3.50
> 2|x|2.26
> 3|x|9.00

INSERT INTO t VALUES (1);
! 23505
INSERT INTO t VALUES (5, 'four');
! 22001 character varying(3)
INSERT INTO t VALUES (5, NULL);
! 23502
UPDATE t SET price = -1;
! 23514
SELECT name FROM t;
! 42703 Perhaps you meant the column "Name"
SELECT id FROM t, t AS u;
! 42702
SELECT id, count(*) FROM t;
! 42803
SELECT nothing(id) FROM t;
! 42883

-- Tables are transactional, DDL included. Others see commits only, and a reader sees each new commit.
BEGIN;
CREATE TABLE copy_of AS SELECT id FROM t;
= SELECT 3
DELETE FROM t WHERE id = 1;
\session 2
BEGIN;
SELECT count(*) FROM t;
> 3
\session 1
SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM copy_of);
> 2|3
COMMIT;
\session 2
SELECT count(*) FROM t JOIN copy_of USING (id);
> 2
DROP TABLE copy_of;
SELECT 1 / 0;
! 22012
SELECT 1;
! 25P02
COMMIT;
= ROLLBACK
TRUNCATE copy_of;

-- Statements sent together fail together.
INSERT INTO copy_of VALUES (1); SELECT 1 / 0;
! 22012
SELECT count(*) FROM copy_of;
> 0

-- Two sessions cannot both create one name.
BEGIN;
CREATE TABLE raced (a integer);
\session 1
CREATE TABLE raced (b integer);
\session 2
COMMIT;
! 42P07
SELECT b FROM raced;

-- Streams are not transactional, and cannot rest on what may be rolled back.
BEGIN;
CREATE STREAM s (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
INSERT INTO s VALUES (1, '2026-01-05');
ROLLBACK;
~ they stay
SELECT v FROM s;
> 1
BEGIN;
INSERT INTO raced VALUES (1);
INSERT INTO s VALUES (1, '2026-01-05');
INSERT INTO raced SELECT count(*) FROM s;
! 25001 would not see
ROLLBACK;
~ they stay
BEGIN;
CREATE TABLE fresh (v integer);
CREATE ACTIVE TABLE joined APPEND AS SELECT v FROM s < NOW > JOIN fresh USING (v);
! 25001 COMMIT first
ROLLBACK;
CREATE TABLE fresh (v integer); CREATE ACTIVE TABLE joined APPEND AS SELECT v FROM s < NOW > JOIN fresh USING (v);
INSERT INTO fresh VALUES (2); INSERT INTO s VALUES (2, '2026-01-06');
SELECT * FROM joined;
> 2

-- Names that differ in schema or in case are different.
CREATE SCHEMA other;
CREATE TABLE other.t AS SELECT 'other' AS what;
CREATE TABLE "T" AS SELECT 'capital' AS what;
SELECT other.t.what, "T".what FROM other.t, "T";
> other|capital
DROP SCHEMA other;
! 2BP01 table other.t
DROP SCHEMA other CASCADE;
~ table other.t
DROP TABLE IF EXISTS other.t;
~ skipping

-- A cursor over a one-time query ends with its transaction, unless it is held.
BEGIN;
DECLARE brief CURSOR FOR SELECT 1;
DECLARE held CURSOR WITH HOLD FOR SELECT * FROM generate_series(1, 5);
COMMIT;
FETCH brief;
! 34000
MOVE 2 IN held;
= MOVE 2
FETCH FORWARD 5 FROM held;
> 3
> 4
> 5
