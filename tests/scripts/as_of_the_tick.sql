-- What shares a source with a query is read as it stood at each tick, although the feed comes in one piece.
CREATE STREAM s (k text, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
INSERT INTO s VALUES ('a', 1, '2026-01-05 09:00:00');
CREATE MATERIALIZED VIEW totals AS SELECT k, sum(v) AS total FROM s GROUP BY k;
~ has no window here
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

SELECT * FROM s < NOW START AFTER 0 > JOIN totals USING (k);
! 55000 keeps no past
CREATE OR REPLACE ACTIVE TABLE big APPEND AS SELECT v FROM s < NOW > WHERE v NOT IN (SELECT v FROM big);
! 42P19
