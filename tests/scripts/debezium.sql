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
{"op": "r", "after": {"note": "a"}}
\end
= COPY 1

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
