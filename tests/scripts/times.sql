-- Times and intervals in standing queries, in stored expressions, and outside UTC.
CREATE STREAM s (said text, took interval, at timestamptz CQTIME);

DECLARE casts CURSOR FOR SELECT said::timestamptz = at FROM s;
DECLARE totals CURSOR FOR SELECT sum(took), avg(took), min(took), max(took), percentile_cont(0.5) WITHIN GROUP (ORDER BY took)
FROM s < VISIBLE '1 hour' ADVANCE '1 hour' >;
DECLARE panes CURSOR FOR SELECT avg(took) FROM s < VISIBLE '2 hours' ADVANCE '1 hour' >;
DECLARE running CURSOR FOR SELECT avg(took) OVER (ORDER BY at ROWS 1 PRECEDING) FROM s;
DECLARE equals CURSOR FOR SELECT count(*) FROM s < VISIBLE '1 hour' > GROUP BY took HAVING count(*) > 1;
DECLARE longest CURSOR FOR SELECT took FROM s < VISIBLE '1 hour' ADVANCE '1 hour' > ORDER BY took DESC LIMIT 1;

INSERT INTO s VALUES
  ('2025-03-03T03:01-07:00', '1 year', '2025-03-03 10:01Z'), ('2025-03-03T10:02Z', '360 days', '2025-03-03 10:02Z'),
  ('Mar 3 2025 10:03 am', '9000 hours', '2025-03-03 10:03Z'), (NULL, '0.000001 s', '2025-03-03 10:04Z');
ADVANCE STREAM s TO '2025-03-03 11:00Z';

FETCH ALL FROM casts WITH (TIMEOUT 0);
> t
> t
> t
> NULL
FETCH ALL FROM totals WITH (TIMEOUT 0);
> 1 year 360 days 9000:00:00.000001|3 mons 90 days 2250:00:00|00:00:00.000001|9000:00:00|6 mons 180 days
FETCH ALL FROM panes WITH (TIMEOUT 0);
> 3 mons 90 days 2250:00:00
FETCH ALL FROM running WITH (TIMEOUT 0);
> 1 year
> 6 mons 180 days
> 180 days 4500:00:00
> 4500:00:00
FETCH 1 FROM equals WITH (TIMEOUT 0);
> 2
FETCH ALL FROM longest WITH (TIMEOUT 0);
> 9000:00:00

-- No interval wraps around. The second would come back as a whole number of microseconds.
SELECT interval '2000000 hours' + interval '2000000 hours';
! 22008 interval out of range
SELECT ARRAY[sum(interval '1152921504606847 us')] FROM generate_series(1, 2000);
! 22008 interval out of range
CREATE TABLE spans (v interval);
INSERT INTO spans VALUES (interval '2000000 hours' + interval '2000000 hours') RETURNING v;
! 22008 interval out of range
SELECT count(*) FROM spans;
> 0

-- A default's now() is when the transaction began, however the row gets it.
CREATE TABLE log (said text CHECK (said::date > '2000-01-01'), at timestamptz DEFAULT now(), word text DEFAULT 'CURRENT_DATE');
BEGIN;
SELECT 1 FROM pg_sleep(0.01);
> 1
INSERT INTO log (said) VALUES ('Jan 5 2026');
INSERT INTO log VALUES ('Jan 6 2026', DEFAULT);
INSERT INTO log SELECT 'Jan 7 2026';
INSERT INTO log DEFAULT VALUES;
SELECT count(*) FROM log WHERE at = now() AND word = 'CURRENT_DATE';
> 4
COMMIT;
\crash
INSERT INTO log (said) VALUES ('Jan 5 1999');
! 23514

SET TimeZone = 'America/New_York';
SELECT timestamptz '2024-11-02 01:30' + interval '1 day', timestamptz '2024-11-02 01:30' + v FROM (VALUES (interval '1 day')) t (v);
> 2024-11-03 01:30:00-05|2024-11-03 01:30:00-05
SELECT * FROM generate_series(timestamptz '2024-11-02 01:30', '2024-11-04', '1 day');
> 2024-11-02 01:30:00-04
> 2024-11-03 01:30:00-05
SELECT date '2024-03-11' - timestamp '2024-03-10', date_trunc('hour', timestamptz '2024-11-03 01:30-04');
> 1 day|2024-11-03 01:00:00-04
SELECT v::timestamptz FROM (VALUES ('0044-03-15 12:00 BC'), ('2024-03-10 02:30')) t (v);
> 0044-03-15 12:00:00-04:56:02 BC
> 2024-03-10 03:30:00-04
