CREATE STREAM s (v integer, ts timestamp CQTIME SLACK '5 s') TYPE ARCHIVED;
CREATE VIEW all_of_s AS SELECT * FROM s;
CREATE ACTIVE TABLE copied APPEND AS SELECT * FROM s;
INSERT INTO s VALUES (1, '2026-01-05 09:00:00'), (2, '2026-01-05 09:00:06');

-- Old rows, waiting rows and old senders take an added column's default. What was running keeps its columns.
ALTER STREAM s ADD COLUMN site text NOT NULL DEFAULT 'main', SET SLACK '0 s';
DECLARE c CURSOR FOR SELECT v, site FROM s < NOW >;
\send
s
3,2026-01-05 09:00:07
4,2026-01-05 09:00:08,annex
5,2026-01-05 09:00:09
6
\end
> ERROR line 4: missing data for column "ts"
> OK accepted=3 rejected=1 late=0 duplicate=0 shed=0
FETCH ALL FROM c;
> 2|main
> 3|main
> 4|annex
> 5|main
\restart
INSERT INTO s VALUES (6, '2026-01-05 09:00:10');
SELECT * FROM copied WHERE v > 5;
> 6|2026-01-05 09:00:10
SELECT * FROM all_of_s WHERE v = 1;
> 1|2026-01-05 09:00:00
SELECT string_agg(site, ' ' ORDER BY cqseq) FROM s;
> main main main annex main main
ALTER STREAM s ADD COLUMN needy integer NOT NULL;
! 23502

-- OR REPLACE swaps a query, and keeps its rows and dependents.
CREATE STREAM u (v integer, ts timestamp CQTIME);
CREATE STREAM sums AS SELECT sum(v) AS total, window_end() AS t FROM u < VISIBLE 20 ADVANCE 10 >;
CREATE ACTIVE TABLE log APPEND AS SELECT total FROM sums;
INSERT INTO u VALUES (1, '2026-01-05 09:00:00'), (2, '2026-01-05 09:00:10');
CREATE OR REPLACE STREAM sums AS SELECT -sum(v) AS total, window_end() AS t FROM u < VISIBLE 20 ADVANCE 10 >;
\restart
INSERT INTO u VALUES (4, '2026-01-05 09:00:20');
SELECT * FROM log;
> 1
> -3
CREATE OR REPLACE STREAM sums AS SELECT 'x' AS total, window_end() AS t FROM u < VISIBLE 20 ADVANCE 10 > GROUP BY v;
! 42P16 cannot change

-- TRUNCATE lets a file be replayed.
DECLARE counted CURSOR FOR SELECT count(*) FROM u;
~ has no window
~ partial
INSERT INTO u VALUES (0, '2026-01-05 09:00:21');
TRUNCATE u;
INSERT INTO u VALUES (8, '2026-01-05 09:00:00'), (16, '2026-01-05 09:00:10');
FETCH ALL FROM counted;
> 1
> 1
> 2
SELECT * FROM log;
> 1
> -3
> -8
CREATE STREAM kept TYPE ARCHIVED AS SELECT * FROM sums;
INSERT INTO u VALUES (0, '2026-01-05 09:00:20');
TRUNCATE STREAM u;
! 2BP01 stream kept
TRUNCATE u, s CASCADE;
\crash
INSERT INTO s VALUES (7, '2026-01-05 08:00:00');
SELECT (SELECT count(*) FROM log), (SELECT count(*) FROM kept), (SELECT sum(v) FROM copied), cqseq FROM s;
> 0|0|7|1

-- A generated column, here the time itself. A row for which it fails costs only itself.
CREATE STREAM g (doc json, n integer GENERATED ALWAYS AS ((doc ->> 'n')::integer),
    ts timestamp GENERATED ALWAYS AS ((doc ->> 'at')::timestamp) CQTIME) TYPE ARCHIVED WITH (lateness = '0');
