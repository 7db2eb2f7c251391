-- q0: pass bids through.
CREATE ACTIVE TABLE q0 APPEND AS SELECT auction, bidder, price, ts, extra FROM bid;

-- q1: convert their prices.
CREATE ACTIVE TABLE q1 APPEND AS SELECT auction, bidder, 0.908 * price AS price, ts, extra FROM bid;

-- q2: select some auctions' bids.
CREATE ACTIVE TABLE q2 APPEND AS SELECT auction, price FROM bid WHERE auction % 123 = 0;

-- q3: who in three states sells in one category?
CREATE ACTIVE TABLE q3 APPEND AS
SELECT p.name, p.city, p.state, a.id
FROM auction a [RANGE UNBOUNDED WHERE category = 10] JOIN person p [RANGE UNBOUNDED WHERE state IN ('OR', 'ID', 'CA')] ON a.seller = p.id;

-- q4: the mean winning price in each category.
CREATE MATERIALIZED VIEW q4 AS SELECT category, avg(price) FROM winners < VISIBLE UNBOUNDED > GROUP BY category;

-- q5: the auctions with the most bids in the last ten seconds.
CREATE ACTIVE TABLE q5 APPEND AS
SELECT auction, bids
FROM (SELECT auction, count(*) AS bids, rank() OVER (ORDER BY count(*) DESC) AS place
      FROM bid < VISIBLE '10 seconds' ADVANCE '2 seconds' > GROUP BY auction) AS counted
WHERE place = 1;

-- q6: the mean price of each seller's last ten sales.
CREATE ACTIVE TABLE q6 APPEND AS
SELECT seller, avg(price) OVER (PARTITION BY seller ROWS 9 PRECEDING) FROM winners;

-- q7: the highest bids of each ten seconds.
CREATE ACTIVE TABLE q7 APPEND AS
SELECT auction, bidder, price, ts, extra FROM bid < VISIBLE '10 seconds' ADVANCE '10 seconds' >
WHERE price = (SELECT max(price) FROM bid < VISIBLE '10 seconds' ADVANCE '10 seconds' >);

-- q8: people who opened an auction in the ten seconds in which they joined.
CREATE ACTIVE TABLE q8 APPEND AS
SELECT RSTREAM id, name, window_start() FROM person < VISIBLE '10 seconds' ADVANCE '10 seconds' >
WHERE id IN (SELECT seller FROM auction < VISIBLE '10 seconds' ADVANCE '10 seconds' >);

-- q9: each auction's winning bid.
CREATE ACTIVE TABLE q9 APPEND AS SELECT id, item, seller, category, price, bidder FROM winners;

-- q10: log all bids, with their day and minute.
CREATE ACTIVE TABLE q10 APPEND AS
SELECT auction, bidder, price, ts, extra, to_char(ts, 'YYYY-MM-DD') AS day, to_char(ts, 'HH24:MI') AS minute FROM bid;

-- q11: the bids in each session of a bidder.
CREATE ACTIVE TABLE q11 APPEND AS
SELECT bidder, count(*), window_start(), window_end() FROM bid < PARTITION BY bidder SESSION '10 seconds' > GROUP BY bidder;

-- q12: each bidder's bids in each ten seconds of the wall clock.
CREATE ACTIVE TABLE q12 APPEND AS
SELECT bidder, count(*), window_start(), window_end() FROM arriving_bid < VISIBLE '10 seconds' ADVANCE '10 seconds' > GROUP BY bidder;

-- q13: join bids to a table.
CREATE ACTIVE TABLE q13 APPEND AS SELECT auction, bidder, price, ts, value FROM bid JOIN side_input ON auction % 10000 = key;

-- q14: compute on the bids in a range of prices.
CREATE ACTIVE TABLE q14 APPEND AS
SELECT auction, bidder, 0.908 * price AS price,
    CASE WHEN extract(hour FROM ts) BETWEEN 8 AND 18 THEN 'day' WHEN extract(hour FROM ts) IN (7, 19) THEN 'other' ELSE 'night' END AS part,
    ts, extra, length(extra) - length(replace(extra, 'c', '')) AS cs
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;

-- q15: each day's bids, and distinct bidders and auctions, by rank of price. Counting first sightings keeps no bids.
CREATE MATERIALIZED VIEW q15 AS
SELECT day, count(*) AS bids,
    count(*) FILTER (WHERE rank = 1) AS bids1, count(*) FILTER (WHERE rank = 2) AS bids2, count(*) FILTER (WHERE rank = 3) AS bids3,
    count(*) FILTER (WHERE of_bidder = 1) AS bidders, count(*) FILTER (WHERE of_ranked_bidder = 1 AND rank = 1) AS bidders1,
    count(*) FILTER (WHERE of_ranked_bidder = 1 AND rank = 2) AS bidders2, count(*) FILTER (WHERE of_ranked_bidder = 1 AND rank = 3) AS bidders3,
    count(*) FILTER (WHERE of_auction = 1) AS auctions, count(*) FILTER (WHERE of_ranked_auction = 1 AND rank = 1) AS auctions1,
    count(*) FILTER (WHERE of_ranked_auction = 1 AND rank = 2) AS auctions2, count(*) FILTER (WHERE of_ranked_auction = 1 AND rank = 3) AS auctions3
