-- Only a standing query can be paused, under its own kind.
CREATE STREAM s (v integer, ts timestamp CQTIME);
CREATE STREAM d AS SELECT * FROM s;
CREATE TABLE t (v integer);
ALTER STREAM s PAUSE;
! 42809 has no standing query
ALTER ACTIVE TABLE t RESUME;
! 42809 has no standing query
ALTER MATERIALIZED VIEW d PAUSE;
! 42809 is not a materialized view
ALTER ACTIVE TABLE nothing PAUSE;
! 42P01 does not exist
ALTER MATERIALIZED VIEW d RENAME TO e;
! 0A000 ALTER MATERIALIZED VIEW
