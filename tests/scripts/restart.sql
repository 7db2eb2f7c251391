CREATE SCHEMA "Site One";
CREATE TABLE "Site One".factors (id serial PRIMARY KEY, k text DEFAULT 'a', factor integer CHECK (factor > 0));
INSERT INTO "Site One".factors (factor) VALUES (10);
CREATE STREAM loose (k text DEFAULT 'a', v integer, ts timestamp CQTIME SLACK '5 s') WITH (lateness = '0');
CREATE STREAM kept (v integer, ts timestamp CQTIME SLACK '5 s') TYPE ARCHIVED;
CREATE STREAM scaled AS SELECT sum(v * 1.0) * min(factor) AS total, window_end() AS t
    FROM loose < VISIBLE '20 s' ADVANCE '10 s' > JOIN "Site One".factors USING (k);
CREATE ACTIVE TABLE loose_totals APPEND AS SELECT * FROM scaled;
CREATE ACTIVE TABLE loose_sums APPEND AS SELECT sum(v) FROM loose < VISIBLE '20 s' ADVANCE '10 s' >;
CREATE ACTIVE TABLE loose_rows APPEND AS SELECT v FROM loose < VISIBLE '20 s' ADVANCE '10 s' >;
CREATE ACTIVE TABLE kept_sums APPEND AS SELECT sum(v) FROM kept < VISIBLE '20 s' ADVANCE '10 s' >;
CREATE ACTIVE TABLE kept_rows APPEND AS SELECT v, cqseq AS n FROM kept < VISIBLE '20 s' ADVANCE '10 s' >;
INSERT INTO loose (v, ts) VALUES (1, '2026-01-05 09:00:01'), (2, '2026-01-05 09:00:11'), (4, '2026-01-05 09:00:18');
INSERT INTO kept VALUES (1, '2026-01-05 09:00:01'), (2, '2026-01-05 09:00:11'), (4, '2026-01-05 09:00:18');

-- A clean stop keeps open windows, waiting rows and the clock, archived or not.
\restart
INSERT INTO loose (v, ts) VALUES (99, '2026-01-05 09:00:12'), (8, '2026-01-05 09:00:17'), (16, '2026-01-05 09:00:26');
~ 1 row was late
SELECT * FROM loose_totals;
> 10.0|2026-01-05 09:00:10
> 150.0|2026-01-05 09:00:20
SELECT * FROM loose_sums;
> 1
> 15
SELECT array_agg(v) FROM loose_rows;
> {1,2,8,4}
SELECT count(*) FROM tcq_errors;
> 0
INSERT INTO "Site One".factors (k, factor) VALUES ('b', 1) RETURNING id > 1;
> t
INSERT INTO kept VALUES (8, '2026-01-05 09:00:18'), (16, '2026-01-05 09:00:17');

-- A crash loses nothing of an archived stream. For the others, it says which queries lost rows.
\crash
ADVANCE STREAM kept TO '2026-01-05 09:00:30';
SELECT * FROM kept_sums;
> 1
> 31
> 30
SELECT * FROM kept_rows;
> 1|1
> 2|2
> 16|3
> 4|4
> 8|5
-- Each tick that the crash made partial is named, and stays so.
\restart
SELECT query, sqlstate, min(tick), max(tick), count(*) FROM tcq_errors GROUP BY 1, 2 ORDER BY 1;
> loose|XX001|2026-01-05 09:00:21|2026-01-05 09:00:21|1
> loose_rows|XX001|2026-01-05 09:00:30|2026-01-05 09:00:50|3
> loose_sums|XX001|2026-01-05 09:00:30|2026-01-05 09:00:50|3
> scaled|XX001|2026-01-05 09:00:30|2026-01-05 09:00:50|3
SELECT count(*) FROM loose_sums;
> 2

-- What is dropped stays dropped, and its name starts afresh.
DROP STREAM kept CASCADE;
~ kept_sums, active table kept_rows
\crash
CREATE STREAM kept (w text, ts timestamp CQTIME) TYPE ARCHIVED;
\restart
SELECT name, clock, accepted FROM tcq_streams WHERE name = 'kept';
> kept|NULL|0

-- After a crash, ISTREAM compares with the last tick that succeeded, and a derived stream keeps its waiting rows.
CREATE STREAM s (x integer, ts timestamp CQTIME) TYPE ARCHIVED;
CREATE ACTIVE TABLE changes APPEND AS SELECT ISTREAM max(x), 10 / (count(*) - 2) * 0 AS z FROM s < VISIBLE 60 ADVANCE 10 >;
CREATE STREAM held AS SELECT x, ts FROM s < VISIBLE 60 ADVANCE 10 > JOIN "Site One".factors ON k = 'a';
INSERT INTO s VALUES (1, '2026-01-05 09:00:01'), (1, '2026-01-05 09:00:11'), (1, '2026-01-05 09:00:20');
\crash
ADVANCE STREAM s TO '2026-01-05 09:00:30';
SELECT * FROM changes;
> 1|0
SELECT count(*) FROM tcq_errors WHERE query = 'held';
> 0
SELECT accepted, waiting FROM tcq_streams WHERE name = 'held';
> 3|3
