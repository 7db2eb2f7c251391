-- A thief tries a card with a few small payments, and then makes a large one.
CREATE STREAM payments (card text, shop text, amount numeric(9, 2), ts timestamp CQTIME);

CREATE ACTIVE TABLE suspect APPEND AS
SELECT * FROM payments MATCH_RECOGNIZE (
    PARTITION BY card ORDER BY ts
    MEASURES count(small.*) AS tests, sum(small.amount) AS tested, large.shop AS shop, large.amount AS amount, large.ts AS ts
    PATTERN (small{2,} large) WITHIN '10 minutes'
    DEFINE small AS amount < 2,
           large AS amount > 500 AND amount > 100 * avg(small.amount)
);

\copy payments FROM card_fraud.csv CSV HEADER
SELECT * FROM suspect ORDER BY ts;
