-- A stream that is idle holds back no query over several streams.

CREATE STREAM orders (id integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE STREAM blocks (id integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (idle = '100 milliseconds');
CREATE STREAM passed_on AS SELECT * FROM blocks WHERE id > 0;
CREATE STREAM checked TYPE ARCHIVED AS
SELECT o.id, b.id AS block, o.ts FROM orders o < NOW > LEFT JOIN passed_on b < PARTITION BY id VISIBLE 1 ROWS > USING (id);
~ emits a NULL-padded row at once
CREATE ACTIVE TABLE minutes APPEND AS
SELECT count(o.id) AS orders, count(b.id) AS blocked, window_end()
FROM orders o < VISIBLE '1 minute' ADVANCE '1 minute' > LEFT JOIN blocks b < VISIBLE '1 minute' ADVANCE '1 minute' > USING (id);
CREATE ACTIVE TABLE pairs APPEND AS SELECT id FROM orders JOIN blocks USING (id);
~ has no window here
~ has no window here

-- It has never had a row, and neither has the stream that is derived from it.
DECLARE c CURSOR FOR SELECT id, block FROM checked < NOW >;
INSERT INTO orders VALUES (1, '2024-03-04 09:00:10'), (2, '2024-03-04 09:01:10');
FETCH 2 FROM c WITH (TIMEOUT '30 s');
> 1|NULL
> 2|NULL
SELECT * FROM minutes;
> 1|0|2024-03-04 09:01:00
SELECT waiting_for FROM tcq_queries WHERE name = 'pairs';
> a row of stream orders or stream blocks

-- How far a query has gone without it outlasts a crash. So its first row is behind for them, though not for itself.
\crash
\send
blocks
1,2024-03-04 09:00:20
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0
SELECT * FROM minutes;
> 1|1|2024-03-04 09:01:00

\crash
DECLARE c CURSOR FOR SELECT id, block FROM checked < NOW >;
INSERT INTO orders VALUES (1, '2024-03-04 09:02:10');
FETCH 1 FROM c WITH (TIMEOUT '30 s');
> 1|1
SELECT * FROM minutes ORDER BY 3;
> 1|1|2024-03-04 09:01:00
> 1|0|2024-03-04 09:02:00
SELECT * FROM pairs;
> 1
> 1
SELECT count(*) FROM checked;
> 3

-- If all are idle, the query has the greatest of their clocks.
CREATE STREAM early (n integer, ts timestamp CQTIME) WITH (idle = '100 milliseconds');
CREATE STREAM later (n integer, ts timestamp CQTIME) WITH (idle = '100 milliseconds');
DECLARE merged CURSOR FOR SELECT n FROM early UNION ALL SELECT n FROM later;
INSERT INTO early VALUES (1, '2024-03-04 09:00:00');
INSERT INTO later VALUES (2, '2024-03-04 15:00:00');
FETCH 2 FROM merged WITH (TIMEOUT '30 s');
> 1
> 2

-- RESET CLOCK also takes back how far a query has gone without an idle stream.
CREATE STREAM busy (n integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE STREAM silent (n integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (idle = '100 milliseconds');
CREATE ACTIVE TABLE sums APPEND AS
SELECT sum(n) FROM (SELECT n FROM busy < VISIBLE '1 hour' > UNION ALL SELECT n FROM silent < VISIBLE '1 hour' >) AS both_streams;
DECLARE seen CURSOR FOR SELECT n FROM busy < NOW > UNION ALL SELECT n FROM silent < NOW >;
INSERT INTO busy VALUES (1, '2024-03-04 09:00:00'), (2, '2024-03-04 15:00:00');
FETCH 2 FROM seen WITH (TIMEOUT '30 s');
> 1
> 2
CLOSE seen;
ALTER STREAM busy RESET CLOCK TO '2024-03-04 09:10:00';
~ later rows wait again
INSERT INTO silent VALUES (4, '2024-03-04 09:20:00');
ADVANCE STREAM busy TO '2024-03-04 09:30:00';
SELECT * FROM sums ORDER BY 1;
> 1
> 5
