-- A price that falls and then rises. The top of one V may start the next.
CREATE STREAM ticks (symbol text, price numeric(9, 2), ts timestamp CQTIME);

CREATE ACTIVE TABLE dips APPEND AS
SELECT * FROM ticks MATCH_RECOGNIZE (
    PARTITION BY symbol ORDER BY ts
    MEASURES top.ts AS began, top.price AS fell_from, LAST(down.price) AS bottom, LAST(up.price) AS rose_to
    AFTER MATCH SKIP TO LAST up
    PATTERN (top down+ up+) WITHIN '10 minutes'
    DEFINE down AS price < PREV(price), up AS price > PREV(price)
);

\copy ticks FROM price_v.csv CSV HEADER
-- A price that is still rising is reported when its ten minutes are over.
ADVANCE STREAM ticks BY '10 minutes';
SELECT * FROM dips ORDER BY symbol, began;
