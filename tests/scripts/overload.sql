-- Without overload, every policy gives the exact answer, in the same types.
CREATE TABLE sectors (k text, sector text, factor numeric(4,1));
INSERT INTO sectors VALUES ('a', 'x', 1.5), ('b', 'x', 2);
CREATE STREAM s (k text, v integer, price numeric(6,2), ts timestamp CQTIME SLACK '1 s') ON OVERLOAD SUMMARIZE
    WITH (max_lag = '1 minute', priority = -3, lateness = '0');
CREATE ACTIVE TABLE totals APPEND AS
SELECT count(*) AS n, count(v) FILTER (WHERE k = 'a') AS of_a, sum(v) AS total, avg(v) AS mean, sum(price * factor) AS amount, max(v) AS most, window_shed() AS shed
FROM s < VISIBLE '10 s' ADVANCE '10 s' > LEFT JOIN sectors USING (k);
SELECT string_agg(data_type, ', ' ORDER BY ordinal_position) FROM information_schema.columns WHERE table_name = 'totals';
> bigint, bigint, bigint, numeric, numeric, integer, bigint
DECLARE each_row CURSOR FOR SELECT * FROM s;
\send
s
a,1,1.25,2026-01-05 00:00:01
a,,2,2026-01-05 00:00:03
b,oops,2,2026-01-05 00:00:03
b,9,2,2026-01-05 00:00:00
\sync
c,4,3,2026-01-05 00:00:04
\end
> ERROR line 3: invalid input syntax ...
> ERROR line 4: late row: ...
> OK accepted=2 rejected=1 late=1 duplicate=0 shed=0
> OK accepted=3 rejected=1 late=1 duplicate=0 shed=0
FETCH ALL FROM each_row;
> a|1|1.25|2026-01-05 00:00:01
> a|NULL|2.00|2026-01-05 00:00:03
ALTER STREAM s ADD COLUMN note text DEFAULT 'none', SET (max_lag = '2 minutes'), RESET (priority);
\restart
INSERT INTO s (k, v, ts) VALUES ('b', 1, '2026-01-05 00:00:05');
= INSERT 0 1
ADVANCE STREAM s TO '2026-01-05 00:00:20';
SELECT * FROM totals;
> 4|1|6|2.0000000000000000|4.875|4|0
> 0|0|NULL|NULL|NULL|NULL|0
SELECT accepted, shed, queued FROM tcq_streams WHERE name = 's';
> 4|0|0

-- A spooled stream is read after it is written, also after a crash, and takes each producer's row once.
CREATE STREAM q (n integer, ts timestamp CQTIME) TYPE ARCHIVED ON OVERLOAD SPOOL WITH (max_spool = '1kB');
\send
COPY q FROM STDIN (PRODUCER 'p')
1,2026-01-05
2,2026-01-05
\advance 2026-01-06
\end
> OK accepted=2 rejected=0 late=0 duplicate=0 shed=0
\crash
\send
COPY q FROM STDIN (PRODUCER 'p')
1,2026-01-05
2,2026-01-05
3,2026-01-07
\end
> OK accepted=1 rejected=0 late=0 duplicate=2 shed=0
SELECT array_agg(n ORDER BY cqseq) FROM q;
> {1,2,3}
SELECT used_bytes, capacity_bytes FROM tcq_queues WHERE name = 'input of q';
> 0|1024
TRUNCATE q;
INSERT INTO q VALUES (4, '2026-01-01');
\crash
SELECT n, cqseq FROM q;
> 4|1
DROP STREAM q;

-- A stream that never sheds has shed nothing.
CREATE STREAM a (v integer, ts timestamp CQTIME) TYPE ARCHIVED ON OVERLOAD DROP WHERE v < 0;
~ archived streams never shed
DECLARE none CURSOR FOR SELECT count(*), window_shed() FROM a < VISIBLE '1 s' ADVANCE '1 s' >;
INSERT INTO a VALUES (1, '2026-01-05'), (1, '2026-01-05 00:00:01');
FETCH ALL FROM none;
> 1|0

-- Mistakes.
CREATE STREAM bad (v integer, ts timestamp CQTIME) ON OVERLOAD DROP WHERE v;
! 42804 boolean
SELECT window_shed() FROM (SELECT count(*) FROM s < VISIBLE '1 s' ADVANCE '1 s' >) counts < NOW >;
! 0A000 pass that column on
SELECT window_shed() FROM sectors;
! 42P20 window_shed needs a stream with a window
CREATE STREAM bad (ts timestamp CQTIME) ON OVERLOAD SHED;
! 42601 Expected BLOCK, SPOOL, DROP or SUMMARIZE
CREATE STREAM bad (v integer, ts timestamp CQTIME) ON OVERLOAD DROP WHERE w > 1;
! 42703 "w"
CREATE STREAM bad (v integer, ts timestamp CQTIME) ON OVERLOAD DROP WHERE random() < 0.5;
! 42P16 row alone
CREATE STREAM bad (ts timestamp CQTIME) ON OVERLOAD DROP WITH (priority = 'high');
! 22023 whole number
CREATE STREAM bad (ts timestamp CQTIME) ON OVERLOAD DROP WITH (max_lag = '0 s');
! 22023 max_lag
CREATE STREAM bad ON OVERLOAD DROP AS SELECT * FROM a;
! 22023 stream that has senders
