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
