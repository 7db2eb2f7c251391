CREATE FUNCTION with_tax(net numeric) RETURNS numeric RETURN net * 1.19;
CREATE FUNCTION halved(whole numeric) RETURNS numeric RETURN whole * 0.5;
CREATE TABLE prices (
    id serial UNIQUE, amount numeric PRIMARY KEY CHECK (with_tax(amount) < 1e15), fee numeric DEFAULT 0.25,
    steps numeric[] DEFAULT ARRAY[1.5, 2], fixed numeric(9, 2), small numeric CHECK (halved(small) < 10) DEFAULT halved(3)
);
INSERT INTO prices (amount, fixed) VALUES (19.90, 1.5), (-0.000000001, NULL), (100, 2), (12345678901234.123456789, 0);
INSERT INTO prices (amount, fee, steps) VALUES (0, NULL, '{NULL,0.10}'), (7, 1, NULL);
-- The table keeps what was put in line.
DROP FUNCTION halved;
CREATE TABLE documents (doc jsonb PRIMARY KEY, n integer);
INSERT INTO documents VALUES ('{"a": 1.5}', 1), ('{"a": "1.50"}', 2);
CREATE TABLE computed AS SELECT amount * fee AS product, amount / 3 AS third, id / 2.0 AS half FROM prices
    WHERE amount < 1000;
CREATE VIEW taxed AS SELECT with_tax(amount) AS gross, round(id) AS id, gcd(id, 4) AS common FROM prices;
CREATE TABLE too_late (item text, grade numeric, price numeric, fixed numeric(12, 2), n integer, big bigint, doc jsonb,
    ts timestamp, fee numeric, total numeric);
