CREATE SCHEMA market;
CREATE STREAM market.trades (symbol varchar(5) DEFAULT 'none', volume integer, ts timestamp CQTIME) TYPE ARCHIVED
    WITH (lateness = '0');

-- Each bad row costs itself alone, and is reported with its line.
\send
market.trades
ACME,1,2026-01-05 09:00:01
ACME,n/a,2026-01-05 09:00:02
TOOLONG,3,2026-01-05 09:00:03

,,
"",,2026-01-05T09:00:04
\sync
"A,""B",5,2026-01-05 09:00:05
ACME,6,2026-01-05 09:00:00
ACME,7,2999-01-01 00:00:00
ACME,8
"open,9,2026-01-05 09:00:06
ACME,3000000000,2026-01-05 09:00:06
\advance 2026-01-05 09:00:10
\advance soon
, 11 , 2026-01-05 09:00:10
\end
> ERROR line 2: invalid input syntax for type integer: "n/a" (column "volume")
> ERROR line 3: value too long for type character varying(5) (column "symbol")
> OK accepted=2 rejected=2 late=0 duplicate=0 shed=0
> ERROR line 9: late row: 2026-01-05 09:00:00 is before the stream's clock, 2026-01-05 09:00:05; SLACK '5 seconds' would have admitted it
> ERROR line 10: 2999-01-01 00:00:00 is more than max_ahead (1 day) past the wall clock
> ERROR line 11: missing data for column "ts"
> ERROR line 12: unterminated CSV quoted field
> ERROR line 13: value "3000000000" is out of range for type integer (column "volume")
> ERROR line 15: invalid input syntax for type timestamp: "soon"...
> OK accepted=4 rejected=6 late=1 duplicate=0 shed=0
SELECT symbol, volume FROM market.trades ORDER BY cqseq;
> ACME|1
> |NULL
> A,"B|5
> NULL|11
SELECT line, reason, raw FROM tcq_rejected WHERE line < 10 ORDER BY line;
> 2|malformed|ACME,n/a,2026-01-05 09:00:02
> 3|malformed|TOOLONG,3,2026-01-05 09:00:03
> 9|late|ACME,6,2026-01-05 09:00:00
SELECT name, accepted, rejected, late FROM tcq_streams;
> market.trades|4|6|1

\send
COPY market.trades (ts, volume) FROM STDIN (HEADER, DELIMITER ';', NULL 'NA')
when;how many
2026-01-05 09:00:11;NA
\.
2026-01-05 09:00:12;12
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0
SELECT symbol, volume FROM market.trades WHERE cqseq > 4;
> none|NULL

\send
trades
ACME,1,2026-01-05 09:00:01
\end
> ERROR stream "trades" does not exist
\send
ACME,1,2026-01-05 09:00:01
\end
> ERROR the first line must name a stream...
\send
COPY market.trades FROM STDIN (COLOUR 'red')
\end
> ERROR option "colour" not recognized
\send
COPY market.trades FROM STDIN (FORMAT yaml)
\end
> ERROR format "yaml" not recognized

-- A first row of the columns' names says which is which.
\send
market.trades
Volume,"symbol",TS
13,12,2026-01-05 09:00:13
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0
SELECT symbol, volume FROM market.trades WHERE cqseq > 5;
> 12|13
