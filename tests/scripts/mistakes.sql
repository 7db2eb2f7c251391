CREATE STREAM s (v integer, ts timestamp CQTIME);
CREATE TABLE t (v integer);

CREATE STREAM bad (v integer);
! 42P16 no CQTIME column
CREATE STREAM bad (v integer CQTIME);
! 42P16 must be a timestamp
CREATE STREAM bad (cqseq bigint, ts timestamp CQTIME);
! 42701 reserved
CREATE STREAM bad (a integer, "A" integer, ts timestamp CQTIME);
! 42701 only in case
CREATE STREAM bad (v integr, ts timestamp CQTIME);
! 42704
CREATE STREAM bad (v integer DEFAULT 'many', ts timestamp CQTIME);
! 22P02
CREATE STREAM bad (ts timestamp CQTIME SLACK '-1 s');
! 22023
CREATE STREAM bad (ts timestamp CQTIME) WITH (colour = '1');
! 22023 unrecognized option
CREATE STREAM nowhere.bad (ts timestamp CQTIME);
! 3F000
CREATE STREAM t (ts timestamp CQTIME);
! 42P07
CREATE STREAM IF NOT EXISTS s (ts timestamp CQTIME);
~ already exists
CREATE STREAM bad AS SELECT * FROM t;
! 42809 reads no stream
CREATE STREAM bad (a integer) AS SELECT v, v FROM s;
! 42P16
CREATE ACTIVE TABLE bad AS SELECT * FROM s;
! 42601 APPEND
CREATE ACTIVE TABLE bad APPEND AS SELECT v, v FROM s;
! 42701
CREATE TABLE bad AS SELECT * FROM s;
! 42809 CREATE ACTIVE TABLE
INSERT INTO t SELECT v FROM s;
! 42809 live stream
DROP TABLE s;
! 42809 Use DROP STREAM
UPDATE s SET v = 1;
! 42809 append-only
ADVANCE STREAM s TO 'soon';
! 22007
ADVANCE STREAM s BY '1 s';
! 55000 no row

-- A query's mistakes are found when it is made, not at its first tick.
DECLARE c CURSOR FOR SELECT count(*) FROM s < VISIBEL '1 s' ADVANCE '1 s' >;
! 42601 A window is written like
DECLARE c CURSOR FOR SELECT count(*) FROM s < VISIBLE '1 s' ADVANCE '1 s';
! 42601
DECLARE c CURSOR FOR SELECT count(*) FROM s < VISIBLE '1 fortnight' ADVANCE '1 s' >;
! 22007
DECLARE c CURSOR FOR SELECT count(*) FROM s < VISIBLE '1 s' ADVANCE '-1 s' >;
! 22023
DECLARE c CURSOR FOR SELECT count(*) FROM t < VISIBLE '1 s' ADVANCE '1 s' >;
! 42809 not a stream
DECLARE c CURSOR FOR SELECT v, count(*) FROM s < VISIBLE '1 s' ADVANCE '1 s' >;
! 42803
DECLARE c CURSOR FOR SELECT v, advance_agg(ts) FROM s < VISIBLE '1 s' ADVANCE '1 s' >;
! 42803
DECLARE c CURSOR FOR SELECT sum(ts) FROM s < VISIBLE '1 s' ADVANCE '1 s' >;
! 42883
SELECT window_end() FROM t;
! 42P20
SELECT 'unfinished;
! 42601
SELEC 1;
! 42601 at or near "SELEC"
