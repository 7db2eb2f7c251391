CREATE STREAM s (v integer, ts timestamp CQTIME SLACK '5 seconds') TYPE ARCHIVED WITH (max_ahead = '1 hour', lateness = '0');
DECLARE c CURSOR FOR SELECT cqseq, v FROM s < NOW >;

-- Lateness is judged row by row. Rows wait out the slack, and leave in time order, then arrival order.
INSERT INTO s VALUES (1, '2026-01-05 09:00:10'), (2, '2026-01-05 09:00:05'), (3, '2026-01-05 09:00:04'),
    (4, '2026-01-05 09:00:08'), (5, '2026-01-05 09:00:08'), (6, '2026-01-05 09:00:03');
~ 2 rows were late, and not accepted; SLACK '7 seconds' would have admitted them
= INSERT 0 4
FETCH ALL FROM c;
> 1|2
SELECT v, cqseq FROM s ORDER BY v;
> 1|NULL
> 2|1
> 4|NULL
> 5|NULL
SELECT name, clock, accepted, rejected, late, waiting FROM tcq_streams;
> s|2026-01-05 09:00:05|4|0|2|3
ADVANCE STREAM s TO '2026-01-05 09:00:09';
FETCH ALL FROM c;
> 2|4
> 3|5

-- A heartbeat behind the clock does nothing, and no slack helps against one ahead.
ADVANCE STREAM s TO '2026-01-05 08:00:00';
INSERT INTO s VALUES (7, '2026-01-05 09:00:08');
~ 1 row was late, and not accepted; a heartbeat had passed it

-- Rows that no clock could take do not move it.
INSERT INTO s VALUES (8, localtimestamp + interval '2 hours'), (9, 'infinity'), (10, '-infinity');
~ 3 rows were rejected: ... is more than max_ahead (1 hour) past the wall clock
= INSERT 0 0
SELECT clock FROM tcq_streams;
> 2026-01-05 09:00:09
SELECT reason, raw FROM tcq_rejected;
> late|3,2026-01-05 09:00:04
> late|6,2026-01-05 09:00:03
> late|7,2026-01-05 09:00:08
> future|8,...
> future|9,infinity
> malformed|10,-infinity

-- An INSERT with a bad value adds none of its rows.
INSERT INTO s VALUES (11, '2026-01-05 09:00:20'), (12, NULL);
! 23502 null value in column "ts"
INSERT INTO s VALUES (11, '2026-01-05 09:00:20'), ('1.5', '2026-01-05 09:00:20');
! 22P02
INSERT INTO s (v) VALUES (13);
! 23502
SELECT count(*) FROM s;
> 4

-- The server stamps a SYSTEM stream's rows, and its windows close by the wall clock.
CREATE STREAM wall (at timestamptz CQTIME SYSTEM GENERATED, v integer);
CREATE STREAM relayed AS SELECT * FROM wall;
DECLARE w CURSOR FOR SELECT sum(v) FROM relayed < VISIBLE '50 ms' ADVANCE '50 ms' > HAVING count(*) > 0;
DECLARE stamps CURSOR FOR SELECT v, at BETWEEN now() - interval '1 minute' AND now() FROM wall;
INSERT INTO wall VALUES (1), (2);
FETCH 1 FROM w;
> 3
\send
wall
4
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0
FETCH 1 FROM w;
> 4
FETCH ALL FROM stamps;
> 1|t
> 2|t
> 4|t
INSERT INTO wall (at, v) VALUES (now(), 1);
! 428C9
