CREATE STREAM a (v integer, ts timestamp CQTIME);
CREATE STREAM b (v integer, ts timestamp CQTIME);
CREATE STREAM ends AS SELECT sum(v) AS v, window_end() AS ts FROM b < VISIBLE 10 ADVANCE 10 >;

-- At equal times: rows stamped with a window's end, then the streams in the order of the text.
DECLARE merged CURSOR FOR SELECT 'a', v FROM a UNION ALL SELECT 'b', v FROM b UNION ALL SELECT 'ends', v FROM ends;
-- But a stream read only through NOW goes last, and so meets the other's row of the same time.
DECLARE latest CURSOR FOR SELECT a.v, b.v FROM a < NOW > LEFT JOIN b [ROWS 1] ON true;
~ does not withdraw
CREATE STREAM pairs AS SELECT a.v + b.v AS v, a.ts FROM a < NOW > JOIN b [ROWS 1] ON true;
DECLARE summed CURSOR FOR SELECT sum(v) FROM pairs < VISIBLE 20 ADVANCE 20 >;
INSERT INTO b VALUES (10, '2026-01-05 09:00:00'), (20, '2026-01-05 09:00:10'), (30, '2026-01-05 09:00:20');
FETCH ALL FROM merged WITH (TIMEOUT 0);
INSERT INTO a VALUES (1, '2026-01-05 09:00:00'), (2, '2026-01-05 09:00:10');
FETCH ALL FROM merged;
> a|1
> b|10
> ends|10
> a|2
ADVANCE STREAM a TO '2026-01-05 09:00:20';
FETCH ALL FROM merged;
> b|20
> ends|20
FETCH ALL FROM latest;
> 1|10
> 2|20
FETCH ALL FROM summed;
> 33
SELECT sum(late + behind) FROM tcq_streams;
> 0
CLOSE ALL;

-- A bad row spoils an eager aggregate's ticks for as long as it is in the window, and leaves no trace.
CREATE STREAM s (k text, v float, ts timestamp CQTIME);
DECLARE by_row CURSOR FOR SELECT sum(12 / v) FROM s [ROWS 2] WHERE v < 99;
DECLARE by_group CURSOR FOR SELECT k, 12 / sum(v) FROM s [ROWS 2] WHERE v < 99 GROUP BY k;
DECLARE floats CURSOR FOR SELECT sum(v), max(v) FROM s [ROWS 2] WHERE k = 'f';
INSERT INTO s VALUES ('a', 1, '2026-01-05'), ('b', 0, '2026-01-05');
INSERT INTO s VALUES ('a', 2, '2026-01-05'), ('c', 3, '2026-01-05');
FETCH ALL FROM by_row;
~ division by zero
~ division by zero
> 12
> 10
FETCH ALL FROM by_group;
~ division by zero
~ 2026-01-05 00:00:00 was skipped
> a|12
> a|6
> c|4
INSERT INTO s SELECT 'f', v, '2026-01-06' FROM unnest(ARRAY['NaN'::float, 1e300, 0.5, 0.25]) AS v;
FETCH ALL FROM floats;
> NULL|NULL
> NaN|NaN
> 1e+300|1e+300
> 0.75|0.5
CLOSE ALL;

-- A query that outgrows its limit stops, and no other does.
CREATE STREAM many (v integer, ts timestamp CQTIME);
SET max_state = '1MB';
DECLARE greedy CURSOR FOR SELECT v FROM many GROUP BY v HAVING count(*) > 1;
~ may grow
CREATE ACTIVE TABLE hoarder APPEND AS SELECT median(v) FROM many < VISIBLE '1 h' ADVANCE '1 h' >;
DECLARE modest CURSOR FOR SELECT count(*) FROM many < VISIBLE '1 h' ADVANCE '1 h' >;
INSERT INTO many SELECT n, '2026-01-05' FROM generate_series(1, 100000) AS n;
FETCH ALL FROM greedy;
! 53400 larger than max_state (1MB)
SELECT query FROM tcq_errors WHERE sqlstate = '53400' ORDER BY 1;
> greedy
> hoarder
ADVANCE STREAM many BY '1 h';
FETCH ALL FROM modest;
> 100000
SET max_state = 'lots';
! 22023
RESET max_state;
SHOW max_state;
> unlimited
SET max_state = 'Unlimited';

-- An end stamp stays one through a join that only its rows can drive, and through a cast that changes nothing.
CREATE STREAM c (id uuid, v integer, ts timestamp CQTIME);
CREATE STREAM seconds AS SELECT sum(v) AS v, window_end() AS t FROM c < VISIBLE 1 ADVANCE 1 >;
CREATE STREAM enriched AS SELECT seconds.v FROM seconds < NOW > JOIN c [ROWS 1] ON true;
CREATE STREAM recast (v bigint, t timestamp CQTIME) AS SELECT v, t::timestamp FROM seconds;
DECLARE one CURSOR FOR SELECT sum(v) FROM enriched < VISIBLE 2 ADVANCE 2 >;
DECLARE two CURSOR FOR SELECT sum(v) FROM recast < VISIBLE 2 ADVANCE 2 >;
DECLARE ids CURSOR FOR SELECT lag(id) OVER (PARTITION BY id) IS NOT DISTINCT FROM id FROM c LIMIT 2;
INSERT INTO c SELECT 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1 << n, timestamp '2026-01-05' + to_seconds(n) FROM generate_series(0, 4) AS n;
FETCH ALL FROM one;
> 3
> 12
FETCH ALL FROM two;
> 3
> 12
FETCH ALL FROM ids;
> f
> t

-- A month before a later time can be an earlier one.
CREATE STREAM m (ts timestamp CQTIME);
CREATE STREAM starts (t timestamp CQTIME, n bigint) AS SELECT window_start(), count(*) FROM m < VISIBLE '1 month' >;
INSERT INTO m VALUES ('2024-03-29 23:00');
INSERT INTO m VALUES ('2024-03-30 01:00');
SELECT accepted, late + behind FROM tcq_streams WHERE name = 'starts';
> 2|0
