-- Linear Road: variable tolls on expressways. Rows of 15 integers go to the stream road, in order of time.
-- The answers are the streams toll_notices, accident_alerts, balances, daily_spending and travel_times.

SET max_state = '8GB';

CREATE STREAM road (
    type integer, time integer, vid integer, speed integer, xway integer, lane integer, dir integer, seg integer,
    pos integer, qid integer, first_seg integer, last_seg integer, dow integer, tod integer, day integer,
    ts timestamptz GENERATED ALWAYS AS (to_timestamp(time)) CQTIME
);

-- What each vehicle paid on each of the last 69 days, and what each segment is usually like at each hour of the week.
CREATE TABLE toll_history (vid integer, day integer, xway integer, tolls integer);
CREATE TABLE usual_traffic (xway integer, dow integer, hour integer, dir integer, seg integer, speed integer, toll integer);

-- Each position report, with what the vehicle's one before says of it. A vehicle reports every 30 seconds.
CREATE STREAM moves AS
SELECT vid, time, speed, xway, lane, dir, seg, pos, ts,
    count(*) OVER last_two = 1 AS starts_trip,
    first_value(seg) OVER last_two AS seg_before,
    first_value(speed) OVER last_two AS speed_before,
    first_value(pos) OVER last_two = pos AND first_value(lane) OVER last_two = lane AS is_in_place
FROM road
WHERE type = 0
WINDOW last_two AS (PARTITION BY vid ORDER BY ts RANGE '30 seconds' PRECEDING);

-- Segment statistics. A vehicle's second report in a minute and segment moves its mean halfway to the new speed.
CREATE STREAM segment_minutes AS
SELECT xway, dir, seg, count(*) FILTER (WHERE NOT is_second) AS vehicles,
    sum(CASE WHEN is_second THEN speed - speed_before ELSE 2 * speed END)::float / 2
        / count(*) FILTER (WHERE NOT is_second) AS speed,
    window_end() AS ended
FROM (SELECT *, NOT starts_trip AND seg = seg_before AND time % 60 >= 30 AS is_second
      FROM moves < VISIBLE '1 minute' ADVANCE '1 minute' >) AS reports
GROUP BY xway, dir, seg;

-- The toll of each segment for the minute that begins.
CREATE STREAM rates AS
SELECT xway, dir, seg, extract(epoch FROM began)::integer / 60 AS minute, mean_speed,
    CASE WHEN vehicles > 50 AND mean_speed < 40 THEN 2 * (vehicles - 50) * (vehicles - 50) ELSE 0 END AS toll, began
FROM (SELECT xway, dir, seg, round(avg(speed) * 1e6) / 1e6 AS mean_speed,
          sum(vehicles) FILTER (WHERE ended = window_end())::integer AS vehicles, window_end() AS began
      FROM segment_minutes < VISIBLE '5 minutes' ADVANCE '1 minute' >
      GROUP BY xway, dir, seg) AS recent;

-- Accidents. Four reports from one place are three in a row that repeat the one before.
CREATE STREAM stops AS
SELECT vid, time, xway, lane, dir, seg, pos, ts
FROM (SELECT *, count(*) OVER (PARTITION BY vid ORDER BY ts RANGE '60 seconds' PRECEDING) AS repeats
      FROM moves WHERE is_in_place AND NOT starts_trip AND lane BETWEEN 1 AND 3) AS still
WHERE repeats = 3;

-- A vehicle counts as stopped until its next report, so two are in an accident until the earlier of those.
CREATE STREAM accidents AS
SELECT s.xway, s.dir, s.seg, s.time / 60 AS first_minute, (other.time + 29) / 60 AS last_minute, s.ts
FROM stops s < NOW > JOIN stops other < VISIBLE '29 seconds' > USING (xway, lane, dir, pos)
WHERE s.vid <> other.vid;

-- For the minute that begins: each segment that had an accident in it or up to four ahead, and the nearest one.
CREATE STREAM warnings AS
SELECT xway, dir, seg + distance * (2 * dir - 1) AS seg, extract(epoch FROM window_end())::integer / 60 AS minute,
    min(distance) AS distance, window_end() AS began
FROM accidents < VISIBLE '2 minutes' ADVANCE '1 minute' >, generate_series(0, 4) AS distance
WHERE extract(epoch FROM window_end())::integer / 60 - 1 BETWEEN first_minute AND last_minute
GROUP BY 1, 2, 3;

CREATE STREAM crossings AS SELECT vid, time, time / 60 AS minute, xway, lane, dir, seg, starts_trip, ts
FROM moves WHERE starts_trip OR seg <> seg_before;

CREATE STREAM entries AS
SELECT c.vid, c.time, c.lane, c.starts_trip, coalesce(r.mean_speed, 0) AS mean_speed,
    CASE WHEN w.distance IS NULL THEN coalesce(r.toll, 0) ELSE 0 END AS toll,
    c.seg + w.distance * (1 - 2 * c.dir) AS accident_seg, c.ts
FROM crossings c < NOW >
    LEFT JOIN rates r < VISIBLE '1 minute' > USING (xway, dir, seg, minute)
    LEFT JOIN warnings w < VISIBLE '1 minute' > USING (xway, dir, seg, minute);

CREATE VIEW toll_notices AS SELECT time, vid, mean_speed, toll FROM entries WHERE lane <> 4;
CREATE VIEW accident_alerts AS SELECT time, vid, accident_seg FROM entries WHERE lane <> 4 AND accident_seg IS NOT NULL;

-- A toll is charged when the vehicle crosses into the next segment.
CREATE STREAM charges AS
SELECT vid, quoted AS toll, ts
FROM (SELECT *, lag(toll) OVER (PARTITION BY vid ORDER BY ts) AS quoted FROM entries) AS crossed
WHERE NOT starts_trip AND quoted > 0;

CREATE STREAM accounts AS SELECT vid, sum(toll) OVER (PARTITION BY vid ORDER BY ts ROWS UNBOUNDED PRECEDING) AS balance, ts FROM charges;

CREATE STREAM requests AS SELECT type, time, vid, xway, qid, first_seg, last_seg, dow, tod, day, ts FROM road WHERE type > 0;

CREATE STREAM balances AS
SELECT r.time, r.qid, coalesce(a.balance, 0) AS balance
FROM requests r < NOW > LEFT JOIN accounts a < PARTITION BY vid VISIBLE 1 ROWS > USING (vid)
WHERE r.type = 2;

-- A tick reads the parts of a table that may have its keys. So history is loaded in order of vid, and requests gather.
CREATE STREAM daily_spending AS
SELECT r.time, r.qid, coalesce(h.tolls, 0) AS tolls
FROM requests r < VISIBLE '4 seconds' ADVANCE '4 seconds' > LEFT JOIN toll_history h USING (vid, day, xway)
WHERE r.type = 3;

CREATE STREAM travel_times AS
SELECT r.time, r.qid, sum(3600 / u.speed) AS seconds, sum(u.toll) AS tolls
FROM requests r < VISIBLE '10 seconds' ADVANCE '10 seconds' >
    JOIN usual_traffic u ON (u.xway, u.dow, u.hour, u.dir) = (r.xway, r.dow, (r.tod - 1) / 60, (r.last_seg < r.first_seg)::integer)
        AND u.seg BETWEEN least(r.first_seg, r.last_seg) AND greatest(r.first_seg, r.last_seg)
WHERE r.type = 4
GROUP BY r.time, r.qid;
