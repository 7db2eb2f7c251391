-- A query is suspended in the middle of revising a tick, and another statement commits meanwhile.
CREATE STREAM s (v integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE ACTIVE TABLE slow APPEND AS
    SELECT sum(v), pg_sleep(CASE WHEN sum(v) > 1 THEN 0.5 ELSE 0 END) IS NULL AS slept FROM s < VISIBLE '1 h' ADVANCE '1 h' >;
INSERT INTO s VALUES (1, '2026-01-05 08:30'), (0, '2026-01-05 09:30');
ALTER ACTIVE TABLE slow PAUSE;
INSERT INTO s VALUES (2, '2026-01-05 08:40');
ALTER ACTIVE TABLE slow RESUME;
CREATE TABLE other (v integer);
SELECT sum FROM slow;
> 3
