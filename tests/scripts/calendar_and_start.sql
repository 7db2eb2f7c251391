CREATE STREAM s (v integer, ts timestamptz CQTIME) TYPE ARCHIVED;
DECLARE days CURSOR FOR SELECT count(*), window_start(), window_end()
    FROM s < VISIBLE '1 day' ADVANCE '1 day' TIME ZONE 'europe/paris' >;
DECLARE hours CURSOR FOR SELECT sum(v), window_end()
    FROM s < VISIBLE '1 hour' ADVANCE '1 hour' TIME ZONE 'Europe/Paris' > HAVING count(*) > 0;
DECLARE half_off CURSOR FOR SELECT window_end()
    FROM s < VISIBLE '6 hours' ADVANCE '6 hours' TIME ZONE 'Asia/Kolkata' > GROUP BY 1;
DECLARE months CURSOR FOR SELECT sum(v), window_start(), window_end() FROM s < VISIBLE '2 months' ADVANCE '1 month' >;
DECLARE today CURSOR FOR SELECT sum(v), window_start() FROM s < LANDMARK RESET '1 day' ADVANCE 1 ROWS TIME ZONE 'Europe/Paris' >;

-- 02:30 comes twice in Paris on this day, which has 25 hours.
INSERT INTO s VALUES (1, '2025-10-26 02:30+02'), (2, '2025-10-26 02:30+01'), (4, '2025-10-26 23:30+01'), (8, '2025-10-27 00:00+01');
ADVANCE STREAM s TO '2025-12-01 00:00+00';
FETCH 2 FROM days;
> 3|2025-10-25 22:00:00+00|2025-10-26 23:00:00+00
> 1|2025-10-26 23:00:00+00|2025-10-27 23:00:00+00
FETCH 2 FROM hours;
> 1|2025-10-26 01:00:00+00
> 2|2025-10-26 02:00:00+00
FETCH ALL FROM half_off;
> 2025-10-26 06:30:00+00
> 2025-10-27 00:30:00+00
FETCH ALL FROM months;
> 15|2025-09-01 00:00:00+00|2025-11-01 00:00:00+00
> 15|2025-10-01 00:00:00+00|2025-12-01 00:00:00+00
FETCH ALL FROM today;
> 1|2025-10-25 22:00:00+00
> 3|2025-10-25 22:00:00+00
> 7|2025-10-25 22:00:00+00
> 8|2025-10-26 23:00:00+00
CLOSE ALL;

-- On an archived stream, START replays history and goes on live.
DECLARE resumed CURSOR FOR SELECT cqseq, v FROM s < NOW START AFTER 2 >;
DECLARE since CURSOR FOR SELECT sum(v) FROM s < VISIBLE 2 ROWS START AT '2025-10-26 12:00' >;
CREATE ACTIVE TABLE shifted APPEND AS
    SELECT sum(v), window_end() FROM s < VISIBLE '20 days' ADVANCE '20 days' START AT '2025-10-26 12:00' >;
INSERT INTO s VALUES (16, '2025-12-06');
FETCH ALL FROM resumed;
> 3|4
> 4|8
> 5|16
FETCH ALL FROM since;
> 6
> 12
> 24
SELECT * FROM shifted;
> 3|2025-10-26 12:00:00+00
> 12|2025-11-15 12:00:00+00
> NULL|2025-12-05 12:00:00+00

-- On an unarchived one, ticks up to the starting point are skipped. TelegraphCQ's first window starts whole.
CREATE STREAM u (v integer, ts timestamp TIMESTAMPCOLUMN);
ADVANCE STREAM u TO '2026-01-05 09:00:05';
DECLARE phased CURSOR FOR SELECT wtime(*) FROM u < VISIBLE 10 ADVANCE 10 START AT '2026-01-05 08:00:03' >;
DECLARE whole CURSOR FOR WITH a AS (SELECT count(*) AS n, wtime(*) AS t FROM u [RANGE BY '25 s' SLIDE BY '10 s'])
    b AS (SELECT * FROM a) (SELECT n, t FROM b);
DECLARE cql CURSOR FOR SELECT count(*) FROM u [RANGE 1 MINUTE SLIDE 20 SECONDS];
INSERT INTO u VALUES (1, '2026-01-05 09:00:06'), (2, '2026-01-05 09:00:26');
FETCH ALL FROM phased;
> 2026-01-05 09:00:13
> 2026-01-05 09:00:23
FETCH ALL FROM whole;
> 1|2026-01-05 09:00:25
FETCH ALL FROM cql;
> 1

-- A gap is skipped for any window that empties.
CREATE STREAM rare (ts timestamp CQTIME);
CREATE ACTIVE TABLE counts APPEND AS SELECT count(*) AS n FROM rare < VISIBLE 5 ROWS WITHIN '1 s' ADVANCE '1 s' >;
INSERT INTO rare VALUES ('2020-01-01 00:00:00'), ('2022-01-01 00:00:00'), ('2022-01-01 00:00:02');
SELECT count(*), sum(n) FROM counts;
> 100003|2
SELECT query, tick, sqlstate FROM tcq_errors;
> counts|2020-01-02 03:46:42|54000

SELECT count(*) FROM u < VISIBLE 0 ROWS >;
! 22023
SELECT count(*) FROM u < VISIBLE -1 ROWS >;
! 22023
SELECT count(*) FROM u < VISIBLE '1 day' ADVANCE '1 day' TIME ZONE 'Mars/Olympus' >;
! 22023 not recognized
SELECT count(*) FROM u < PARTITION BY w VISIBLE 1 ROWS >;
! 42703
SELECT count(*) FROM u < LANDMARK '2026-01-05' >;
! 42601 needs ADVANCE
SELECT rank() OVER (ORDER BY v) FROM u;
! 42P20 only by its CQTIME
SELECT sum(v) OVER (ROWS BETWEEN CURRENT ROW AND 1 FOLLOWING) FROM u;
! 42P20 still to come

-- A query keeps its creator's time zone, and so shares no panes with one from another.
CREATE STREAM z (ts timestamptz CQTIME) TYPE ARCHIVED;
CREATE ACTIVE TABLE in_utc APPEND AS SELECT ts::date AS day, count(*) FROM z < VISIBLE '1 h' ADVANCE '1 h' > GROUP BY 1;
SET TIME ZONE 'asia/kolkata';
CREATE ACTIVE TABLE in_india APPEND AS SELECT ts::date AS day, count(*) FROM z < VISIBLE '1 h' ADVANCE '1 h' > GROUP BY 1;
INSERT INTO z VALUES ('2026-01-06 01:00');
ADVANCE STREAM z TO '2026-01-06 01:15';
SELECT ts, (SELECT clock FROM tcq_streams WHERE name = 'z') FROM z < NOW START AT '2026-01-06 01:00' > LIMIT 1;
> 2026-01-06 01:00:00+05:30|2026-01-05 19:45:00
SELECT ts FROM z < NOW START AT '2026-01-06 01:00' > LIMIT 1;
> 2026-01-06 01:00:00+05:30
SELECT clock FROM tcq_streams WHERE name = 'z';
> 2026-01-05 19:45:00
\restart
ADVANCE STREAM z BY '1 hour';
SELECT in_utc.day, in_india.day FROM in_utc, in_india;
> 2026-01-05|2026-01-06
SET TIME ZONE 'Nowhere';
! 22023
