-- Each query's answer over the whole feed, in DuckDB's SQL. A table's rowid is its order of arrival.

CREATE MACRO pane(ts, seconds) AS time_bucket(to_seconds(seconds), ts);
CREATE VIEW ranked AS SELECT *, ts::date AS day, 1 + (price >= 10000)::int + (price >= 1000000)::int AS rank FROM bid;
CREATE VIEW winners AS
SELECT id, item, seller, category, price, bidder,
    max(b.rowid) OVER (PARTITION BY id) AS last_bid
FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.expires
QUALIFY row_number() OVER (PARTITION BY id ORDER BY price DESC, b.rowid) = 1;
CREATE MACRO by_rank(x, rank, wanted) AS count(DISTINCT x) FILTER (rank = wanted);

CREATE VIEW q0 AS SELECT auction, bidder, price, ts, extra FROM bid;
CREATE VIEW q1 AS SELECT auction, bidder, price * 908 / 1000, ts, extra FROM bid;
CREATE VIEW q2 AS SELECT auction, price FROM bid WHERE auction % 123 = 0;
CREATE VIEW q3 AS
SELECT name, city, state, a.id FROM auction a JOIN person p ON seller = p.id WHERE category = 10 AND state IN ('OR', 'ID', 'CA');
CREATE VIEW q4 AS SELECT category, avg(price) FROM winners GROUP BY ALL;
CREATE VIEW q5 AS
SELECT auction, bids
FROM (SELECT auction, pane(ts, 2) + to_seconds(2 * hop) AS ended, count(*) AS bids FROM bid, range(1, 6) AS t (hop) GROUP BY ALL)
QUALIFY bids = max(bids) OVER (PARTITION BY ended);
CREATE VIEW q6 AS SELECT seller, avg(price) OVER (PARTITION BY seller ORDER BY last_bid ROWS 9 PRECEDING) FROM winners;
CREATE VIEW q7 AS SELECT auction, bidder, price, ts, extra FROM bid QUALIFY price = max(price) OVER (PARTITION BY pane(ts, 10));
CREATE VIEW q8 AS
SELECT id, name, pane(ts, 10) FROM person p SEMI JOIN auction a ON seller = p.id AND pane(a.ts, 10) = pane(p.ts, 10);
CREATE VIEW q9 AS SELECT id, item, seller, category, price, bidder FROM winners;
CREATE VIEW q10 AS SELECT auction, bidder, price, ts, extra, strftime(ts, '%Y-%m-%d'), strftime(ts, '%H:%M') FROM bid;
CREATE VIEW q11 AS
SELECT bidder, count(*), min(ts), max(ts) + INTERVAL 10 SECOND
FROM (SELECT *, count(*) FILTER (is_new) OVER (PARTITION BY bidder ORDER BY ts) AS session
      FROM (SELECT bidder, ts, ts - lag(ts) OVER (PARTITION BY bidder ORDER BY ts) >= INTERVAL 10 SECOND AS is_new FROM bid))
GROUP BY bidder, session;
-- Its windows depend on the wall clock, so each bidder's total over them is compared.
CREATE VIEW q12 AS SELECT bidder, count(*) FROM bid GROUP BY ALL;
CREATE VIEW q13 AS SELECT auction, bidder, price, ts, (auction % 10000)::text FROM bid;
CREATE VIEW q14 AS
SELECT auction, bidder, price * 908 / 1000, CASE WHEN hour(ts) <= 6 OR hour(ts) >= 20 THEN 'night' WHEN hour(ts) BETWEEN 8 AND 18 THEN 'day' ELSE 'other' END,
    ts, extra, len(string_split(extra, 'c')) - 1
FROM bid WHERE price * 908 > 1000000000 AND price * 908 < 50000000000;
CREATE VIEW q15 AS
SELECT day, count(*), countif(rank = 1), countif(rank = 2), countif(rank = 3),
    count(DISTINCT bidder), by_rank(bidder, rank, 1), by_rank(bidder, rank, 2), by_rank(bidder, rank, 3),
    count(DISTINCT auction), by_rank(auction, rank, 1), by_rank(auction, rank, 2), by_rank(auction, rank, 3)
FROM ranked GROUP BY day;
CREATE VIEW q16 AS
SELECT channel, day, max(strftime(ts, '%H:%M')), count(*), countif(rank = 1), countif(rank = 2), countif(rank = 3),
    count(DISTINCT bidder), by_rank(bidder, rank, 1), by_rank(bidder, rank, 2), by_rank(bidder, rank, 3),
    count(DISTINCT auction), by_rank(auction, rank, 1), by_rank(auction, rank, 2), by_rank(auction, rank, 3)
FROM ranked GROUP BY channel, day;
CREATE VIEW q17 AS
SELECT auction, day, count(*), countif(rank = 1), countif(rank = 2), countif(rank = 3), min(price), max(price), avg(price), sum(price)
FROM ranked GROUP BY auction, day;
CREATE VIEW q18 AS FROM bid QUALIFY rowid = max(rowid) OVER (PARTITION BY bidder, auction);
CREATE VIEW q19 AS SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, rowid) AS place FROM bid QUALIFY place <= 10;
CREATE VIEW q20 AS SELECT b.*, a.* EXCLUDE (id) FROM bid b JOIN auction a ON b.auction = a.id WHERE category = 10;
CREATE VIEW q21 AS
SELECT auction, bidder, price, channel,
    coalesce((list_position(['apple', 'google', 'facebook', 'baidu'], lower(channel)) - 1)::text, string_split(url, '&channel_id=')[2]) AS id
FROM bid WHERE id IS NOT NULL;
CREATE VIEW q22 AS SELECT auction, bidder, price, channel, parts[4], parts[5], parts[6] FROM (SELECT *, string_split(url, '/') AS parts FROM bid);
