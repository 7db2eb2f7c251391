CREATE STREAM reads (tag integer, place text, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE STREAM doors (tag bigint, door text, ts timestamp CQTIME);
CREATE TABLE items (tag integer, name text);
INSERT INTO items VALUES (1, 'kettle');

-- Mistakes.
SELECT a.tag FROM reads a b EVENT FOLOWS(a, b, '1 s');
! 42601 An event is written like
SELECT a.tag FROM reads a b EVENT FOLLOWS(a, b);
! 42601 Write FOLLOWS(a, b, '1 minute')
SELECT a.tag FROM reads a b EVENT FOLLOWS(a, b, '0 s');
! 22023 greater than zero
SELECT a.tag FROM reads a b EVENT FOLLOWS(a, x, '1 s');
! 42P01 "x", which is not in FROM
SELECT a.tag FROM reads a b c EVENT FOLLOWS(a, b, '1 s');
! 42P20 does not name the variable "c"
SELECT b.tag FROM reads a b EVENT NOT FOLLOWS(a, b, '1 s');
! 42P20 "b" is named only under NOT
SELECT a.tag FROM reads a b c EVENT OR (FOLLOWS(a, b, '1 s'), FOLLOWS(a, c, '1 s'));
! 42P20 must bind the same variables
SELECT a.tag FROM reads a b EVENT AND (FOLLOWS(a, b, '1 s'), FOLLOWS(b, a, '1 s'));
! 42P20 follow itself
SELECT a.tag FROM reads a b c WHERE b.tag = c.tag EVENT AND (NOT FOLLOWS(a, b, '1 s'), NOT FOLLOWS(a, c, '1 s'));
! 42P20 absent under another NOT
SELECT a.tag FROM reads a, items b EVENT FOLLOWS(a, b, '1 s');
! 42809 "b" is not a stream
SELECT a.tag FROM reads < VISIBLE '1 s' > a b EVENT FOLLOWS(a, b, '1 s');
! 42P20 no window but NOW
SELECT a.tag FROM reads a b, items WHERE b.tag = items.tag EVENT NOT FOLLOWS(a, b, '1 s');
! 0A000 absent variable

-- No word is reserved.
SELECT event FROM (SELECT true AS event, true AS follows) AS t WHERE event AND (follows);
> t

DECLARE silent CURSOR FOR SELECT * FROM reads a b PARTITION BY tag EVENT NOT FOLLOWS(a, b, '10 s');
DECLARE two CURSOR FOR SELECT r.place, d.door FROM reads r, doors d PARTITION BY tag EVENT FOLLOWS(r, d, '2 s');
DECLARE named CURSOR FOR
WITH shelf AS (SELECT * FROM reads WHERE place = 'shelf'), gone AS (SELECT tag, name FROM reads JOIN items USING (tag) WHERE place = 'exit')
SELECT shelf.ts, name FROM shelf, gone PARTITION BY tag EVENT FOLLOWS(shelf, gone, '1 minute');
DECLARE repeated CURSOR FOR
WITH counts AS (SELECT tag, count(*) FROM reads < VISIBLE '2 s' ADVANCE '2 s' > GROUP BY tag)
SELECT a.tag, a.count, b.count, window_end() FROM counts a b PARTITION BY tag EVENT FOLLOWS(a, b, '2 s');
DECLARE failing CURSOR FOR SELECT a.tag FROM reads a b WHERE 1 / (b.tag - 2) = 7 EVENT NOT PRECEDES(b, a, '1 ms');
CREATE STREAM moves AS SELECT b.tag, b.ts FROM reads a JOIN reads b ON a.tag = b.tag EVENT FOLLOWS(a, b, '1 minute');
CREATE ACTIVE TABLE moves_a_minute APPEND AS SELECT count(*) FROM moves < VISIBLE '1 minute' ADVANCE '1 minute' >;

INSERT INTO reads VALUES (1, 'shelf', '2026-01-05 09:00:01'), (1, 'exit', '2026-01-05 09:00:03'), (2, 'exit', '2026-01-05 09:00:04');
INSERT INTO doors VALUES (1, 'north', '2026-01-05 09:00:03');
FETCH ALL FROM two WITH (TIMEOUT 0);
> shelf|north
> exit|north
FETCH ALL FROM named WITH (TIMEOUT 0);
> 2026-01-05 09:00:01|kettle
FETCH ALL FROM repeated WITH (TIMEOUT 0);
> 1|1|1|2026-01-05 09:00:04
FETCH ALL FROM failing WITH (TIMEOUT 0);
~ division by zero
> 1
> 1
> 2

-- A row could still come at the deadline itself, so the clock must pass it.
ADVANCE STREAM reads TO '2026-01-05 09:00:13';
FETCH ALL FROM silent WITH (TIMEOUT 0);
SELECT waiting_for FROM tcq_queries WHERE name = 'silent';
> the clock of stream reads to reach 2026-01-05 09:00:13.000001; it is at 2026-01-05 09:00:13
ADVANCE STREAM reads TO '2026-01-05 09:00:13.5';
FETCH ALL FROM silent WITH (TIMEOUT 0);
> 1|exit|2026-01-05 09:00:03

EXPLAIN SELECT b.tag FROM reads a b EVENT NOT PRECEDES(a, b, '1 hour');
> RSTREAM: ...
>   -> Evaluate: ...
>     -> Project: tag [at most one row a tick; partitions: any]
>       -> Window < NOW >
>         -> Scan inline stream matches
>           -> Match: EVENT NOT PRECEDES(a, b, '1 hour') [only appends]
>             -> Absent variable a: rows are kept for 1 hour
>               -> Scan stream reads (shared with ...)
>             -> Variable b: rows are not kept
>               -> Scan stream reads (shared with ...)

-- A new query knows the archive's rows, but reports only what becomes certain from now on. START AT goes back.
CREATE ACTIVE TABLE from_now APPEND AS SELECT a.tag FROM reads a b PARTITION BY tag EVENT NOT FOLLOWS(a, b, '10 s');
CREATE ACTIVE TABLE from_start APPEND AS
SELECT a.tag FROM reads < NOW START AT '2026-01-05' > a b PARTITION BY tag EVENT NOT FOLLOWS(a, b, '10 s');
CREATE ACTIVE TABLE unarchived APPEND AS SELECT a.door FROM doors a b EVENT NOT FOLLOWS(a, b, '10 s');
~ the pattern sees only rows from now on
INSERT INTO doors VALUES (1, 'south', '2026-01-05 09:00:20');
\restart
ADVANCE STREAM reads TO '2026-01-05 09:01:00';
ADVANCE STREAM doors TO '2026-01-05 09:01:00';
SELECT * FROM from_now;
> 2
SELECT * FROM from_start;
> 1
> 2
SELECT * FROM unarchived;
> south
SELECT * FROM moves_a_minute;
> 1

-- The option idle moves the clock past a deadline.
CREATE STREAM beats (ts timestamp CQTIME) WITH (idle = '50 ms');
DECLARE dead CURSOR FOR SELECT window_end() FROM beats a b EVENT NOT FOLLOWS(a, b, '100 ms');
INSERT INTO beats VALUES ('2026-01-05 09:00:00');
FETCH 1 FROM dead;
> 2026-01-05 09:00:00.1

-- State goes as deadlines pass, and a pattern that explodes stops alone.
CREATE STREAM many (n integer, ts timestamp CQTIME);
SET max_state = '4MB';
DECLARE calm CURSOR FOR SELECT a.n FROM many a b PARTITION BY n WHERE a.n > 1998 EVENT NOT FOLLOWS(a, b, '1 s');
DECLARE wild CURSOR FOR SELECT a.n FROM many a b c EVENT AND (FOLLOWS(a, b, '1 s'), NOT FOLLOWS(b, c, '1 s'));
INSERT INTO many SELECT n, '2026-01-05' FROM generate_series(1, 2000) AS n;
FETCH ALL FROM wild WITH (TIMEOUT 0);
! 53400 max_state
SELECT state_bytes > 40000 FROM tcq_operators WHERE description = 'EVENT NOT FOLLOWS(a, b, ''1 s'')';
> t
ADVANCE STREAM many BY '2 s';
FETCH ALL FROM calm WITH (TIMEOUT 0);
> 1999
> 2000
SELECT state_bytes < 1000 FROM tcq_operators WHERE description = 'EVENT NOT FOLLOWS(a, b, ''1 s'')';
> t
