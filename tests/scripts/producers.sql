CREATE STREAM s (note text, v integer, ts timestamp CQTIME) TYPE ARCHIVED WITH (lateness = '0');

-- Malformed and late rows use up a number. Headers and empty rows do not, and nor does a row that is cut off.
\send
COPY s FROM STDIN (PRODUCER 'a')
note,v,ts
one,1,2026-01-05 09:00:01

bad,x,2026-01-05 09:00:02
late,3,2026-01-05 09:00:00
four,4,2026-01-05 09:00:0\end
> ERROR line 4: invalid input syntax ...
> ERROR line 5: late row...
> ERROR line 6: row was cut off ...
> OK accepted=1 rejected=2 late=1 duplicate=0 shed=0
\crash
\send
COPY s FROM STDIN (PRODUCER 'a')
one,1,2026-01-05 09:00:01
bad,x,2026-01-05 09:00:02
late,3,2026-01-05 09:00:00
four,4,2026-01-05 09:00:04
worse,y,2026-01-05 09:00:04
"two
\end
> ERROR line 5: invalid input syntax ...
> ERROR line 6: row was cut off ...
> OK accepted=1 rejected=2 late=0 duplicate=3 shed=0
\send
COPY s FROM STDIN (PRODUCER 'a', OFFSET 4)
worse,y,2026-01-05 09:00:04
"two
lines",6,2026-01-05 09:00:06
"unclosed,7,2026-01-05 09:00:06
eight,8,2026-01-05 09:00:06
\end
> ERROR line 4: unterminated CSV quoted field
> OK accepted=2 rejected=1 late=0 duplicate=1 shed=0

-- Numbers that were skipped can still come, and each producer has its own.
\send
COPY s FROM STDIN (PRODUCER 'a', OFFSET 9)
ten,10,2026-01-05 09:00:06
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0
\restart
\send
COPY s FROM STDIN (PRODUCER 'a', OFFSET 7)
eight,8,2026-01-05 09:00:06
nine,9,2026-01-05 09:00:06
ten,10,2026-01-05 09:00:06
\end
> OK accepted=1 rejected=0 late=0 duplicate=2 shed=0
\send
COPY s FROM STDIN (PRODUCER 'it''s b')
other,11,2026-01-05 09:00:06
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0
SELECT array_agg(v ORDER BY cqseq) FROM s;
> {1,4,6,8,10,9,11}
SELECT duplicate FROM tcq_streams;
> 6

-- TRUNCATE forgets them, also across a crash.
TRUNCATE s;
\crash
\send
COPY s FROM STDIN (PRODUCER 'a')
one,1,2026-01-05 09:00:01
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0

-- An unarchived stream remembers them across a clean stop, and across a crash only if its rows are stored one by one.
CREATE STREAM u (v integer, ts timestamp CQTIME SLACK '1 minute');
CREATE STREAM viewed (v integer, ts timestamp CQTIME SLACK '10 seconds');
CREATE MATERIALIZED VIEW total AS SELECT sum(v) FROM viewed;
CREATE ACTIVE TABLE each_row APPEND AS SELECT v FROM viewed < NOW >;
\send
COPY u FROM STDIN (PRODUCER 'a')
1,2026-01-05 09:00:01
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0
\restart
\send
COPY u FROM STDIN (PRODUCER 'a')
1,2026-01-05 09:00:01
\end
> OK accepted=0 rejected=0 late=0 duplicate=1 shed=0
\send
COPY viewed FROM STDIN (PRODUCER 'a')
1,2026-01-05 09:00:01
2,2026-01-05 09:00:20
4,2026-01-05 09:00:10
\end
> OK accepted=3 rejected=0 late=0 duplicate=0 shed=0
\crash
-- The row that waited was lost, and is taken again.
\send
COPY viewed FROM STDIN (PRODUCER 'a')
1,2026-01-05 09:00:01
2,2026-01-05 09:00:20
4,2026-01-05 09:00:10
8,2026-01-05 09:00:40
\end
> OK accepted=2 rejected=0 late=0 duplicate=2 shed=0
SELECT (TABLE total), sum(v) FROM each_row;
> 7|7
\send
COPY u FROM STDIN (PRODUCER 'a')
1,2026-01-05 09:00:01
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0
SELECT message FROM tcq_errors;
> ...lost 1 rows that waited
> ...lost 1 rows that waited

\send
COPY s FROM STDIN (OFFSET 3)
\end
> ERROR OFFSET needs PRODUCER...
\send
COPY s FROM STDIN (PRODUCER 'a', OFFSET -1)
\end
> ERROR OFFSET must be a whole number...