\send
COPY g FROM STDIN (QUOTE '''', DELIMITER '|')
{"at": "2026-01-05 09:00:01", "n": 1}
{"n": 2}
{"at": "2026-01-05 09:00:03", "n": "many"}
{"at": "2026-01-05 09:00:00"}
\end
> ERROR line 2: null value in column "ts"...
> ERROR line 3: invalid input syntax for type integer: "many"
> ERROR line 4: late row...
> OK accepted=1 rejected=2 late=1 duplicate=0 shed=0
SELECT n, ts FROM g;
> 1|2026-01-05 09:00:01
INSERT INTO g (doc, n) VALUES ('{}', 1);
! 428C9

-- With idle, a quiet stream's clock moves on from where it stands.
CREATE STREAM quiet (v integer, ts timestamp CQTIME) WITH (idle = '10 ms');
DECLARE w CURSOR FOR SELECT sum(v), window_end() FROM quiet < VISIBLE '100 ms' ADVANCE '100 ms' >;
DECLARE sessions CURSOR FOR SELECT count(*) FROM quiet < SESSION '50 ms' >;
INSERT INTO quiet VALUES (1, '2020-01-05 09:00:00');
FETCH 1 FROM w;
> 1|2020-01-05 09:00:00.1
FETCH 1 FROM sessions;
> 1
SELECT clock < '2020-01-06' FROM tcq_streams WHERE name = 'quiet';
> t
ALTER STREAM quiet RESET (idle);
DECLARE noticed CURSOR FOR SELECT count(*) FROM quiet < SESSION '1 s' >;
~ the last window on "quiet" stays open until
~ partial

-- A swap neither repeats nor loses a row, whatever the query compares with or starts from.
CREATE STREAM r (k text, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE STREAM loose AS SELECT * FROM r;
CREATE ACTIVE TABLE added APPEND AS SELECT v FROM r < VISIBLE 10 ADVANCE 2 >;
CREATE ACTIVE TABLE removed APPEND AS SELECT DSTREAM v FROM r < VISIBLE 3 ADVANCE 2 >;
CREATE ACTIVE TABLE resumed APPEND AS SELECT v FROM r < NOW START AFTER 0 >;
CREATE ACTIVE TABLE started APPEND AS SELECT sum(v) AS v FROM r < VISIBLE 2 ADVANCE 2 START AT '2026-01-05 09:00:02' >;
CREATE ACTIVE TABLE sliding APPEND AS SELECT sum(v) AS v FROM loose [ROWS 3];
CREATE ACTIVE TABLE seen APPEND AS SELECT DISTINCT k FROM r [ROWS 9];
INSERT INTO r VALUES ('a', 1, '2026-01-05 09:00:00'), ('a', 2, '2026-01-05 09:00:01'), ('b', 4, '2026-01-05 09:00:02'),
    ('b', 8, '2026-01-05 09:00:04');
CREATE OR REPLACE ACTIVE TABLE added APPEND AS SELECT v FROM r < VISIBLE 10 ADVANCE 2 > WHERE v > 0;
CREATE OR REPLACE ACTIVE TABLE removed APPEND AS SELECT DSTREAM v FROM r < VISIBLE 3 ADVANCE 2 >;
CREATE OR REPLACE ACTIVE TABLE resumed APPEND AS SELECT -v AS v FROM r < NOW START AFTER 0 > WHERE k = 'a';
CREATE OR REPLACE ACTIVE TABLE started APPEND AS SELECT sum(-v) AS v FROM r < VISIBLE 2 ADVANCE 2 START AT '2026-01-05 09:00:02' >;
CREATE OR REPLACE ACTIVE TABLE sliding APPEND AS SELECT -sum(v) AS v FROM loose [ROWS 3];
CREATE OR REPLACE ACTIVE TABLE seen APPEND AS SELECT DISTINCT k FROM r [ROWS 8];
INSERT INTO r VALUES ('a', 16, '2026-01-05 09:00:05');
ADVANCE STREAM r TO '2026-01-05 09:00:10';
SELECT (SELECT array_agg(v) FROM added), (SELECT array_agg(v) FROM removed), (SELECT array_agg(v) FROM resumed),
    (SELECT array_agg(v) FROM started), (SELECT array_agg(v) FROM sliding), (SELECT array_agg(k) FROM seen);
> {1,2,4,8,16}|{1,2,4,8,16}|{1,2,4,8,-16}|{3,4,-24,NULL,NULL}|{1,3,7,14,-28}|{a,b}

-- A buffered window that was open when a column was added is still there after a restart.
CREATE STREAM buffered (v integer, ts timestamp CQTIME);
CREATE ACTIVE TABLE kinds APPEND AS SELECT count(DISTINCT v) FROM buffered < VISIBLE 10 ADVANCE 10 >;
INSERT INTO buffered VALUES (1, '2026-01-05 09:00:00');
ALTER STREAM buffered ADD COLUMN site text;

-- Less usual parts of SELECT, in standing queries that outlast the restart below.
CREATE STREAM parts (k text, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE TABLE bonus AS SELECT 'a' AS k, 10 AS extra;
CREATE ACTIVE TABLE stayed APPEND AS SELECT DSTREAM v, window_end() - ts AS stay FROM parts < VISIBLE 2 ADVANCE 1 > ORDER BY 2;
CREATE ACTIVE TABLE emptied APPEND AS
SELECT DSTREAM k, count(*), to_char(window_end(), 'SS') FROM parts < VISIBLE 2 ADVANCE 1 > GROUP BY 1, 3;
CREATE ACTIVE TABLE tied APPEND AS SELECT RSTREAM v FROM parts < VISIBLE 2 ADVANCE 2 > ORDER BY k FETCH FIRST ROW WITH TIES;
CREATE ACTIVE TABLE joined APPEND AS SELECT j.key, j.v + j.extra AS total FROM (parts < NOW > JOIN bonus USING (k)) j (key);
CREATE ACTIVE TABLE counted_up APPEND AS
WITH RECURSIVE up (n) AS (SELECT v FROM parts < VISIBLE 1 ADVANCE 1 > UNION SELECT n + 1 FROM up WHERE n < 4)
SELECT sum(n) FROM up < VISIBLE 2 ADVANCE 2 >;
INSERT INTO parts VALUES ('a', 1, '2026-01-05 09:00:00'), ('a', 2, '2026-01-05 09:00:00.5'), ('b', 3, '2026-01-05 09:00:01');

-- An added generated column is computed for archived rows and waiting ones, or else it is not added.
CREATE STREAM docs (doc jsonb, ts timestamp CQTIME SLACK '5 s') TYPE ARCHIVED;
CREATE STREAM loose_docs (doc jsonb, ts timestamp CQTIME SLACK '5 s');
INSERT INTO docs VALUES ('{"n": 0}', '2026-01-05 09:00:00'), ('{"n": 2}', '2026-01-05 09:00:06');
INSERT INTO loose_docs VALUES ('{"n": 2}', '2026-01-05 09:00:06');
ALTER STREAM docs ADD COLUMN n integer GENERATED ALWAYS AS (6 / (doc ->> 'n')::integer);
! 22012
ALTER STREAM loose_docs ADD COLUMN m text NOT NULL GENERATED ALWAYS AS (doc ->> 'm');
! 23502
ALTER STREAM docs ADD n integer NOT NULL GENERATED ALWAYS AS ((doc ->> 'n')::integer + base), ADD base integer DEFAULT 10;
ALTER STREAM loose_docs ADD n integer GENERATED ALWAYS AS ((doc ->> 'n')::integer);
CREATE ACTIVE TABLE ns APPEND AS SELECT n FROM docs < NOW > UNION ALL SELECT -n FROM loose_docs;
INSERT INTO docs VALUES ('{"n": 3}', '2026-01-05 09:00:12', 20);
ADVANCE STREAM loose_docs TO '2026-01-05 09:01';
\restart
INSERT INTO buffered VALUES (2, '2026-01-05 09:00:01'), (3, '2026-01-05 09:00:10');
SELECT * FROM kinds;
> 2
\send
docs
"{""n"": 4}",2026-01-05 09:00:20
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0
SELECT string_agg(n::text, ' ' ORDER BY ts), (SELECT array_agg(n ORDER BY n) FROM ns) FROM docs;
> 10 12 23 14|{-2,12,23}
ADVANCE STREAM parts BY '2 s';
SELECT * FROM stayed;
> 2|00:00:02.5
> 1|00:00:03
SELECT * FROM emptied;
> a|2|03
SELECT * FROM tied;
> 1
> 2
SELECT * FROM joined;
> a|11
> a|12
SELECT * FROM counted_up;
> 17
