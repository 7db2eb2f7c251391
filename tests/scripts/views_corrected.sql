-- Views of an archive that is corrected.
CREATE STREAM s (k text, v integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (retention = '80 minutes');
CREATE MATERIALIZED VIEW sums AS SELECT count(*), sum(v) FROM s;
CREATE MATERIALIZED VIEW most AS SELECT max(v) FROM s;
CREATE MATERIALIZED VIEW hours AS SELECT date_trunc('hour', ts) AS hour, min(v) FROM s GROUP BY 1;
CREATE MATERIALIZED VIEW large AS SELECT k, v, ARRAY[v] AS list, to_jsonb(v) AS j, v / 3::numeric AS third FROM s WHERE v > 1;
CREATE MATERIALIZED VIEW drawn AS SELECT v, random() AS r FROM s;
DECLARE changes CURSOR FOR SUBSCRIBE (SELECT max(v) FROM s) WITH (SNAPSHOT false);
INSERT INTO s VALUES ('a', 1, '2024-03-04 09:00'), (NULL, 9, '2024-03-04 09:10'), (NULL, 9, '2024-03-04 09:20'), ('b', 5, '2024-03-04 09:50');
DELETE FROM s WHERE ts = '2024-03-04 09:10';
SELECT k, v FROM large ORDER BY v;
> b|5
> NULL|9
UPDATE s SET v = 3 WHERE v IN (1, 9);
FETCH ALL FROM changes WITH (TIMEOUT '0 s');
> -1|NULL
> 1|9
> -1|9
> 1|5
\crash
SELECT * FROM sums, most, hours, (SELECT sum(v) FROM drawn) d, (SELECT sum(v) FROM large) l;
> 3|11|5|2024-03-04 09:00:00|3|11|11
-- A row that a correction has deleted is not lost to REFRESH.
DELETE FROM s WHERE k = 'a';
REFRESH MATERIALIZED VIEW most;
DROP MATERIALIZED VIEW drawn;

-- After retention, a sum can still be corrected, and so can a bucket that is whole, and a total that keeps its winner.
CREATE MATERIALIZED VIEW by_key AS SELECT k IS NULL AS unnamed, min(v), max(v), count(*) FROM s GROUP BY 1;
CREATE MATERIALIZED VIEW least AS SELECT v FROM s ORDER BY v LIMIT 2;
INSERT INTO s VALUES ('c', 7, '2024-03-04 10:40'), ('d', 8, '2024-03-04 10:55'), ('e', 6, '2024-03-04 10:56');
\restart
DELETE FROM s WHERE k = 'c';
UPDATE s SET v = 7 WHERE k = 'e';
SELECT * FROM most, by_key, (SELECT sum(v) FROM least) l ORDER BY unnamed;
> 8|f|5|8|3|8
> 8|t|3|3|1|8
-- Whether a lost row came next after a winner is not known.
UPDATE s SET v = 9 WHERE k = 'e';
DELETE FROM s WHERE k = 'e';
~ missed by "by_key", "most"
TABLE most;
> 8
SELECT * FROM sums;
> 3|16
SELECT min FROM hours ORDER BY hour;
> 3
> 8
SELECT name, missed FROM tcq_queries WHERE missed > 0 ORDER BY 1;
> by_key|1
> most|1
