-- A wholesaler's orders are changed and cancelled, and its customers move. Each view stays equal to its SELECT.

CREATE TABLE customers (id integer PRIMARY KEY, shop text, region text);
CREATE TABLE orders (id integer PRIMARY KEY, customer integer, item text, qty integer, price numeric(8, 2), status text);
\copy customers FROM 'customers.csv' (FORMAT csv, HEADER)
\copy orders FROM 'orders.csv' (FORMAT csv, HEADER)

CREATE MATERIALIZED VIEW revenue AS
SELECT region, count(*) AS orders, sum(qty * price) AS amount
FROM orders o JOIN customers c ON c.id = o.customer
GROUP BY region;

-- A view on a view.
CREATE MATERIALIZED VIEW best_region AS SELECT region, amount FROM revenue ORDER BY amount DESC LIMIT 1;

CREATE MATERIALIZED VIEW without_open_orders AS
SELECT shop FROM customers c WHERE NOT EXISTS (SELECT FROM orders o WHERE o.customer = c.id AND status = 'open');

SELECT * FROM revenue ORDER BY region;
SELECT * FROM best_region;

-- Follow the changes of one view, and write to both of its tables in one transaction.
DECLARE changes CURSOR FOR SUBSCRIBE best_region WITH (SNAPSHOT false);

BEGIN;
DELETE FROM orders WHERE id = 102;
UPDATE customers SET region = 'east' WHERE id = 3;
INSERT INTO orders VALUES (103, 3, 'coffee', 9, 9.40, 'open') ON CONFLICT (id) DO UPDATE SET qty = excluded.qty;
COMMIT;

SELECT * FROM revenue ORDER BY region;
SELECT * FROM without_open_orders ORDER BY shop;
FETCH ALL FROM changes;
