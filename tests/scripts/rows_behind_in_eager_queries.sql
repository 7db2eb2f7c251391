-- What a row that is behind does in queries that tick on rows.

CREATE STREAM r (device text, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE STREAM other (device text, v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE ACTIVE TABLE steps APPEND AS
SELECT device, v, string_agg(v::text, ' ') OVER (PARTITION BY device ROWS 1 PRECEDING) AS pair,
       sum(v) OVER (PARTITION BY device ORDER BY ts RANGE '90 seconds' PRECEDING) AS recent
FROM r WHERE v > 0;
CREATE ACTIVE TABLE present REPLACE AS SELECT device, v FROM r < PARTITION BY device VISIBLE 2 ROWS WITHIN '9 minutes' >;
DECLARE totals CURSOR FOR SELECT device, sum(v), window_end() FROM r < VISIBLE UNBOUNDED > WHERE device = 'b' GROUP BY device;
DECLARE sliding CURSOR FOR SELECT count(*) FROM r < VISIBLE '1 hour' >;

-- A device's backlog is in order for that device.
INSERT INTO r VALUES ('b', 10, '2024-03-04 09:30:00'), ('a', 1, '2024-03-04 09:40:00');
INSERT INTO r VALUES ('b', 30, '2024-03-04 09:31:00'), ('b', 70, '2024-03-04 09:32:00');
SELECT * FROM steps WHERE device = 'b' ORDER BY v;
> b|10|10|10
> b|30|10 30|40
> b|70|30 70|100

-- A running total counts it at once, as of the clock. An eager window of time misses it.
FETCH ALL FROM totals;
> b|10|2024-03-04 09:30:00
> b|40|2024-03-04 09:40:00
> b|110|2024-03-04 09:40:00
FETCH ALL FROM sliding;
> 1
> 2
CLOSE totals;
CLOSE sliding;

-- It leaves WITHIN by its own time, though a row that came before it stays.
SELECT * FROM present ORDER BY 1, 2;
> a|1
> b|30
> b|70
\restart
INSERT INTO r VALUES ('c', 5, '2024-03-04 09:40:30');
SELECT * FROM present ORDER BY 1, 2;
> a|1
> b|70
> c|5
DROP ACTIVE TABLE present;

-- An equal time is not older. A row that the query filters out is not missed.
\send
r
b,71,2024-03-04 09:32:00
b,-1,2024-03-04 09:30:00
b,50,2024-03-04 09:31:30
\end
> OK accepted=3 ... behind=3 missed=1
SELECT * FROM steps WHERE v > 30 ORDER BY v;
> b|70|30 70|100
> b|71|70 71|171
REFRESH ACTIVE TABLE steps;
SELECT * FROM steps WHERE v > 30 ORDER BY v;
> b|50|30 50|90
> b|70|50 70|150
> b|71|70 71|221
DROP ACTIVE TABLE steps;

-- Under NOW it comes out at once, with its own time, and is behind in a derived stream too.
CREATE STREAM merged AS SELECT v, ts FROM r UNION ALL SELECT v, ts FROM other;
CREATE ACTIVE TABLE hours APPEND AS SELECT sum(v), window_end() FROM merged < VISIBLE '1 hour' ADVANCE '1 hour' >;
DECLARE each_row CURSOR FOR SELECT v, window_end() FROM r < NOW > UNION ALL SELECT v, window_end() FROM other < NOW >;
INSERT INTO other VALUES ('x', 1, '2024-03-04 09:50:00'), ('x', 2, '2024-03-04 10:20:00');
INSERT INTO r VALUES ('a', 4, '2024-03-04 10:10:00');
INSERT INTO r VALUES ('a', 8, '2024-03-04 09:55:00');
FETCH ALL FROM each_row;
> 1|2024-03-04 09:50:00
> 4|2024-03-04 10:10:00
> 8|2024-03-04 09:55:00
SELECT * FROM hours;
> 9|2024-03-04 10:00:00

-- Joins that share their windows each count a row that has a newer partner.
CREATE STREAM asks (id integer, ts timestamp CQTIME);
CREATE STREAM bids (id integer, ts timestamp CQTIME);
CREATE ACTIVE TABLE near APPEND AS SELECT a.id, a.ts FROM asks a < NOW > JOIN bids b < VISIBLE '1 minute' > USING (id);
CREATE ACTIVE TABLE far APPEND AS SELECT a.id, a.ts FROM asks a < NOW > JOIN bids b < VISIBLE '1 hour' > USING (id);
INSERT INTO bids VALUES (1, '2024-03-04 09:00:00'), (2, '2024-03-04 09:00:20'), (3, '2024-03-04 09:01:00');
INSERT INTO asks VALUES (0, '2024-03-04 09:00:30');
\send
asks
1,2024-03-04 09:00:10
2,2024-03-04 09:00:10
\end
> OK accepted=2 ... behind=2 missed=1
SELECT * FROM near UNION ALL SELECT * FROM far;
> 1|2024-03-04 09:00:10
> 1|2024-03-04 09:00:10
SELECT name, missed FROM tcq_queries WHERE name IN ('near', 'far') ORDER BY 1;
> far|1
> near|1
