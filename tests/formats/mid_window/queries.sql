-- This is run twice: the schema `each` stands for `archived`, and then for `unarchived`.
-- Every active table's rows depend on state from before the server ended.

-- Shared panes. The first six have equal partials, in lanes of several predicates, widths and phases.
CREATE ACTIVE TABLE each.tumbling APPEND AS SELECT symbol, sum(volume), window_end()
    FROM each.trades < VISIBLE '20 s' ADVANCE '20 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.sliding APPEND AS SELECT symbol, sum(volume), window_end()
    FROM each.trades < VISIBLE '60 s' ADVANCE '20 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.jumping APPEND AS SELECT symbol, sum(volume), window_end()
    FROM each.trades < VISIBLE '25 s' ADVANCE '30 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.phased APPEND AS SELECT symbol, sum(volume), window_end()
    FROM each.trades < VISIBLE '20 s' ADVANCE '20 s' START AT '2026-01-05 09:00:07' > GROUP BY symbol;
CREATE ACTIVE TABLE each.dear APPEND AS SELECT symbol, sum(volume), window_end()
    FROM each.trades < VISIBLE '60 s' ADVANCE '20 s' > WHERE price > 60 GROUP BY symbol;
CREATE ACTIVE TABLE each.picked APPEND AS SELECT symbol, sum(volume), window_end()
    FROM each.trades < VISIBLE '40 s' ADVANCE '20 s' >
    WHERE (price BETWEEN 20 AND 70 OR symbol IN ('A', 'B')) AND note LIKE '%1%' GROUP BY symbol;
CREATE ACTIVE TABLE each.every_partial APPEND AS
    SELECT count(*) AS n, count(price) AS priced, sum(amount) AS amount, round(avg(price), 6) AS mean,
        sum(rate) AS rate, min(note) AS least, max(ts) AS newest, first(price) AS open, last(price) AS close,
        bool_and(volume > 3) AS all_big, bool_or(volume > 97) AS any_big,
        round(stddev(rate)::numeric, 4) AS deviation, window_start()
    FROM each.trades < VISIBLE '30 s' ADVANCE '10 s' >;
CREATE ACTIVE TABLE each.by_sector APPEND AS SELECT sector, sum(volume), window_end()
    FROM each.trades < VISIBLE '30 s' ADVANCE '10 s' > JOIN members USING (symbol) GROUP BY sector;
CREATE ACTIVE TABLE each.telegraph APPEND AS SELECT count(*), wtime(*)
    FROM each.quotes [RANGE BY '30 s' SLIDE BY '10 s'];
CREATE ACTIVE TABLE each.newest_window REPLACE AS SELECT symbol, count(*)
    FROM each.trades < VISIBLE '200 s' ADVANCE '10 s' > GROUP BY symbol;

-- Shared buffers of rows.
CREATE ACTIVE TABLE each.medians APPEND AS SELECT symbol, median(price), window_end()
    FROM each.trades < VISIBLE '40 s' ADVANCE '10 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.top_three APPEND AS SELECT cqseq AS trade, price, window_end()
    FROM each.trades < VISIBLE '20 s' ADVANCE '10 s' > WHERE volume > 30 ORDER BY price DESC, cqseq LIMIT 3;
CREATE ACTIVE TABLE each.sampled APPEND AS SELECT count(*), sum(volume), window_end()
    FROM each.trades < VISIBLE '30 s' ADVANCE '10 s' > TABLESAMPLE BERNOULLI (50) REPEATABLE (7);

-- The relation that ISTREAM and DSTREAM compare the next tick with.
CREATE ACTIVE TABLE each.entering APPEND AS SELECT ISTREAM symbol, max(price), window_end()
    FROM each.trades < VISIBLE '60 s' ADVANCE '10 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.leaving APPEND AS SELECT DSTREAM symbol, min(price), window_end()
    FROM each.trades < VISIBLE '30 s' ADVANCE '10 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.leaving_rows APPEND AS SELECT DSTREAM symbol, price, ts, window_end()
    FROM each.trades < VISIBLE 9 ROWS ADVANCE 3 ROWS >;
CREATE ACTIVE TABLE each.changed_median APPEND AS SELECT ISTREAM symbol, median(bid)
    FROM each.quotes < VISIBLE 21 ROWS > GROUP BY symbol;

-- Synopses in panes. No pane or window has the 512 values past which percentiles and histograms are random.
CREATE ACTIVE TABLE each.synopses APPEND AS
    SELECT approx_count_distinct(price) AS prices, approx_percentile(price, 0.9) AS high,
        approx_histogram(price, 3) AS depths, approx_top_k(symbol, 2) AS busiest,
        approx_self_join_size(symbol) AS pairs, wavelet_histogram(price, 0, 100, 4) AS wavelet, window_end()
    FROM each.trades < VISIBLE '60 s' ADVANCE '20 s' >;
