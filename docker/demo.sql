CREATE STREAM trades (symbol varchar(5), price double precision, volume integer, qtime timestamp CQTIME);

CREATE ACTIVE TABLE vwap APPEND WITH (retention = '1 day') AS
SELECT symbol, sum(price * volume) / sum(volume) AS vwap, count(*) AS trades, window_end() AS t
FROM trades < VISIBLE '10 seconds' ADVANCE '1 second' >
GROUP BY symbol;
