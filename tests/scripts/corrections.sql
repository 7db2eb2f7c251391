-- UPDATE and DELETE on an archived stream.
CREATE STREAM s (ts timestamp CQTIME SLACK '10 s', k varchar(3) NOT NULL, v int DEFAULT 7,
                 twice int GENERATED ALWAYS AS (v * 2) STORED) TYPE ARCHIVED;
CREATE ACTIVE TABLE sums APPEND AS SELECT sum(twice), window_end() AS t FROM s < VISIBLE '1 minute' ADVANCE '1 minute' >;
INSERT INTO s VALUES ('2024-01-01 00:00:10', 'a', 1), ('2024-01-01 00:00:20', 'b', 2), ('2024-01-01 00:01:10', 'a', 3),
                     ('2024-01-01 00:02:15', 'x', 4), ('2024-01-01 00:02:15', 'y', 5), ('2024-01-01 00:02:15', 'x', 4);
UPDATE s SET v = v + 10 WHERE k = 'a' RETURNING cqseq, v, twice;
> 1|11|22
> 3|13|26
= UPDATE 2
SELECT * FROM sums ORDER BY 2;
> 26|2024-01-01 00:01:00
> 26|2024-01-01 00:02:00
DELETE FROM s WHERE v = 2 RETURNING *;
> 2024-01-01 00:00:20|b|2|4
= DELETE 1
DELETE FROM s WHERE false;
= DELETE 0

-- Rows that wait out the slack keep their order, also through a crash.
UPDATE s SET v = DEFAULT WHERE k = 'x' RETURNING cqseq, twice;
> NULL|14
> NULL|14
\crash
SELECT * FROM sums ORDER BY 2;
> 22|2024-01-01 00:01:00
> 26|2024-01-01 00:02:00
INSERT INTO s VALUES ('2024-01-01 00:02:16', 'z', 100), ('2024-01-01 00:02:17', 'w', 0);
DELETE FROM s WHERE k = 'z';
UPDATE s SET v = 1 WHERE k = 'w';
ADVANCE STREAM s TO '2024-01-01 00:03:00';
SELECT cqseq, k, v FROM s ORDER BY cqseq;
> 1|a|11
> 3|a|13
> 4|x|7
> 5|y|5
> 6|x|7
> 7|w|1
SELECT sum FROM sums ORDER BY t DESC LIMIT 1;
> 40

-- FROM and USING change a row once. They see the transaction's tables, but ROLLBACK does not undo a correction.
CREATE TABLE fixes (k text, v int);
BEGIN;
INSERT INTO fixes VALUES ('y', 6), ('y', 6), ('w', 0);
UPDATE s AS own SET v = f.v FROM fixes f WHERE f.k = own.k AND f.v > 0 RETURNING own.k, (SELECT count(*) FROM fixes WHERE k = own.k);
> y|2
= UPDATE 1
ROLLBACK;
~ not rolled back
INSERT INTO fixes VALUES ('w', 0), ('w', 0);
WITH gone AS (SELECT k FROM fixes) DELETE FROM s USING gone WHERE gone.k = s.k;
= DELETE 1
SELECT sum FROM sums ORDER BY t DESC LIMIT 1;
> 40

-- Mistakes change nothing.
UPDATE s SET ts = ts + interval '1 hour';
! 428C9 CQTIME
UPDATE s SET twice = 0;
! 428C9
UPDATE s SET cqseq = 0;
! 42703
UPDATE s SET k = NULL WHERE v = 13;
! 23502
UPDATE s SET k = 'long';
! 22001
UPDATE s SET v = 2000000000;
! 22003
DELETE FROM s RETURNING 1 / (v - 13);
! 22012
DELETE FROM s WHERE v IN (SELECT v FROM s < NOW >);
! 42809 live stream
BEGIN READ ONLY;
DELETE FROM s;
! 25006
ROLLBACK;
SELECT count(*), sum(v) FROM s;
> 5|44
CREATE STREAM copied TYPE ARCHIVED AS SELECT ts, v FROM s < NOW >;
DELETE FROM copied;
! 42809 Its query alone fills it
CREATE STREAM logged (line text, ts timestamp GENERATED ALWAYS AS (CAST(left(line, 10) AS timestamp)) STORED CQTIME) TYPE ARCHIVED;
INSERT INTO logged VALUES ('2024-01-01 oops');
UPDATE logged SET line = '2024-01-02 fine';
! 428C9 CQTIME
UPDATE logged SET line = '2024-01-01 fine';
= UPDATE 1

-- What a query under NOW has put out stays. A row that is set to what it was is not missed.
INSERT INTO s VALUES ('2024-01-01 00:03:00', 'n', 1), ('2024-01-01 00:03:30', 'n', 2);
UPDATE s SET v = 2 WHERE k = 'n';
~ 1 row was corrected, and missed by "copied"
= UPDATE 2
UPDATE s SET v = 2 WHERE k = 'n';
SELECT v FROM copied;
> 1

-- A reader that resumes passes over deleted rows, and does not blame retention for them.
CREATE STREAM kept (ts timestamp CQTIME, v int) TYPE ARCHIVED WITH (retention = '1 day');
INSERT INTO kept SELECT timestamp '2024-01-01' + n * interval '1 s', n FROM generate_series(1, 6) AS n;
DELETE FROM kept WHERE v IN (1, 2, 4, 6);
\restart
DECLARE resumed CURSOR FOR SELECT v FROM kept < NOW START AFTER 1 >;
INSERT INTO kept VALUES ('2024-01-01 00:01:00', 7);
FETCH 3 FROM resumed;
> 3
> 5
> 7

-- One statement has a limit.
INSERT INTO kept SELECT '2024-01-01 00:02:00', n FROM generate_series(1, 1000000) AS n;
DELETE FROM kept;
! 53400 at most 1000000 rows

-- A correction fills the windows anew. A row from behind that waited for another stream then gets no tick, and is counted.
CREATE STREAM ahead (v int, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE STREAM slower (v int, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE ACTIVE TABLE together APPEND AS SELECT v FROM ahead < NOW > UNION ALL SELECT v FROM slower < NOW >;
INSERT INTO slower VALUES (1, '2024-01-01 09:05'), (2, '2024-01-01 09:20');
INSERT INTO ahead VALUES (3, '2024-01-01 09:10'), (4, '2024-01-01 09:50'), (5, '2024-01-01 09:15');
UPDATE ahead SET v = 30 WHERE v = 3;
~ missed by "together"
ADVANCE STREAM slower TO '2024-01-01 10:00';
SELECT array_agg(v ORDER BY v), (SELECT missed FROM tcq_queries WHERE name = 'together') FROM together;
> {1,2,3,4}|2
