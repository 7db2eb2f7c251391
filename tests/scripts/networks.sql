-- Addresses in standing queries: they filter, join, group and sort as addresses, and not as text.
CREATE STREAM packets (source inet, size integer, ts timestamp CQTIME);
CREATE TABLE nets (net cidr PRIMARY KEY, name text);
INSERT INTO nets VALUES ('10.0.0.0/8', 'inside'), ('2001:db8::/32', 'six');
INSERT INTO nets VALUES ('10.0.0.1/8', 'has host bits');
! 22P02
DECLARE by_net CURSOR FOR SELECT name, min(source), max(source), sum(size)
FROM packets < VISIBLE '1 minute' ADVANCE '1 minute' > JOIN nets ON source <<= net GROUP BY name ORDER BY name;
DECLARE by_prefix CURSOR FOR SELECT network(set_masklen(source, 24)) AS prefix, max(source), count(*)
FROM packets < VISIBLE '1 minute' ADVANCE '1 minute' > WHERE family(source) = 4 GROUP BY 1 ORDER BY 1;
DECLARE outside CURSOR FOR SELECT host(source) FROM packets WHERE NOT source << '10.0.0.0/8' AND source < '::';
\send
packets
10.0.0.10,1,2026-01-05 09:00:00
10.0.0.9,2,2026-01-05 09:00:01
9.0.0.1,4,2026-01-05 09:00:02
2001:DB8:0::1,8,2026-01-05 09:00:03
10.0.0.256,16,2026-01-05 09:00:04
\advance 2026-01-05 09:01:00
\end
> ERROR line 5: invalid input syntax for type inet: "10.0.0.256" (column "source")
> OK accepted=4 rejected=1 late=0 duplicate=0 shed=0
FETCH ALL FROM by_net;
> inside|10.0.0.9|10.0.0.10|3
> six|2001:db8::1|2001:db8::1|8
FETCH ALL FROM by_prefix;
> 9.0.0.0/24|9.0.0.1|1
> 10.0.0.0/24|10.0.0.10|2
FETCH ALL FROM outside;
> 9.0.0.1
