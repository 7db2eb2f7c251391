-- XML and logs on the SQL port and the ingress port.

CREATE STREAM quotes (symbol text, price numeric(8, 2), ts timestamp CQTIME) TYPE ARCHIVED;

-- Control lines stand between rows.
\send
COPY quotes FROM STDIN (FORMAT xml, ROW 'quote', PRODUCER 'p')
<feed><quote symbol="A&amp;B" ts="2024-03-04 09:30:00"><price>1.50</price></quote><quote>&c;</quote>
\sync
\end
> ERROR line 1: entity &c; is not expanded...
> OK accepted=1 rejected=1 late=0 duplicate=0 shed=0
> OK accepted=1 rejected=1 late=0 duplicate=0 shed=0

\copy COPY quotes FROM STDIN (FORMAT xml, ROW 'quote')
<quote symbol="C" ts="2024-03-04 09:31:00"/><quote><price>n/a</price></quote><quote symbol="D" ts="2024-03-04 09:32:00"/>
\end
! 22P02 the 1 rows before it were accepted

SELECT symbol, price FROM quotes ORDER BY ts;
> A&B|1.50
> C|NULL

\send
COPY quotes FROM STDIN (ROW 'trade')
<feed><quote symbol="E"/></feed>
\end
> ERROR ...the elements seen are feed, quote

COPY quotes FROM STDIN (FORMAT xml);
! 22023 needs the option ROW
COPY quotes FROM STDIN (FORMAT csv, PATTERN 'x');
! 22023 PATTERN is only for FORMAT log
COPY (SELECT 1) TO STDOUT (FORMAT log);
! 0A000 writing FORMAT log

CREATE TABLE stock (id serial, item text PRIMARY KEY, n int DEFAULT 7);
\send
COPY stock FROM STDIN (FORMAT xml, ROW 'r', OP 'op')
<r op="u" item="nut"/><r op="u" item="bolt" n="1"/><r op="d" item="bolt"/>
\end
> OK accepted=3 rejected=0 late=0 duplicate=0 shed=0
\copy COPY stock FROM STDIN (FORMAT log, PATTERN 'got (?<item>\w+)')
got washer
\end
= COPY 1
SELECT item, n, id > 0 FROM stock ORDER BY 1;
> nut|7|t
> washer|7|t

CREATE STREAM hits (ts timestamptz CQTIME, client inet, path text, status int, site text DEFAULT 'shop') TYPE ARCHIVED;
\send
COPY hits FROM STDIN (FORMAT log)
2001:db8::1 - - [04/Mar/2024:09:30:00 +0100] "GET /a HTTP/1.1" 200 5 "-" "curl/8"
nonsense
\end
> ERROR line 2: the line is not in the common or combined format...
> OK accepted=1 rejected=1 late=0 duplicate=0 shed=0
SELECT * FROM hits;
> 2024-03-04 08:30:00+00|2001:db8::1|/a|200|shop

CREATE SOURCE web FROM 'file:feed.xml' INTO quotes;
! 22023 needs the option row
CREATE SOURCE web FROM 'file:web.log' INTO quotes WITH (format = 'log', pattern = '(?<symbol>.*)');
! 42703 PATTERN has no group for column "ts"