CREATE ACTIVE TABLE each.reservoirs APPEND AS
    SELECT (SELECT sum(x) FROM unnest(whole) AS x) AS total, cardinality(part) AS kept, t
    FROM (SELECT reservoir_sample(volume, 500) AS whole, reservoir_sample(volume, 30) AS part, window_end() AS t
          FROM each.trades < VISIBLE '60 s' ADVANCE '20 s' >) AS samples;

-- Windows of a query's own.
CREATE ACTIVE TABLE each.last_rows APPEND AS SELECT sum(volume), median(price), window_start(), window_end()
    FROM each.trades < VISIBLE 25 ROWS ADVANCE 7 ROWS >;
CREATE ACTIVE TABLE each.rows_by_time APPEND AS SELECT sum(volume), window_end()
    FROM each.trades < VISIBLE 50 ROWS ADVANCE '10 s' >;
CREATE ACTIVE TABLE each.time_by_rows APPEND AS SELECT sum(volume), window_end()
    FROM each.trades < VISIBLE '15 s' ADVANCE 11 ROWS >;
CREATE ACTIVE TABLE each.rows_within APPEND AS SELECT count(*), sum(size)
    FROM each.quotes < VISIBLE 12 ROWS WITHIN '6 s' >;
CREATE ACTIVE TABLE each.rows_by_key APPEND AS SELECT symbol, sum(volume), window_end()
    FROM each.trades < PARTITION BY symbol VISIBLE 8 ROWS ADVANCE '10 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.every_fourth APPEND AS SELECT symbol, sum(volume), window_end()
    FROM each.trades < PARTITION BY symbol VISIBLE 6 ROWS ADVANCE 4 ROWS > GROUP BY symbol;
CREATE ACTIVE TABLE each.unbounded_totals APPEND AS SELECT symbol, count(*), sum(size), window_end()
    FROM each.quotes < VISIBLE UNBOUNDED ADVANCE '20 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.since_landmark APPEND AS SELECT count(*), median(bid), window_end()
    FROM each.quotes < LANDMARK '2026-01-05 09:00:15' ADVANCE '20 s' >;
CREATE ACTIVE TABLE each.since_reset APPEND AS SELECT sum(volume), window_start(), window_end()
    FROM each.trades < LANDMARK RESET '1 minute' ADVANCE '15 s' >;
CREATE ACTIVE TABLE each.local_day APPEND AS SELECT count(*), window_start(), window_end()
    FROM each.trades < VISIBLE '1 day' ADVANCE '30 s' TIME ZONE 'Asia/Kolkata' >;
CREATE ACTIVE TABLE each.this_month APPEND AS SELECT sum(volume), window_start(), window_end()
    FROM each.trades < LANDMARK RESET '1 month' ADVANCE '30 s' TIME ZONE 'America/New_York' >;
CREATE ACTIVE TABLE each.sessions APPEND AS SELECT symbol, count(*), sum(volume), window_start(), window_end()
    FROM each.trades < PARTITION BY symbol SESSION '4 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.session_rows APPEND AS SELECT string_agg(symbol, ''), window_end()
    FROM each.quotes < SESSION '3 s' >;
CREATE ACTIVE TABLE each.filtered_first APPEND AS SELECT sum(volume) FROM each.trades [ROWS 5 WHERE price > 50];
CREATE ACTIVE TABLE each.first_few APPEND AS SELECT cqseq AS trade, volume
    FROM each.trades < VISIBLE 4 ROWS ADVANCE 2 ROWS >
    LIMIT 200;

-- Eager aggregates, by changed group. The totals of quotes are older than its archive.
CREATE ACTIVE TABLE each.eager_folds APPEND AS
    SELECT symbol, count(*) AS n, sum(volume) AS volume, sum(amount) AS amount, sum(rate) AS rate,
        max(price) AS high, min(amount) AS low, min(ts) AS oldest, first(note) AS open, last(note) AS close,
        bool_or(volume > 90) AS any_big, round(variance(rate)::numeric, 3) AS variance
    FROM each.trades < VISIBLE '15 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.eager_leaving APPEND AS SELECT DSTREAM symbol, max(bid)
    FROM each.quotes < VISIBLE 20 ROWS > GROUP BY symbol HAVING count(*) > 2;
CREATE ACTIVE TABLE each.first_seen APPEND AS SELECT DISTINCT bid FROM each.quotes;
CREATE MATERIALIZED VIEW each.totals AS SELECT symbol, count(*) AS n, sum(size) AS size FROM each.quotes
    GROUP BY symbol;
