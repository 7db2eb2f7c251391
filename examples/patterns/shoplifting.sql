-- An item that leaves the shop within an hour of leaving its shelf, and has not been past a till.
CREATE TABLE items (tag integer PRIMARY KEY, name text, price numeric(7, 2));
INSERT INTO items VALUES (1, 'kettle', 35), (2, 'headphones', 180), (3, 'umbrella', 12.5), (4, 'razor', 60);
CREATE STREAM reads (tag integer, place text, ts timestamp CQTIME);

CREATE ACTIVE TABLE unpaid APPEND AS
SELECT name, price, s.ts AS taken, d.ts AS left_at
FROM reads s c d JOIN items ON items.tag = d.tag PARTITION BY tag
WHERE s.place = 'shelf' AND c.place = 'till' AND d.place = 'exit'
EVENT AND (FOLLOWS(s, d, '1 hour'), NOT PRECEDES(c, d, '1 hour'));

\copy reads FROM shoplifting.csv CSV HEADER
SELECT * FROM unpaid ORDER BY left_at;
