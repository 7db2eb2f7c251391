-- Every answer, from the rules, as DuckDB's batch SQL over the table road.

CREATE OR REPLACE TABLE reports AS
SELECT vid, time, time // 60 AS minute, speed, xway, lane, dir, seg, pos,
    lag(time) OVER trip IS DISTINCT FROM time - 30 AS starts_trip,
    lag(seg) OVER trip AS seg_before,
    lag(time, 3) OVER trip = time - 90
        AND (lag(pos, 1) OVER trip, lag(pos, 2) OVER trip, lag(pos, 3) OVER trip) = (pos, pos, pos)
        AND (lag(lane, 1) OVER trip, lag(lane, 2) OVER trip, lag(lane, 3) OVER trip) = (lane, lane, lane) AS is_stopped
FROM road WHERE type = 0
WINDOW trip AS (PARTITION BY vid ORDER BY time);

CREATE OR REPLACE TABLE minutes AS
SELECT xway, dir, seg, minute, count(*) AS vehicles, avg(speed) AS speed
FROM (SELECT xway, dir, seg, minute, vid, avg(speed) AS speed FROM reports GROUP BY ALL)
GROUP BY ALL;

CREATE OR REPLACE TABLE accidents AS
SELECT DISTINCT xway, dir, seg, second // 60 AS minute
FROM (SELECT xway, dir, seg, lane, pos, time + later AS second
      FROM reports, range(30) AS t (later)
      WHERE is_stopped AND lane IN (1, 2, 3)
      GROUP BY ALL HAVING count(DISTINCT vid) >= 2);

CREATE OR REPLACE TABLE quotes AS
WITH lately AS (
    SELECT xway, dir, seg, minute + ago AS minute, round(avg(speed) * 1e6) / 1e6 AS speed
    FROM minutes, range(1, 6) AS t (ago) GROUP BY ALL
), ahead AS (
    SELECT xway, dir, own AS seg, minute + 1 AS minute, if(dir = 0, min(a.seg), max(a.seg)) AS accident_seg
    FROM accidents a, range(100) AS t (own)
    WHERE if(dir = 0, a.seg - own, own - a.seg) BETWEEN 0 AND 4
    GROUP BY xway, dir, own, minute
)
SELECT r.vid, r.time, r.lane, r.starts_trip, coalesce(lately.speed, 0) AS mean_speed, accident_seg,
    if(m.vehicles > 50 AND lately.speed < 40 AND accident_seg IS NULL, 2 * (m.vehicles - 50) ** 2, 0)::BIGINT AS toll
FROM reports r
    LEFT JOIN lately USING (xway, dir, seg, minute)
    LEFT JOIN ahead USING (xway, dir, seg, minute)
    LEFT JOIN minutes m ON (m.xway, m.dir, m.seg, m.minute + 1) = (r.xway, r.dir, r.seg, r.minute)
WHERE r.starts_trip OR r.seg <> r.seg_before;

CREATE OR REPLACE VIEW toll_notices AS SELECT time, vid, mean_speed, toll FROM quotes WHERE lane <> 4;

CREATE OR REPLACE VIEW accident_alerts AS
SELECT time, vid, accident_seg FROM quotes WHERE lane <> 4 AND accident_seg IS NOT NULL;

CREATE OR REPLACE VIEW balances AS
WITH charges AS (
    SELECT vid, toll, lead(time) OVER trip AS time FROM quotes
    WINDOW trip AS (PARTITION BY vid ORDER BY time)
    QUALIFY NOT lead(starts_trip) OVER trip
)
SELECT r.time, r.qid, coalesce(sum(c.toll), 0) AS balance
FROM (FROM road WHERE type = 2) r LEFT JOIN charges c ON c.vid = r.vid AND c.time <= r.time
GROUP BY ALL;

CREATE OR REPLACE VIEW daily_spending AS
SELECT r.time, r.qid, coalesce(h.tolls, 0) AS tolls
FROM (FROM road WHERE type = 3) r LEFT JOIN toll_history h USING (vid, day, xway);

CREATE OR REPLACE VIEW travel_times AS
SELECT time, qid, sum(3600 // u.speed) AS seconds, sum(u.toll) AS tolls
FROM (SELECT time, qid, xway, dow, (tod - 1) // 60 AS hour, if(last_seg < first_seg, 1, 0) AS dir,
          unnest(generate_series(first_seg, last_seg, if(last_seg < first_seg, -1, 1))) AS seg
      FROM road WHERE type = 4)
    JOIN usual_traffic u USING (xway, dow, hour, dir, seg)
GROUP BY ALL;