CREATE ACTIVE TABLE each.latest REPLACE AS SELECT symbol, bid FROM each.quotes < PARTITION BY symbol VISIBLE 1 ROWS >;
CREATE ACTIVE TABLE each.eager_by_sector APPEND AS SELECT ISTREAM sector, sum(size)
    FROM each.quotes < VISIBLE '10 s' > JOIN members USING (symbol) GROUP BY sector;
-- One row, just before the server ends, has volume 0. Ticks fail for as long as the window holds it.
CREATE ACTIVE TABLE each.failing APPEND AS SELECT sum(1000 / volume), window_end()
    FROM each.trades < VISIBLE 40 ROWS ADVANCE 10 ROWS >;

-- OVER along a stream: totals since the first row, a few rows back and a time back; a window; rows read again.
CREATE ACTIVE TABLE each.over_all APPEND AS SELECT cqseq AS quote, row_number() OVER w AS n, sum(size) OVER w AS size,
    rank() OVER w AS rank, dense_rank() OVER w AS dense, first_value(bid) OVER w AS open
    FROM each.quotes WINDOW w AS (PARTITION BY symbol ORDER BY ts);
CREATE ACTIVE TABLE each.over_few APPEND AS SELECT cqseq AS trade, lag(price, 2) OVER (PARTITION BY symbol ORDER BY ts),
    sum(volume) OVER (PARTITION BY symbol ORDER BY ts ROWS BETWEEN 5 PRECEDING AND 1 PRECEDING) FROM each.trades;
CREATE ACTIVE TABLE each.over_time APPEND AS SELECT cqseq AS trade,
    sum(volume) OVER (PARTITION BY symbol ORDER BY ts RANGE '12 s' PRECEDING) FROM each.trades;
CREATE ACTIVE TABLE each.over_window APPEND AS SELECT cqseq AS trade, sum(rate) OVER (ORDER BY ts ROWS 30 PRECEDING),
    max(price) OVER (PARTITION BY symbol ORDER BY ts RANGE '12 s' PRECEDING) FROM each.trades;
CREATE ACTIVE TABLE each.over_reread APPEND AS SELECT cqseq AS trade,
    median(price) OVER (PARTITION BY symbol ORDER BY ts ROWS 4 PRECEDING),
    sum(volume) OVER (ORDER BY ts GROUPS 3 PRECEDING EXCLUDE CURRENT ROW) FROM each.trades;

-- Joins. The first two share their state. Quotes are sent further than trades, so some wait in each merger.
CREATE ACTIVE TABLE each.join_long APPEND AS SELECT t.cqseq AS trade, q.cqseq AS quote
    FROM each.trades t < VISIBLE '6 s' > JOIN each.quotes q < VISIBLE '6 s' > USING (symbol);
CREATE ACTIVE TABLE each.join_short APPEND AS SELECT t.cqseq AS trade, q.bid
    FROM each.trades t < VISIBLE '3 s' > JOIN each.quotes q < VISIBLE '2 s' > USING (symbol);
CREATE ACTIVE TABLE each.join_left APPEND AS SELECT t.cqseq AS trade, q.bid
    FROM each.trades t < NOW > LEFT JOIN each.quotes q < PARTITION BY symbol VISIBLE 1 ROWS > USING (symbol);
CREATE ACTIVE TABLE each.join_full APPEND AS
    SELECT count(*) AS n, count(t.ts) AS trades, count(q.ts) AS quotes, window_end()
    FROM each.trades t < VISIBLE '20 s' ADVANCE '10 s' >
    FULL JOIN each.quotes q < VISIBLE '30 s' ADVANCE '10 s' > ON price = bid;
CREATE ACTIVE TABLE each.join_full_short APPEND AS SELECT count(*) AS n, sum(size), window_end()
    FROM each.trades t < VISIBLE '10 s' ADVANCE '10 s' >
    FULL JOIN each.quotes q < VISIBLE '20 s' ADVANCE '10 s' > ON price = bid;
CREATE ACTIVE TABLE each.join_unbounded APPEND AS SELECT t.cqseq AS trade, q.cqseq AS quote
   
    FROM each.trades t < VISIBLE UNBOUNDED > JOIN each.quotes q < VISIBLE UNBOUNDED >
    ON price = bid AND t.symbol = q.symbol;
CREATE ACTIVE TABLE each.join_self APPEND AS SELECT a.cqseq AS later, b.cqseq AS earlier
    FROM each.trades a < NOW > JOIN each.trades b < VISIBLE 30 ROWS > ON a.price = b.price AND a.cqseq > b.cqseq;
CREATE ACTIVE TABLE each.join_replace APPEND AS SELECT t.cqseq AS trade, l.bid, q.size
    FROM each.trades t < NOW > JOIN each.latest l USING (symbol) JOIN each.quotes q < VISIBLE '2 s' > USING (symbol);