FROM (SELECT day, rank, ts,
          row_number() OVER (PARTITION BY day, bidder) AS of_bidder,
          row_number() OVER (PARTITION BY day, bidder, rank) AS of_ranked_bidder,
          row_number() OVER (PARTITION BY day, auction) AS of_auction,
          row_number() OVER (PARTITION BY day, auction, rank) AS of_ranked_auction
      FROM (SELECT *, ts::date AS day, price_rank(price) AS rank FROM bid) AS ranked) AS numbered < VISIBLE UNBOUNDED >
GROUP BY day;

-- q16: the same for each channel.
CREATE MATERIALIZED VIEW q16 AS
SELECT channel, day, to_char(max(ts), 'HH24:MI') AS minute, count(*) AS bids,
    count(*) FILTER (WHERE rank = 1) AS bids1, count(*) FILTER (WHERE rank = 2) AS bids2, count(*) FILTER (WHERE rank = 3) AS bids3,
    count(*) FILTER (WHERE of_bidder = 1) AS bidders, count(*) FILTER (WHERE of_ranked_bidder = 1 AND rank = 1) AS bidders1,
    count(*) FILTER (WHERE of_ranked_bidder = 1 AND rank = 2) AS bidders2, count(*) FILTER (WHERE of_ranked_bidder = 1 AND rank = 3) AS bidders3,
    count(*) FILTER (WHERE of_auction = 1) AS auctions, count(*) FILTER (WHERE of_ranked_auction = 1 AND rank = 1) AS auctions1,
    count(*) FILTER (WHERE of_ranked_auction = 1 AND rank = 2) AS auctions2, count(*) FILTER (WHERE of_ranked_auction = 1 AND rank = 3) AS auctions3
FROM (SELECT channel, day, rank, ts,
          row_number() OVER (PARTITION BY channel, day, bidder) AS of_bidder,
          row_number() OVER (PARTITION BY channel, day, bidder, rank) AS of_ranked_bidder,
          row_number() OVER (PARTITION BY channel, day, auction) AS of_auction,
          row_number() OVER (PARTITION BY channel, day, auction, rank) AS of_ranked_auction
      FROM (SELECT *, ts::date AS day, price_rank(price) AS rank FROM bid) AS ranked) AS numbered < VISIBLE UNBOUNDED >
GROUP BY channel, day;

-- q17: each auction's bids and prices, by day.
CREATE MATERIALIZED VIEW q17 AS
SELECT auction, ts::date AS day, count(*) AS bids, count(*) FILTER (WHERE price_rank(price) = 1) AS bids1,
    count(*) FILTER (WHERE price_rank(price) = 2) AS bids2, count(*) FILTER (WHERE price_rank(price) = 3) AS bids3,
    min(price), max(price), avg(price), sum(price)
FROM bid < VISIBLE UNBOUNDED > GROUP BY 1, 2;

-- q18: each bidder's last bid in each auction.
CREATE MATERIALIZED VIEW q18 AS
SELECT auction, bidder, last(price) AS price, last(channel) AS channel, last(url) AS url, last(ts) AS ts, last(extra) AS extra
FROM bid < VISIBLE UNBOUNDED > GROUP BY auction, bidder;

-- q19: each auction's ten highest bids, once its bidding has ended.
CREATE ACTIVE TABLE q19 APPEND AS
SELECT RSTREAM *
FROM (SELECT *, row_number() OVER (ORDER BY price DESC) AS place FROM bid < PARTITION BY auction SESSION '10 seconds' >) AS ranked
WHERE place <= 10;

-- q20: the bids of one category, with their auctions.
CREATE ACTIVE TABLE q20 APPEND AS
SELECT b.*, a.item, a.description, a.initial_bid, a.reserve, a.ts AS opened, a.expires, a.seller, a.category, a.extra AS auction_extra
FROM bid b < VISIBLE '10 seconds' > JOIN auction a [RANGE 10 SECONDS WHERE category = 10] ON b.auction = a.id;

-- q21: the id of each bid's channel.
CREATE ACTIVE TABLE q21 APPEND AS
SELECT * FROM (
    SELECT auction, bidder, price, channel,
        CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
            ELSE substring(url FROM '(?:&|^)channel_id=([^&]*)') END AS channel_id
    FROM bid) AS named
WHERE channel_id IS NOT NULL;

-- q22: the folders of each bid's address.
CREATE ACTIVE TABLE q22 APPEND AS
SELECT auction, bidder, price, channel, split_part(url, '/', 4) AS first, split_part(url, '/', 5) AS second, split_part(url, '/', 6) AS third
FROM bid;
