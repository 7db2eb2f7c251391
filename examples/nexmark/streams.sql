-- NEXMark: people open auctions, and bid in them. queries.sql has the 23 queries.

-- q16 remembers each bidder and auction of each channel.
SET max_state = '8GB';

CREATE STREAM person (id bigint, name text, email text, card text, city text, state text, ts timestamp CQTIME, extra text);
CREATE STREAM auction (
    id bigint, item text, description text, initial_bid bigint, reserve bigint, ts timestamp CQTIME, expires timestamp,
    seller bigint, category bigint, extra text
);
CREATE STREAM bid (auction bigint, bidder bigint, price bigint, channel text, url text, ts timestamp CQTIME, extra text);

-- The same bids, stamped with the time at which they arrive.
CREATE STREAM arriving_bid (
    auction bigint, bidder bigint, price bigint, channel text, url text, made timestamp, extra text, ts timestamp CQTIME SYSTEM
);

CREATE TABLE side_input AS SELECT key::bigint, key::text AS value FROM generate_series(0, 9999) AS key;

-- The bids that came while their auction was open, and each auction's best. No auction here lasts a second.
CREATE VIEW valid_bids AS
SELECT a.id, a.item, a.seller, a.category, b.bidder, b.price, b.ts
FROM bid b < NOW > JOIN auction a < VISIBLE '1 second' > ON a.id = b.auction AND b.ts <= a.expires;

CREATE VIEW winners AS
SELECT RSTREAM id, item, seller, category, max(price) AS price, first(bidder ORDER BY price DESC) AS bidder, window_end() AS closed
FROM valid_bids < PARTITION BY id SESSION '1 second' >
GROUP BY id, item, seller, category;

CREATE FUNCTION price_rank(price bigint) RETURNS integer RETURN CASE WHEN price < 10000 THEN 1 WHEN price < 1000000 THEN 2 ELSE 3 END;