CREATE ACTIVE TABLE each.join_append APPEND AS SELECT t.cqseq AS trade, max(b.sum)
    FROM each.trades t < NOW > JOIN each.tumbling b ON b.symbol = t.symbol AND b.window_end > t.ts - interval '30 s'
    GROUP BY t.cqseq;
CREATE ACTIVE TABLE each.both_streams APPEND AS SELECT symbol, price FROM each.trades < NOW > WHERE volume > 50
    UNION ALL SELECT symbol, bid FROM each.quotes < NOW >;

-- Patterns: rows that wait for a partner, absences that wait for a deadline, and attempts in mid-match.
CREATE ACTIVE TABLE each.followed APPEND AS SELECT t.ts AS traded, q.ts AS quoted, t.symbol
    FROM each.trades t, each.quotes q PARTITION BY symbol WHERE t.price > 50 AND q.bid < 30 EVENT FOLLOWS(t, q, '15 s');
CREATE ACTIVE TABLE each.absent APPEND AS SELECT a.symbol, a.ts, window_end() FROM each.trades a b PARTITION BY symbol
    WHERE a.volume > 40 AND b.volume > 92 EVENT NOT FOLLOWS(a, b, '12 s');
CREATE ACTIVE TABLE each.unheralded APPEND AS SELECT a.ts AS opened, c.ts AS closed
    FROM each.trades a b c PARTITION BY symbol
    WHERE a.price < 40 AND b.price > 90 AND c.volume > 60
    EVENT AND (FOLLOWS(a, c, '10 s'), NOT PRECEDES(b, c, '10 s'));
CREATE ACTIVE TABLE each.dips APPEND AS SELECT * FROM each.trades MATCH_RECOGNIZE (
    PARTITION BY symbol ORDER BY ts
    MEASURES MATCH_NUMBER() AS number, top.price AS top, LAST(down.price) AS bottom, count(*) AS ticks
    PATTERN (top down+ up+) WITHIN '40 s'
    DEFINE down AS price < PREV(price), up AS price > PREV(price));
CREATE ACTIVE TABLE each.fills APPEND AS SELECT symbol, ts, class, filled FROM each.quotes MATCH_RECOGNIZE (
    PARTITION BY symbol ORDER BY ts
    MEASURES CLASSIFIER() AS class, RUNNING sum(size) AS filled
    ALL ROWS PER MATCH
    PATTERN (part+ rest)
    DEFINE part AS sum(part.size) < 300 AND NEXT(bid) >= 0, rest AS ts >= FIRST(part.ts));

-- Derived streams: named, with a log or an archive, and inline.
CREATE STREAM each.bars AS SELECT symbol, sum(volume) AS volume, window_end() AS t
    FROM each.trades < VISIBLE '2 s' ADVANCE '2 s' > GROUP BY symbol;
CREATE STREAM each.rolled TYPE ARCHIVED AS SELECT symbol, sum(volume) AS volume, window_end() AS t
    FROM each.bars < VISIBLE '30 s' ADVANCE '10 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.chained APPEND AS SELECT max(volume), sum(volume)
    FROM each.rolled < VISIBLE 12 ROWS ADVANCE 7 ROWS >;
CREATE STREAM each.started AS SELECT count(*) AS n, window_start() AS t
    FROM each.trades < VISIBLE '9 s' ADVANCE '2 s' >;
CREATE ACTIVE TABLE each.by_start APPEND AS SELECT sum(n), window_end()
    FROM each.started < VISIBLE '20 s' ADVANCE '4 s' >;
CREATE ACTIVE TABLE each.inline_join APPEND AS SELECT sector, sum(price), window_end()
    FROM (SELECT sector, price, ts FROM each.trades JOIN members USING (symbol)) < VISIBLE '20 s' ADVANCE '5 s' >
    GROUP BY sector;
CREATE ACTIVE TABLE each.inline_nested APPEND AS SELECT max(n), sum(n), window_end()
    FROM (SELECT count(*) AS n, window_end() FROM each.quotes < VISIBLE '8 s' ADVANCE '4 s' >)
    < VISIBLE '40 s' ADVANCE '20 s' >;
CREATE ACTIVE TABLE each.inline_matches APPEND AS SELECT count(*), sum(rise), window_end()
    FROM each.trades MATCH_RECOGNIZE (
    PARTITION BY symbol MEASURES b.price - a.price AS rise PATTERN (a b) DEFINE b AS price > a.price
) AS m < VISIBLE '30 s' ADVANCE '10 s' >;

-- The retention is in seconds.
CREATE ACTIVE TABLE each.short_lived APPEND WITH (retention = 30) AS SELECT sum(volume), window_end()
    FROM each.trades < VISIBLE '120 s' ADVANCE '5 s' >;
