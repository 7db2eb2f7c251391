-- This is run twice: the schema `each` stands for `archived`, and then for `unarchived`.
-- A table whose name starts with `near` has totals that the release had as doubles.
CREATE SCHEMA each;
CREATE STREAM each.sales (
    item text, grade numeric, price numeric, fixed numeric(12, 2), n integer, big bigint, doc jsonb,
    ts timestamp CQTIME SLACK '3 s', fee numeric DEFAULT 0.5, total numeric GENERATED ALWAYS AS (price * n + fee)
) TYPE each WITH (late_into = too_late);

-- Totals that no window forgets.
CREATE ACTIVE TABLE each.totals REPLACE AS
    SELECT item, sum(price), avg(price), min(price), max(total), first(price), last(price), count(*)
    FROM each.sales GROUP BY item;
CREATE ACTIVE TABLE each.by_grade REPLACE AS
    SELECT grade, item, sum(price * fixed) AS turnover, avg(n) FROM each.sales GROUP BY grade, item;
CREATE ACTIVE TABLE each.spreads REPLACE AS
    SELECT item, variance(n), stddev(fixed), sum(fixed), var_pop(price), count(n) FROM each.sales GROUP BY item;
CREATE ACTIVE TABLE each.near_quotients REPLACE AS
    SELECT n / 4.0 AS quarter, sum(price / 3), max(fixed / 7) FROM each.sales GROUP BY 1;
CREATE ACTIVE TABLE each.nested REPLACE AS
    SELECT round(sum(price) / sum(total), 3) AS a, sum(fee) + 1 AS b, coalesce(sum(grade), 0) AS c,
        avg(n)::numeric(9, 2) AS d, sum(big) * 2 AS e, abs(sum(n * 2)) AS f, count(*) * max(fixed) AS g
    FROM each.sales HAVING avg(big) > 0;
CREATE ACTIVE TABLE each.changes APPEND AS SELECT grade, sum(price), avg(fixed) FROM each.sales GROUP BY grade;
CREATE ACTIVE TABLE each.followed APPEND AS SELECT s.cqseq AS sale, g.turnover
    FROM each.sales s < NOW > JOIN each.by_grade g USING (grade, item);

-- Shared panes and rows.
CREATE ACTIVE TABLE each.panes APPEND AS
    SELECT grade, sum(price * n) / sum(n) AS vwap, sum(price), variance(fixed), first(price), window_end()
    FROM each.sales < VISIBLE '30 s' ADVANCE '10 s' > GROUP BY grade;
CREATE ACTIVE TABLE each.buffer APPEND AS SELECT price, total, window_end()
    FROM each.sales < VISIBLE '30 s' ADVANCE '10 s' > ORDER BY price DESC, cqseq LIMIT 2;
CREATE ACTIVE TABLE each.leaving APPEND AS SELECT DSTREAM item, max(price), window_end()
    FROM each.sales < VISIBLE '30 s' ADVANCE '10 s' > GROUP BY item;

-- Windows of a query's own.
CREATE ACTIVE TABLE each.sliding APPEND AS SELECT sum(price), min(price), variance(n)
    FROM each.sales < VISIBLE 25 ROWS >;
CREATE ACTIVE TABLE each.partitions APPEND AS SELECT grade, price
    FROM each.sales < PARTITION BY grade, item VISIBLE 1 ROWS ADVANCE '20 s' >;
CREATE ACTIVE TABLE each.by_document APPEND AS SELECT count(*), sum(price)
    FROM each.sales < PARTITION BY doc VISIBLE 2 ROWS ADVANCE '20 s' >;
CREATE ACTIVE TABLE each.joined APPEND AS SELECT a.cqseq AS later, b.price
    FROM each.sales a < NOW > JOIN each.sales b < VISIBLE 8 ROWS > ON a.grade = b.grade AND a.cqseq > b.cqseq;

-- OVER along the stream.
CREATE ACTIVE TABLE each.overs APPEND AS
    SELECT sum(price) OVER (PARTITION BY grade) / 2 AS half, sum(total) OVER (PARTITION BY grade) AS total,
        first_value(price) OVER (PARTITION BY grade) AS opening, lag(price) OVER (PARTITION BY item) AS before,
        avg(price) OVER (PARTITION BY grade ORDER BY ts RANGE '20 s' PRECEDING) AS moving,
        sum(price) OVER (PARTITION BY item ROWS 3 PRECEDING) AS few, max(price) OVER (ROWS 20 PRECEDING) AS most,
        variance(n) OVER (ORDER BY ts RANGE '9 s' PRECEDING) AS spread,
        count(DISTINCT price) OVER (PARTITION BY grade ROWS 5 PRECEDING) AS kinds
    FROM each.sales;

-- Patterns.
CREATE ACTIVE TABLE each.runs APPEND AS SELECT * FROM each.sales MATCH_RECOGNIZE (
    PARTITION BY grade MEASURES MATCH_NUMBER() AS number, a.price AS opening, sum(b.price) AS spent
    PATTERN (a b+ c) DEFINE b AS sum(b.price) < 300, c AS price <> PREV(price));
CREATE ACTIVE TABLE each.rises APPEND AS SELECT a.price AS low, b.price AS high FROM each.sales a b PARTITION BY item
    WHERE b.price > a.price + 30 EVENT FOLLOWS(a, b, '15 s');

-- Derived streams, their logs, and what reads them.
CREATE STREAM each.bars AS
    SELECT item, avg(price) AS mean, sum(price) AS amount, max(CASE WHEN n > 2 THEN fixed ELSE 0.5 END) AS mixed,
        extract(epoch FROM max(ts)) AS second, window_end() AS t
    FROM each.sales < VISIBLE '4 s' ADVANCE '4 s' > GROUP BY item;
CREATE ACTIVE TABLE each.near_bars APPEND AS SELECT max(mean), sum(amount) AS amount, sum(mixed) AS mixed, min(second)
    FROM each.bars < VISIBLE 20 ROWS ADVANCE 5 ROWS >;
CREATE STREAM each.declared (rounded numeric(9, 1), plain numeric, t timestamp CQTIME) TYPE ARCHIVED AS
    SELECT avg(price), sum(fixed), window_end() FROM each.sales < VISIBLE '10 s' ADVANCE '10 s' >;
CREATE ACTIVE TABLE each.inline APPEND AS SELECT sum(amount), window_end()
    FROM (SELECT sum(price) AS amount, window_end() FROM each.sales < VISIBLE '4 s' ADVANCE '4 s' >)
    < VISIBLE '40 s' ADVANCE '20 s' >;
