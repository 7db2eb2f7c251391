-- A row replaces the one with its key, in order, and a bad one costs only itself.
CREATE TABLE stock (item text PRIMARY KEY, qty integer NOT NULL CHECK (60 / qty < 30), note varchar(3) DEFAULT 'new');
\send
stock
nut,5,a
bolt,6,b
nut,7,c
nut,1,d
nut,0,e
nut,,f
nut,8,long
,9,g
\advance 2026-01-01
gear,many,h
\end
> ERROR line 4: the row violates CHECK (60 / qty < 30)
> ERROR line 5: division by zero
> ERROR line 6: null value violates not-null constraint (column "qty")
> ERROR line 7: value too long for type character varying(3) (column "note")
> ERROR line 8: null value violates not-null constraint (column "item")
> ERROR line 9: table "stock" has no clock to advance
> ERROR line 10: invalid input syntax for type integer: "many" (column "qty")
> OK accepted=3 rejected=6 late=0 duplicate=0 shed=0
SELECT * FROM stock ORDER BY 1;
> bolt|6|b
> nut|7|c
SELECT stream, line, raw FROM tcq_rejected WHERE line IN (4, 10) ORDER BY line;
> stock|4|nut,1,d
> stock|10|gear,many,h

-- The whole row is replaced, so a column that is left out gets its default.
\send
COPY stock (qty, item) FROM STDIN
10,nut
\end
> OK accepted=1 rejected=0 ...
SELECT * FROM stock ORDER BY 1;
> bolt|6|b
> nut|10|new
\send
COPY stock (item) FROM STDIN
\end
> ERROR column "qty" has no default, and needs a value

-- OP, with a view. A delete needs only its key.
CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(qty) FROM stock;
\send
COPY stock FROM STDIN (OP 'op')
D,bolt,many,too long
+,pin,4,a
-,pin
Upsert,cog,6,a
delete,absent,0,
x,nut,3,a
,nut,3,a
u,nut,,a
u,nut
d,,3,a
d
\end
> ERROR line 6: unknown op "x" (field "op"); d, delete, - delete a row, and ...
> ERROR line 7: the op is missing ...
> ERROR line 8: null value violates not-null constraint (column "qty")
> ERROR line 9: missing data for column "qty"
> ERROR line 10: null value violates not-null constraint (column "item")
> ERROR line 11: missing data for column "item"
> OK accepted=5 rejected=6 ...
SELECT * FROM total;
> 2|16
\send
COPY stock FROM STDIN (OP '__op')
Item;__op
cog;d
axle;i
\end
> ERROR line 3: null value violates not-null constraint (column "qty")
> OK accepted=1 rejected=1 ...
\send
COPY stock FROM STDIN (FORMAT json, OP 'op')
{"op": "c", "item": "axle", "qty": 20}
{"item": "nut", "OP": "d", "qty": [1]}
{"item": "axle", "qty": 21}
\end
> ERROR line 3: the op is missing ...
> OK accepted=2 rejected=1 ...
SELECT * FROM stock, total;
> axle|20|new|1|20

-- On the SQL port it is all or nothing, and part of the transaction.
BEGIN;
\copy COPY stock FROM STDIN (FORMAT csv, OP 'op')
d,axle,,
i,rod,5,a
u,rod,6,b
\end
= COPY 3
SELECT * FROM stock;
> rod|6|b
ROLLBACK;
\copy COPY stock FROM STDIN (OP 'op')
d	axle
u	rod	1	a
u	rod	6	b
\end
! 23514 COPY stock, line 2: the row violates CHECK
\copy COPY stock FROM STDIN (FORMAT csv)
axle,5,a
\end
! 23505
\copy COPY stock FROM STDIN (FORMAT csv, PRODUCER 'p')
axle,5,a
\end
! 23505 line 1
\copy COPY stock FROM STDIN (FORMAT csv, OP 'op', ON_ERROR ignore, PRODUCER 'p')
u,axle,30,a
u,rod,1,a
\end
~ 1 row was rejected
= COPY 1
SELECT * FROM total;
> 1|30

-- A producer's numbers last as long as the rows do.
\crash
\send
COPY stock FROM STDIN (OP 'op', PRODUCER 'p')
u,axle,40,a
u,rod,5,a
u,cam,5,a
\end
> OK accepted=1 rejected=0 late=0 duplicate=2 shed=0
BEGIN;
TRUNCATE stock;
ROLLBACK;
\send
COPY stock FROM STDIN (PRODUCER 'p', OFFSET 2)
cam,9,a
\end
> OK accepted=0 rejected=0 late=0 duplicate=1 shed=0
SELECT * FROM total;
> 2|35
TRUNCATE stock;
\send
COPY stock FROM STDIN (PRODUCER 'p')
cam,9,a
\end
> OK accepted=1 rejected=0 late=0 duplicate=0 shed=0
SELECT * FROM total;
> 1|9

