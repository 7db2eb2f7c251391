-- Mistakes in sources and sinks are found when they are made.
CREATE STREAM s (v integer, ts timestamp CQTIME);
CREATE STREAM d AS SELECT * FROM s;
CREATE SOURCE c FROM 'file:in.csv' INTO s;
! 42501 without --files
CREATE SOURCE c FROM 'in.csv' INTO s;
! 22023 must start with one of file: tcp:
CREATE SINK c FROM s TO 'ws://127.0.0.1:9/';
! 22023 must start with
CREATE SOURCE c FROM 'http://127.0.0.1:9/' INTO s WITH (first_line = 'hello');
! 22023 unrecognized option "first_line"
CREATE SOURCE c FROM 'ws://127.0.0.1:9/' INTO s WITH (timeout = '0 s');
! 22023 timeout is too short
CREATE SOURCE c FROM 'kafka://127.0.0.1:9092' INTO s;
! 22023 kafka://host:port/topic
CREATE SOURCE c FROM 'tcp://127.0.0.1' INTO s;
! 22023 tcp://host:port
CREATE SOURCE c FROM 'file:in.csv' INTO d;
! 42809
CREATE SOURCE c FROM 'file:in.csv' INTO s WITH (formats = 'csv');
! 22023 unrecognized option "formats"
CREATE SOURCE c FROM 'postgresql://127.0.0.1/db' INTO s WITH (table = t);
! 22023 needs the option key
CREATE SINK c FROM s TO 'file:out.csv' WITH (format = pcap);
! 22023 must be csv or json or parquet
CREATE SINK c FROM s TO 'mqtt://127.0.0.1/a/#';
! 22023 wildcard
CREATE SINK c FROM s TO 'mqtt://127.0.0.1/a' WITH (max_rate = 0);
! 22023 max_rate must be
CREATE SINK c TO 'file:out.csv' FROM s;
! 42601 CREATE SINK name FROM stream TO 'url'
DROP SINK c;
! 42704
CREATE SOURCE c FROM 'postgresql:///none?host=/nonexistent' INTO s WITH (table = t, key = v);
ALTER SINK c PAUSE;
! 42809 Use ALTER SOURCE
ALTER SOURCE missing PAUSE;
! 42704
ALTER SOURCE c STOP;
! 42601 Expected PAUSE, RESUME
ALTER SOURCE c SET (intervall = '1 s');
! 22023 unrecognized option "intervall"
ALTER SOURCE c RESET (key);
! 22023 needs the option key
ALTER SOURCE c RESET (url);
! 22023 has no option "url"
ALTER SOURCE c SET (url = 'tcp://127.0.0.1:9');
! 22023 would mean nothing
ALTER SOURCE c PAUSE;
= ALTER SOURCE
SELECT state FROM tcq_connectors;
> paused
DROP SOURCE c;
DROP TABLE tcq_undelivered;
! 42809 is built in

-- A table keeps the late and future rows, through a crash too.
CREATE TABLE keyed (v integer PRIMARY KEY, ts timestamp);
CREATE TABLE narrow (v smallint, ts timestamp);
CREATE TABLE stragglers (ts timestamp, v integer);
ALTER STREAM s SET (late_into = keyed);
! 42804
ALTER STREAM s SET (late_into = narrow);
! 42804 needs the column "v" integer
ALTER STREAM s SET (late_into = 'stragglers');
\send
s
1,2026-01-05 09:00:05
2,2026-01-05 09:00:01
3,2999-01-05 09:00:00
\end
> ERROR line 2: late row...
> ERROR line 3: 2999-01-05 09:00:00 is more than max_ahead...
> OK accepted=1 rejected=1 late=1 duplicate=0 shed=0
\crash
ALTER STREAM s ADD COLUMN more text;
INSERT INTO s VALUES (4, '2026-01-05 09:00:09'), (5, '2026-01-05 09:00:02');
~ late
SELECT v FROM stragglers;
> 2
> 3
> 5
DROP TABLE stragglers;
! 2BP01
ALTER STREAM s RESET (late_into);
DROP TABLE stragglers;
