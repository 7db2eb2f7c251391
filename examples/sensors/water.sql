-- Water readings every ten minutes. The alarm is for turbidity that is far above what is usual for the hour of day,
-- over one, two and four hours alike, so that one splash does not raise it.

CREATE STREAM readings (station text, turbidity numeric(5, 1), ts timestamp CQTIME) TYPE ARCHIVED;

-- Three ordinary days.
\copy readings FROM 'history.csv' (FORMAT csv, HEADER)

CREATE STREAM means AS
SELECT station, one.mean AS one_hour, two.mean AS two_hours, four.mean AS four_hours, window_end() AS t
FROM (SELECT station, avg(turbidity) AS mean FROM readings < VISIBLE '1 hour' ADVANCE '30 minutes' > GROUP BY station) AS one
    JOIN (SELECT station, avg(turbidity) AS mean FROM readings < VISIBLE '2 hours' ADVANCE '30 minutes' > GROUP BY station) AS two USING (station)
    JOIN (SELECT station, avg(turbidity) AS mean FROM readings < VISIBLE '4 hours' ADVANCE '30 minutes' > GROUP BY station) AS four USING (station);

-- With no window, the archive is a table: here, of the same hours on earlier days.
CREATE ACTIVE TABLE alarms APPEND AS
SELECT m.t, m.station, round(one_hour, 1) AS one_hour, round(two_hours, 1) AS two_hours, round(four_hours, 1) AS four_hours,
    round(avg(past.turbidity), 1) AS usual
FROM means m < NOW > JOIN readings past ON past.station = m.station AND past.ts < m.t - interval '12 hours'
    AND (extract(hour FROM m.t) - extract(hour FROM past.ts) + 24)::integer % 24 < 4
GROUP BY m.t, m.station, one_hour, two_hours, four_hours
HAVING least(one_hour, two_hours, four_hours) > avg(past.turbidity) + 3 * stddev(past.turbidity);

-- On the fourth, the weir has one bad reading at 03:00, and a spill reaches the intake at 09:00.
\copy readings FROM 'today.csv' (FORMAT csv, HEADER)

SELECT * FROM alarms ORDER BY t;