-- Another key is judged as of each row's turn.
CREATE TABLE users (id integer PRIMARY KEY, email text UNIQUE, tags text[], spent numeric);
INSERT INTO users VALUES (1, 'a'), (2, 'b'), (5, 'e');
\send
users
3,a,,
1,x,,
2,a,,
1,b,{p},1.50
3,,,
4,,,
4,a,,
5,e,"{q,r}",2.0
\end
> ERROR line 1: duplicate key value violates UNIQUE (email)
> ERROR line 7: duplicate key value violates UNIQUE (email)
> OK accepted=6 rejected=2 ...
SELECT * FROM users ORDER BY 1;
> 1|b|{p}|1.50
> 2|a|NULL|NULL
> 3|NULL|NULL|NULL
> 4|NULL|NULL|NULL
> 5|e|{q,r}|2.0

-- Keys are equal by value.
CREATE TABLE by_value (n numeric, j jsonb, u uuid, f float8, v integer, PRIMARY KEY (n, j, u, f));
\send
by_value
1.0,"{""a"": 1}",00000000-0000-0000-0000-00000000000A,0,1
2,[],00000000-0000-0000-0000-00000000000a,NaN,2
2.0,[ ],00000000-0000-0000-0000-00000000000a,NaN,3
\sync
1.00,"{""a"":1.0}",00000000-0000-0000-0000-00000000000a,-0,4
\end
> OK accepted=3 ...
> OK accepted=4 ...
SELECT n, j, f, v FROM by_value ORDER BY v;
> 2.0|[]|NaN|3
> 1.00|{"a": 1.0}|-0|4
\send
COPY by_value FROM STDIN (OP 'op')
d,2.000,[],00000000-0000-0000-0000-00000000000a,NaN
\end
> OK accepted=1 ...
SELECT v FROM by_value;
> 4

-- With no primary key, rows are appended.
CREATE TABLE log (n serial, what text, at timestamptz NOT NULL DEFAULT now(), code integer UNIQUE);
\send
log
what,code
a,1
a,
b,1
a,
\end
> ERROR line 4: duplicate key value violates UNIQUE (code)
> OK accepted=3 rejected=1 ...
\send
COPY log FROM STDIN (FORMAT json)
{"what": "c"}
{"what": "d", "n": 50}
\end
> OK accepted=2 ...
SELECT n, what FROM log WHERE at > now() - interval '1 hour' ORDER BY n;
> 1|a
> 2|a
> 4|a
> 5|c
> 50|d

-- A serial number that is taken replaces no row.
CREATE TABLE tickets (id serial PRIMARY KEY, what text);
INSERT INTO tickets VALUES (1, 'kept');
\send
COPY tickets (what) FROM STDIN
first
second
\end
> ERROR line 1: duplicate key value violates PRIMARY KEY (id)...
> OK accepted=1 rejected=1 ...
SELECT * FROM tickets ORDER BY 1;
> 1|kept
> 2|second

-- The privilege INSERT lets a feed add rows, and no more.
CREATE USER sensor;
~ the server has no password
GRANT INSERT ON tickets TO sensor;
\send
COPY tickets FROM STDIN (USER 'sensor')
1,mine
3,third
3,again
\end
> ERROR line 1: duplicate key value violates PRIMARY KEY (id); only a row that names its key, from an administrator, ...
> ERROR line 3: duplicate key ...
> OK accepted=1 rejected=2 ...
\send
COPY tickets FROM STDIN (USER 'sensor', OP 'op')
\end
> ERROR permission denied for table "tickets"
\send
COPY stock FROM STDIN (USER 'sensor')
\end
> ERROR permission denied for table "stock"

-- What cannot be fed, or not in that way.
\send
COPY log FROM STDIN (OP 'op')
\end
> ERROR OP needs a primary key, and table "log" has none...
\send
total
\end
> ERROR cannot write to materialized view "total"...
\send
COPY stock FROM STDIN (OP 'Qty')
\end
> ERROR OP names a further field, but "Qty" is a column of table "stock"
\send
COPY stock (qty) FROM STDIN (OP 'op')
\end
> ERROR with OP, the rows need column "item" of the key
CREATE STREAM s (ts timestamp CQTIME);
COPY s FROM STDIN (OP 'op');
! 42809 OP is for tables
COPY stock TO STDOUT (OP 'op');
! 22023 OP is for rows that are sent to a table
CREATE SOURCE a FROM 'file:a.csv' INTO log WITH (op = 'op');
! 42P10 OP needs a primary key
CREATE SOURCE a FROM 'file:a.csv' INTO total;
! 42809 cannot feed materialized view
