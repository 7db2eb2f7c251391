-- Change events into a table. How their values are read is in test_debezium.py.
CREATE TABLE people (id integer PRIMARY KEY, name text NOT NULL, note text, level integer DEFAULT 1);
CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(id) FROM people;

\send
COPY people FROM STDIN (ENVELOPE 'debezium')
{"op": "r", "after": {"id": 9, "name": "gone"}}
{"op": "t", "source": {"table": "people"}}
{"op": "c", "before": null, "after": {"id": 1, "name": "one", "note": "long"}}
{"op": "c", "after": {"id": 2, "name": "two", "note": null, "level": null}}
{"op": "c", "after": {"id": 3, "name": "three"}}
{"op": "d", "before": {"id": 3, "name": "", "note": "__debezium_unavailable_value", "level": "?"}, "after": null}
null
{"op": "u", "after": {"id": 4, "name": "four", "note": "__debezium_unavailable_value"}}
{"op": "u", "after": {"id": 2, "name": null}}
\end
> ERROR line 8: ...
> ERROR line 9: null value violates not-null constraint (column "name")
> OK accepted=6 rejected=2 ...

-- A changed key takes the value that stays along.
\copy COPY people FROM STDIN (ENVELOPE 'debezium')
{"op": "u", "before": {"id": 1}, "after": {"id": 5, "name": "five", "note": "__debezium_unavailable_value"}}
{"op": "u", "before": {"id": 2, "name": "two"}, "after": {"id": 2, "name": "deux", "level": 2}}
\end
= COPY 3
SELECT * FROM people ORDER BY id;
> 2|deux|NULL|2
> 5|five|long|1
SELECT * FROM total;
> 2|7

BEGIN;
\copy COPY people FROM STDIN (ENVELOPE 'debezium')
{"op": "t"}
\end
= COPY 1
SELECT count(*) FROM people;
> 0
ROLLBACK;
SELECT * FROM total;
> 2|7

-- Debezium sends that as a delete and an insert with one source, which need not come together.
\send
COPY people FROM STDIN (ENVELOPE 'debezium')
{"op": "d", "before": {"id": 5}, "source": {"lsn": 1}}
null
{"op": "c", "after": {"id": 6, "name": "six", "note": "__debezium_unavailable_value"}, "source": {"lsn": 1}}
{"op": "c", "after": {"id": 7, "name": "other", "note": "__debezium_unavailable_value"}, "source": {"lsn": 2}}
{"op": "d", "before": {"id": 6}, "source": {"lsn": 3}}
\end
> ERROR line 4: the value of column "note" is left out...
> OK accepted=3 rejected=1 ...
\send
COPY people FROM STDIN (ENVELOPE 'debezium')
{"op": "c", "after": {"id": 8, "name": "eight", "note": "__debezium_unavailable_value"}, "source": {"lsn": 3}}
{"op": "c", "after": {"id": 7, "name": "other", "note": "__debezium_unavailable_value"}, "source": {"lsn": 4}}
\end
> ERROR line 2: the value of column "note" is left out...
> OK accepted=1 rejected=1 ...
SELECT * FROM people ORDER BY id;
> 2|deux|NULL|2
> 8|eight|long|1

CREATE TABLE kinds (id integer PRIMARY KEY, b bytea, j jsonb, a text[], t text);
INSERT INTO kinds VALUES (1, '\x00ff', '{"a": "\n"}', '{"x y",NULL}', '');
\copy COPY kinds FROM STDIN (ENVELOPE 'debezium')
{"op": "d", "before": {"id": 1}, "source": {"lsn": 1}}
\end
= COPY 1
\copy COPY kinds FROM STDIN (ENVELOPE 'debezium')
{"op": "c", "source": {"lsn": 1}, "after": {"id": 2, "b": "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
  "j": "__debezium_unavailable_value", "a": ["__debezium_unavailable_value"], "t": "__debezium_unavailable_value"}}
\end
= COPY 1
SELECT * FROM kinds;
> 2|\x00ff|{"a": "\n"}|{"x y",NULL}|

-- The events of two tables are not mixed, unless an option asks for it.
\send
COPY people FROM STDIN (ENVELOPE 'debezium')
{"op": "t", "source": {"table": "pets"}}
{"op": "u", "after": {"id": 2, "name": "two"}, "source": {"table": "people"}}
{"op": "d", "before": {"id": 8}, "source": {"table": "pets"}}
\end
> ERROR line 1: the event is of table pets, but "people" has had those of people; give the option SOURCE_TABLE...
> ERROR line 3: the event is of table pets...
> OK accepted=1 rejected=2 ...
\copy COPY people FROM STDIN (ENVELOPE 'debezium', SOURCE_TABLE 'eu.staff_*')
{"op": "t", "source": {"db": "shop", "schema": "us", "table": "staff_1"}}
{"op": "c", "after": {"name": "no key"}, "source": {"db": "shop", "schema": "eu", "table": "old_staff_1"}}
{"op": "c", "after": {"id": 3, "name": "three"}, "source": {"db": "shop", "schema": "eu", "table": "staff_1"}}
{"op": "c", "after": {"id": 4, "name": "four"}, "source": {"db": "shop", "schema": "eu", "table": "STAFF_2"}}
\end
= COPY 2
SELECT * FROM total;
> 4|17
TRUNCATE people;
\copy COPY people FROM STDIN (ENVELOPE 'debezium')
{"op": "c", "after": {"id": 1, "name": "cat"}, "source": {"table": "pets"}}
\end
= COPY 1

-- What has no key takes only inserts.
CREATE STREAM clicks (id integer, at timestamptz CQTIME) TYPE ARCHIVED;
\send
COPY clicks FROM STDIN (ENVELOPE 'debezium', TIME_FORMAT 'at=epoch_us')
[{"op": "c", "after": {"id": 1, "at": 1740996000000000}}, {"op": "d", "before": {"id": 1}}]
\advance 1740996001000000
\end
> ERROR line 1: an update, a delete or a truncate needs a table with a primary key...
> OK accepted=1 rejected=1 ...
SELECT * FROM clicks;
> 1|2025-03-03 10:00:00+00
CREATE TABLE notes (note text);
\copy COPY notes FROM STDIN (ENVELOPE 'debezium')
{"op": "r", "after": {"note": "a"}, "source": {"table": "a"}}
\end
= COPY 1
\copy COPY notes FROM STDIN (ENVELOPE 'debezium')
{"op": "r", "after": {"note": "b"}, "source": {"table": "b"}}
\end
! 22P02 SOURCE_TABLE

COPY people FROM STDIN (ENVELOPE 'maxwell');
! 22023 the only one is debezium
COPY people FROM STDIN (ENVELOPE 'debezium', FORMAT csv);
! 22023 needs FORMAT json
COPY people FROM STDIN (ENVELOPE 'debezium', OP 'op');
! 22023 each event has its op
COPY people (name) FROM STDIN (ENVELOPE 'debezium');
! 23502 "id"
COPY people FROM STDIN (DECIMAL_HANDLING 'string');
! 22023 is for ENVELOPE
COPY clicks FROM STDIN (TIME_FORMAT 'when=epoch');
! 42703 no column
