-- Calls over one frame share its state, unless one reads what another has computed.
CREATE STREAM s (k text, v integer, ts timestamp CQTIME);
DECLARE c CURSOR FOR
SELECT lag(v) OVER by_key, lag(k, 1, '-') OVER by_key, sum(v) OVER (by_key ROWS 1 PRECEDING),
    sum(v) OVER (by_key ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING), max(v) OVER (by_key ROWS 1 PRECEDING),
    row_number() OVER by_key, dense_rank() OVER by_key, rank() OVER by_key, count(*) OVER (ORDER BY ts ROWS 1 PRECEDING)
FROM s WHERE v > 0
WINDOW by_key AS (PARTITION BY k ORDER BY ts);
INSERT INTO s VALUES ('a', 1, '2026-01-05 00:00:01'), ('b', 10, '2026-01-05 00:00:01'), ('a', 0, '2026-01-05 00:00:01'),
    ('a', 4, '2026-01-05 00:00:01'), ('a', 2, '2026-01-05 00:00:02'), ('a', 8, '2026-01-05 00:00:03');
FETCH ALL FROM c;
> NULL|-|1|NULL|1|1|1|1|1
> NULL|-|10|NULL|10|1|1|1|2
> 1|a|5|1|4|2|1|1|2
> 4|a|6|5|4|3|2|3|2
> 2|a|10|6|8|4|3|4|2

-- What has no partial aggregates is computed from the frame's rows. No row sees a later peer, even of its own batch.
CREATE STREAM r (k text, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
INSERT INTO r VALUES ('a', 1, '2026-01-05 00:00:01'), ('b', 10, '2026-01-05 00:00:01');
CREATE ACTIVE TABLE again APPEND AS
SELECT v, median(v) OVER (by_key ROWS 2 PRECEDING) AS middle, array_agg(v) OVER (by_key RANGE '1 s' PRECEDING) AS recent,
    sum(v) OVER (by_key RANGE BETWEEN '2 s' PRECEDING AND '1 s' PRECEDING) AS earlier,
    sum(v) OVER (by_key GROUPS 1 PRECEDING) AS two_times, nth_value(v, 2) OVER by_key AS second,
    sum(v) OVER (by_key ROWS 2 PRECEDING EXCLUDE GROUP) AS no_peers, string_agg(k, '') OVER (ORDER BY cqseq RANGE 2 PRECEDING) AS ks,
    approx_count_distinct(k) OVER (ROWS 2 PRECEDING) AS keys, sum(v) OVER by_key AS total
FROM r WHERE v > 0
WINDOW by_key AS (PARTITION BY k ORDER BY ts);
INSERT INTO r VALUES ('a', 4, '2026-01-05 00:00:02'), ('a', 0, '2026-01-05 00:00:02'), ('a', 2, '2026-01-05 00:00:02');
\restart
INSERT INTO r VALUES ('a', 8, '2026-01-05 00:00:04'), ('b', 20, '2026-01-05 00:00:04');
SELECT * FROM again;
> 4|2.5|{1,4}|1|5|4|1|aba|2|5
> 2|2|{1,4,2}|1|7|4|1|aa|2|7
> 8|4|{8}|6|14|4|6|aa|1|15
> 20|15|{20}|NULL|30|20|10|aab|2|30

-- A row whose argument fails costs its own tick. Arguments may read tables, and other OVERs.
CREATE TABLE weights AS SELECT 'a' AS k, 2 AS w;
DECLARE failing CURSOR FOR SELECT array_agg(6 / v) OVER (), lag(v, v - 1, -1) OVER (ORDER BY ts) FROM s WHERE k = 'c';
DECLARE picked CURSOR FOR SELECT last(v) FILTER (WHERE k = 'a') OVER (), first(v) FILTER (WHERE v < 2) OVER (ROWS 1 PRECEDING) FROM s;
DECLARE nested CURSOR FOR
SELECT array_agg(total) OVER (ROWS 1 PRECEDING), sum(total * coalesce((SELECT w FROM weights WHERE weights.k = x.k), 0)) OVER ()
FROM (SELECT k, sum(v) OVER () AS total FROM s) x;
INSERT INTO s VALUES ('c', 2, '2026-01-05 00:00:04'), ('c', 0, '2026-01-05 00:00:05'), ('a', 1, '2026-01-05 00:00:05'),
    ('c', 2, '2026-01-05 00:00:06');
FETCH ALL FROM failing;
~ 00:00:05 was skipped
> {3}|-1
> {3,3}|2
FETCH ALL FROM picked;
> NULL|NULL
> NULL|0
> 1|0
> 1|1
FETCH ALL FROM nested;
> {2}|0
> {2,2}|0
> {2,3}|6
> {3,5}|6
SELECT lag(v, -1) OVER () FROM s;
! 42P20 still to come
SELECT sum(v) OVER (ROWS v PRECEDING) FROM s;
! 42P10 must be a constant

-- Keys that come in different batches each keep their own last rows.
CREATE STREAM turns (k text, v integer, u uuid, ts timestamp CQTIME SYSTEM);
DECLARE lists CURSOR FOR SELECT array_agg(v) OVER (PARTITION BY k ROWS 2 PRECEDING) FROM turns;
DECLARE ids CURSOR FOR SELECT lag(u, 1, u) OVER () FROM turns LIMIT 1;
INSERT INTO turns (k, v, u) VALUES ('a', 1, '00000000-0000-0000-0000-000000000001'), ('b', 2, NULL), ('b', 3, NULL);
INSERT INTO turns (k, v) VALUES ('a', 4);
INSERT INTO turns (k, v) VALUES ('a', 5), ('b', 6);
INSERT INTO turns (k, v) VALUES ('b', 7);
FETCH ALL FROM lists;
> {1}
> {2}
> {2,3}
> {1,4}
> {1,4,5}
> {2,3,6}
> {3,6,7}
FETCH ALL FROM ids;
> 00000000-0000-0000-0000-000000000001
