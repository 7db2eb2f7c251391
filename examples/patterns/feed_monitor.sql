-- A low alarm when a symbol is silent for 5 s, and a high alarm after every 100 low ones.
-- On a live feed, WITH (idle = '1 s') raises the alarms even if all symbols fall silent.
CREATE STREAM quotes (symbol text, price numeric(9, 2), ts timestamp CQTIME);

CREATE STREAM low_alarms TYPE ARCHIVED AS
SELECT q.symbol, q.ts AS last_quote, window_end() AS raised
FROM quotes q later PARTITION BY symbol
EVENT NOT FOLLOWS(q, later, '5 seconds');

CREATE ACTIVE TABLE high_alarms APPEND AS
SELECT window_start() AS since, window_end() AS raised, count(*) AS low_alarms, count(DISTINCT symbol) AS symbols
FROM low_alarms < VISIBLE 100 ROWS ADVANCE 100 ROWS >;

\copy quotes FROM feed_monitor.csv CSV HEADER
SELECT symbol, count(*) AS low_alarms, min(raised) AS first FROM low_alarms GROUP BY symbol ORDER BY symbol;
SELECT * FROM high_alarms;
