-- A heartbeat with a mistyped year is refused, and costs only itself.
CREATE STREAM s (v integer, ts timestamptz CQTIME) TYPE ARCHIVED WITH (retention = '6 hours', lateness = '0');
CREATE ACTIVE TABLE copied APPEND WITH (retention = '6 hours') AS SELECT v FROM s < NOW >;
INSERT INTO s VALUES (1, now() - interval '1 hour'), (2, now());
ADVANCE STREAM s TO '2162-01-05';
! 22008 2162-01-05 00:00:00 is more than max_ahead (1 day) past the wall clock
ADVANCE STREAM s BY '2 days';
! 22008 max_ahead
CREATE STREAM queued (v integer, ts timestamp CQTIME) ON OVERLOAD SPOOL;
\send
queued
1,2026-01-05
\advance 2162-01-05
2,2026-01-06
\end
> ERROR line 2: 2162-01-05 00:00:00 is more than max_ahead (1 day) past the wall clock
> OK accepted=2 rejected=0 late=0 duplicate=0 shed=0
ADVANCE STREAM queued TO '2162-01-05';
! 22008 max_ahead

-- A clock that is ahead of the wall clock makes retention take nothing sooner.
INSERT INTO s VALUES (3, now() + interval '9 hours');
ALTER STREAM s SET (max_ahead = '100000 days');
ADVANCE STREAM s TO '2162-01-05';
\restart
SELECT (SELECT count(*) FROM s), (SELECT count(*) FROM copied);
> 3|3

-- A retention says its unit.
ALTER STREAM s SET (retention = 30);
! 22023 needs a clear unit
ALTER STREAM s SET (retention = '6m');
! 22023 needs a clear unit
ALTER STREAM s SET (retention = 6 M);
! 22023 needs a clear unit
CREATE STREAM t (ts timestamp CQTIME) TYPE ARCHIVED WITH (retention = INTERVAL '30');
! 22023 needs a clear unit
CREATE ACTIVE TABLE t APPEND WITH (retention = '30') AS SELECT v FROM s < NOW >;
! 22023 needs a clear unit
ALTER STREAM s SET (retention = 30 days);
ALTER STREAM s SET (retention = '1h30m');

-- What ROLLBACK could not bring back is not dropped along with a table.
CREATE SCHEMA site;
CREATE TABLE site.dim AS SELECT 1 AS v;
CREATE ACTIVE TABLE joined APPEND AS SELECT v FROM queued JOIN site.dim USING (v);
INSERT INTO queued VALUES (1, '2026-01-07');
BEGIN;
DROP TABLE site.dim CASCADE;
! 25001 cannot drop table site.dim inside a transaction block
ROLLBACK;
BEGIN;
DROP SCHEMA site CASCADE;
! 25001
ROLLBACK;
SELECT * FROM site.dim, joined;
> 1|1
DROP SCHEMA site CASCADE;
~ drop cascades

-- A reader's number from before a TRUNCATE skips no row.
CREATE STREAM numbered (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
INSERT INTO numbered VALUES (1, '2026-01-05'), (2, '2026-01-05'), (3, '2026-01-05');
DECLARE running CURSOR FOR SELECT v FROM numbered < NOW START AFTER 3 >;
TRUNCATE numbered;
INSERT INTO numbered VALUES (4, '2026-01-05');
FETCH ALL FROM running;
> 4
DECLARE resumed CURSOR FOR SELECT v FROM numbered < NOW START AFTER 3 >;
! 55000 has no row 3: its last cqseq is 1

-- Nor does it through a view.
CREATE STREAM renumbered (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE VIEW seen AS SELECT v, ts FROM renumbered;
INSERT INTO renumbered VALUES (1, '2026-01-05'), (2, '2026-01-05'), (3, '2026-01-05');
CREATE ACTIVE TABLE going_on APPEND AS SELECT v FROM seen < NOW START AFTER 2 >;
TRUNCATE renumbered;
INSERT INTO renumbered VALUES (4, '2026-01-05');
SELECT v FROM going_on ORDER BY v;
> 3
> 4
CREATE ACTIVE TABLE too_far APPEND AS SELECT v FROM seen < NOW START AFTER 3 >;
! 55000 has no row 3: its last cqseq is 1
