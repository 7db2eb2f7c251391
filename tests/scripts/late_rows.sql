-- A row that is behind is accepted and counted, and the tick that it belongs to is revised.
CREATE STREAM s (k text, v int, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE TABLE names (k text, name text);
INSERT INTO names VALUES ('a', 'old');
CREATE ACTIVE TABLE totals APPEND AS
SELECT name, sum(v) AS v, window_end() AS t FROM s < VISIBLE '1 minute' ADVANCE '1 minute' > JOIN names USING (k) GROUP BY 1;
CREATE ACTIVE TABLE latest REPLACE AS SELECT count(*) FROM s < VISIBLE '1 minute' ADVANCE '1 minute' >;
CREATE STREAM minutes TYPE ARCHIVED AS
SELECT count(*) AS n, window_end() AS t FROM s < VISIBLE '1 minute' ADVANCE '1 minute' >;
DECLARE once CURSOR FOR SELECT * FROM minutes < NOW >;
DECLARE changes CURSOR FOR SUBSCRIBE totals;
\send
s
a,1,2024-03-04 10:01:10
a,2,2024-03-04 10:02:10
a,4,2024-03-04 10:03:10
\end
> OK accepted=3 rejected=0 late=0 duplicate=0 shed=0
FETCH ALL FROM changes WITH (TIMEOUT '0 s');
> 1|old|1|2024-03-04 10:02:00
> 1|old|2|2024-03-04 10:03:00

-- Only that tick is evaluated again, with the table as it is now.
UPDATE names SET name = 'new';
\send
s
a,8,2024-03-04 10:02:20
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0 behind=1
SELECT * FROM totals ORDER BY t;
> old|1|2024-03-04 10:02:00
> new|10|2024-03-04 10:03:00
SELECT * FROM latest;
> 2
FETCH ALL FROM changes WITH (TIMEOUT '0 s');
> -1|old|2|2024-03-04 10:03:00
> 1|new|10|2024-03-04 10:03:00

-- A derived stream's archive has the revised row under a new number. Its cursor has had that tick, and gets it once.
SELECT cqseq, * FROM minutes ORDER BY t;
> 1|1|2024-03-04 10:02:00
> 3|2|2024-03-04 10:03:00
FETCH ALL FROM once WITH (TIMEOUT '0 s');
> 1|2024-03-04 10:02:00
> 1|2024-03-04 10:03:00
SELECT name, behind, revised FROM tcq_streams WHERE name = 's';
> s|1|3
SELECT name, missed, revised FROM tcq_queries WHERE name IN ('totals', 'once') ORDER BY 1;
> once|2|0
> totals|0|1

-- A query that was made before the stream had a clock gains earlier ticks. One that was made later does not.
CREATE ACTIVE TABLE later APPEND AS SELECT count(*), window_end() FROM s < VISIBLE '1 minute' ADVANCE '1 minute' >;
INSERT INTO s VALUES ('a', 16, '2024-03-04 09:59:30'), ('a', 32, '2024-03-04 10:03:00');
\crash
ADVANCE STREAM s TO '2024-03-04 10:04:00';
SELECT * FROM minutes ORDER BY t;
> 1|2024-03-04 10:00:00
> 0|2024-03-04 10:01:00
> 1|2024-03-04 10:02:00
> 2|2024-03-04 10:03:00
> 2|2024-03-04 10:04:00
SELECT * FROM later;
> 2|2024-03-04 10:04:00

-- A new query reads the archive by time.
DECLARE replay CURSOR FOR SELECT v FROM s < NOW START AT '2024-03-04 10:02:15' >;
FETCH ALL FROM replay WITH (TIMEOUT '0 s');
> 8
> 32
> 4
-- One that resumes gets the rows as they were released.
DECLARE resumed CURSOR FOR SELECT v FROM s < NOW START AFTER 2 >;
FETCH ALL FROM resumed WITH (TIMEOUT '0 s');
> 4
> 8
> 16
> 32

-- An unarchived stream takes rows for a minute, or as long as it is told, also across a restart.
CREATE STREAM u (v int, ts timestamp CQTIME);
CREATE ACTIVE TABLE tens APPEND AS
SELECT sum(v), window_end() AS t FROM u < VISIBLE '10 s' ADVANCE '10 s' > HAVING count(*) > 0;
CREATE ACTIVE TABLE visits APPEND AS SELECT sum(v), window_start() AS a, window_end() AS b FROM u < SESSION '20 s' >;
INSERT INTO u VALUES (1, '2024-03-04 10:00:15'), (2, '2024-03-04 10:00:45'), (4, '2024-03-04 10:01:20');
\restart
INSERT INTO u VALUES (8, '2024-03-04 10:00:30'), (16, '2024-03-04 10:00:19');
~ 1 row was late, and not accepted; lateness = '61 seconds' would have admitted it
= INSERT 0 1
SELECT * FROM tens ORDER BY t;
> 1|2024-03-04 10:00:20
> 8|2024-03-04 10:00:40
> 2|2024-03-04 10:00:50
SELECT * FROM visits;
> 11|2024-03-04 10:00:15|2024-03-04 10:01:05
ALTER STREAM u SET (lateness = '0');
INSERT INTO u VALUES (32, '2024-03-04 10:01:19');
~ 1 row was late, and not accepted; SLACK '1 second' would have admitted it
