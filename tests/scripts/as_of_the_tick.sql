-- What shares a source with a query is read as it stood at each tick, although the feed comes in one piece.
CREATE STREAM s (k text, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:00:00');
CREATE MATERIALIZED VIEW totals AS SELECT k, sum(v) AS total FROM s GROUP BY k;
CREATE ACTIVE TABLE top REPLACE AS SELECT k, sum(v) AS total FROM s < VISIBLE 10 ADVANCE 10 > GROUP BY k;
CREATE ACTIVE TABLE big APPEND AS SELECT v FROM s WHERE v > 2;
CREATE STREAM sums TYPE ARCHIVED AS SELECT sum(v) AS total, window_end() AS t FROM s < VISIBLE 10 ADVANCE 10 >;
DECLARE before_this CURSOR FOR SELECT v, total FROM s < NOW > LEFT JOIN totals USING (k);
DECLARE last_window CURSOR FOR SELECT v, (SELECT string_agg(k || total, ' ' ORDER BY k) FROM top) FROM s < NOW >;
DECLARE logged CURSOR FOR SELECT v, (SELECT count(*) FROM big), (SELECT count(*) FROM s), (SELECT sum(total) FROM sums) FROM s < NOW >;
DECLARE versus CURSOR FOR SELECT sum(v), (SELECT sum(v) FROM s) FROM s < VISIBLE 10 ADVANCE 10 >;
INSERT INTO s VALUES ('a', 2, '2026-01-05 09:00:01'), ('b', 4, '2026-01-05 09:00:01'), ('a', 8, '2026-01-05 09:00:01'),
    ('b', 16, '2026-01-05 09:00:10'), ('a', 32, '2026-01-05 09:00:20');
INSERT INTO s VALUES ('a', 64, '2026-01-05 09:00:40');
FETCH ALL FROM before_this;
> 2|1
> 4|NULL
> 8|3
> 16|4
> 32|11
> 64|43
FETCH ALL FROM last_window;
> 2|NULL
> 4|NULL
> 8|NULL
> 16|a11 b4
> 32|b16
> 64|NULL
FETCH ALL FROM logged;
> 2|0|2|NULL
> 4|0|3|NULL
> 8|1|4|NULL
> 16|2|5|15
> 32|3|6|31
> 64|4|7|63
FETCH ALL FROM versus;
> 15|15
> 16|31
> 32|63
> NULL|63
SELECT * FROM totals ORDER BY k;
> a|107
> b|20

-- A query that follows a table does so across a restart.
CREATE ACTIVE TABLE joined APPEND AS SELECT v, total FROM s < NOW > JOIN totals USING (k);
INSERT INTO s VALUES ('b', 1, '2026-01-05 09:00:41');
\restart
INSERT INTO s VALUES ('b', 2, '2026-01-05 09:00:42');
\crash
INSERT INTO s VALUES ('b', 3, '2026-01-05 09:00:43'), ('b', 4, '2026-01-05 09:00:43');
SELECT * FROM joined;
> 1|20
> 2|21
> 3|23
> 4|26
SELECT * FROM totals ORDER BY k;
> a|107
> b|30

-- So is a view on a view, also one that has only passed through a state. A table's change shows at the next tick.
CREATE TABLE rates (k text PRIMARY KEY, rate integer);
INSERT INTO rates VALUES ('a', 1), ('b', 1);
CREATE MATERIALIZED VIEW odd AS SELECT k, total * rate AS worth FROM totals JOIN rates USING (k) WHERE total % 2 = 1;
CREATE MATERIALIZED VIEW twin AS SELECT k, total * rate AS worth FROM totals JOIN rates USING (k) WHERE total % 2 = 1;
CREATE MATERIALIZED VIEW doubled AS SELECT k, 2 * rate AS twice FROM rates;
CREATE ACTIVE TABLE worths APPEND AS SELECT v, worth, twice FROM s < NOW > LEFT JOIN odd USING (k) JOIN doubled USING (k);
INSERT INTO s VALUES ('b', 5, '2026-01-05 09:00:44'), ('b', 7, '2026-01-05 09:00:44'), ('b', 8, '2026-01-05 09:00:44');
UPDATE rates SET rate = 2;
CREATE TABLE weighed AS SELECT state_bytes FROM tcq_queries WHERE name = 'worths';
UPDATE rates SET rate = 3;
UPDATE rates SET rate = 10;
SELECT name FROM tcq_queries JOIN weighed USING (state_bytes);
> worths
\crash
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:00:44'), ('a', 3, '2026-01-05 09:00:44'), ('a', 6, '2026-01-05 09:00:44');
SELECT * FROM worths;
> 5|NULL|2
> 7|35|2
> 8|NULL|2
> 1|1070|20
> 3|NULL|20
> 6|1110|20
DROP ACTIVE TABLE worths;
INSERT INTO s VALUES ('b', 1, '2026-01-05 09:00:45');
\crash
INSERT INTO s VALUES ('a', 2, '2026-01-05 09:00:45');
SELECT * FROM odd JOIN twin USING (k) ORDER BY k;
> a|1190|1190
> b|510|510

-- A follower forgets the view's rows that are gone.
CREATE STREAM busy (v integer, ts timestamp CQTIME);
CREATE MATERIALIZED VIEW counted AS SELECT count(*) AS n FROM busy;
DECLARE forgets CURSOR FOR SELECT n FROM busy < NOW >, counted WHERE v % 10000 = 0;
INSERT INTO busy SELECT v, '2026-01-05' FROM generate_series(1, 10000) AS v;
INSERT INTO busy SELECT v, '2026-01-05' FROM generate_series(1, 10000) AS v;
FETCH ALL FROM forgets;
> 9999
> 19999
CREATE TABLE early AS SELECT state_bytes AS bytes FROM tcq_queries WHERE name = 'forgets';
INSERT INTO busy SELECT v, '2026-01-05' FROM generate_series(1, 10000) AS v;
INSERT INTO busy SELECT v, '2026-01-05' FROM generate_series(1, 10000) AS v;
INSERT INTO busy SELECT v, '2026-01-05' FROM generate_series(1, 10000) AS v;
SELECT state_bytes < 1.1 * bytes FROM tcq_queries, early WHERE name = 'forgets';
> t

CREATE MATERIALIZED VIEW mixed AS SELECT count(*) AS n FROM (SELECT v FROM s UNION ALL SELECT total FROM sums) AS rows;
SELECT v, n FROM s < NOW >, mixed;
! 0A000 as of each tick

SELECT * FROM s < NOW START AFTER 0 > JOIN totals USING (k);
! 55000 keeps no past
CREATE OR REPLACE ACTIVE TABLE big APPEND AS SELECT v FROM s < NOW > WHERE v NOT IN (SELECT v FROM big);
! 42P19
