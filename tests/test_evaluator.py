"""The small evaluator against DuckDB, on random queries and rows: the same answer, or none. It never hides an error."""

import datetime
import os
import random
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace.duck.connection import Connection, program_for
from tailrace.evaluator.vectors import DeclinedError, UnsupportedError
from tailrace.model.errors import SqlError

SEEDS = range(12 * int(os.environ.get("SEED_FACTOR", "1")))
TIMES = [datetime.datetime(2026, 3, 29, 0, 59, 59, 500), datetime.datetime(1969, 12, 31, 23, 0, 1)]
# For each: its type, its usual values, and those at the edges.
COLUMNS = {
    "small": (pa.int16(), [0, 1, -3, 200], [32767, -32768]),
    "whole": (pa.int32(), [0, 1, 2, -7, 1000], [2**31 - 1, -(2**31)]),
    "big": (pa.int64(), [1, -1, 5, 3 * 10**9], [2**63 - 1, -(2**63), 2**53 + 1, 2**62]),
    "money": (pa.decimal128(9, 2), [*map(Decimal, ("0", "19.99", "-0.01", "2.50"))], [Decimal("9999999.99")]),
    "wide": (
        pa.decimal128(38, 9),
        [*map(Decimal, ("1", "0.1", "-3.000000007"))],
        [Decimal(10**25), Decimal(9 * 10**9)],
    ),
    "single": (pa.float32(), [0.1, -2.5, 3.0], [3e38, float("nan")]),
    "number": (pa.float64(), [0.1, 0.0, -0.0, -2.5, 1e10], [1e308, float("nan"), float("inf"), 5e-324]),
    "word": (
        pa.string(),
        [
            "",
            "a",
            "B",
            "é",
            "a_b",
            "eight by",
            "eight bytes",
            "eight bytez",
            "a word of more than 15",
            "a word of more thin 15",
            "a\nb",
        ],
        ["\\"],
    ),
    "digits": (pa.string(), ["7", "-12", "0"], ["1.5", "0x10", " 1", "99999999999"]),
    "flag": (pa.bool_(), [True, False], []),
    "moment": (pa.timestamp("us"), TIMES, [datetime.datetime.max]),
    "instant": (pa.timestamp("us", "UTC"), TIMES, []),
    "day": (pa.date32(), [each.date() for each in TIMES], []),
    "items": (pa.list_(pa.int32()), [[], [1, None]], []),
}
FORMS = {
    "number": [
        *("small", "whole", "big", "money", "wide", "single", "number", "0", "2", "-1", "1.5", "1e2", "NULL::int"),
        *("({number} + {number})", "({number} - {number})", "({number} * {number})", "({number} / {number})"),
        *("(whole % {number})", "(- {number})", "abs({number})", "length({text})", "nullif({number}, 0)"),
        *(f"CAST({{number}} AS {name})" for name in ("INT", "BIGINT", "HUGEINT", "DOUBLE", "DECIMAL(12,3)")),
        *("CAST(digits AS INT)", "CAST(digits AS DECIMAL(3,1))", "CAST(digits AS DOUBLE)", "CAST('2.5' AS DOUBLE)"),
        *(
            "coalesce({number}, {number})",
            "coalesce({number}, {number}, 0)",
            "CASE WHEN {truth} THEN {number} WHEN {truth} THEN {number} END",
        ),
        "CASE WHEN {truth} THEN error('raised') ELSE {number} END",
    ],
    "text": ["word", "digits", "'a'", "({text} || {text})", "coalesce({text}, 'x')", "if({truth}, {text}, {text})"],
    "time": [
        *("moment", "TIMESTAMP '2026-03-29 00:59'", "({time} + INTERVAL 90 MINUTE)", "({time} - INTERVAL 1 DAY)"),
        *("date_trunc('minute', {time})", "date_trunc('day', {time})"),
    ],
    "truth": [
        *("flag", "true", "(NOT {truth})", "({truth} AND {truth})", "({truth} OR {truth})", "({truth} IS TRUE)"),
        *(f"({{{kind}}} {sign} {{{kind}}})" for kind in ("number", "text") for sign in ("=", "<>", "<", ">=")),
        *("({time} <= {time})", "(instant + INTERVAL 1 HOUR > '2026-03-29 03:00')", "(day > '2000-01-01')"),
        *("({number} IS NULL)", "(items IS NOT NULL)", "({number} IS DISTINCT FROM {number})"),
        *("({number} BETWEEN {number} AND {number})", "({number} NOT IN (1, {number}))", "({text} IN ('a', {text}))"),
        *("({text} LIKE 'a_b')", "({text} LIKE '%e%')", "({text} LIKE '_')"),
    ],
    "key": ["{text}", "{truth}", "{time}", "whole", "money", "instant", "day", "'a'"],
    "any": ["{number}", "{number}", "{key}"],
    "aggregate": [
        *("count(*)", "count({any})", "sum({number} + whole)", "sum(number)", "sum(big)", "sum(wide)", "sum(money)"),
        *("min({number})", "max({number})", "max({time})", "min({truth})", "arg_max_null({any}, id)"),
        *("sum(whole * {number}) FILTER ({truth})", "arg_min_null({text}, id) FILTER ({truth})"),
        *("min(place)", "max(place) FILTER ({truth})", "arg_max_null({any}, place)"),
    ],
}
QUERIES = [
    "SELECT {any}, {truth}, items FROM r",
    "SELECT {any}, struct_pack(a := {text}) FROM r WHERE {truth}",
    "SELECT {key}, {aggregate} FROM r GROUP BY 1",
    "SELECT {key}, {key}, {key}, {aggregate} FROM r WHERE {truth} GROUP BY 1, 2, 3 HAVING count(*) < 3",
    "SELECT {aggregate}, {aggregate} FROM r WHERE {truth}",
    "SELECT id FROM r ORDER BY {any} DESC, {any} NULLS FIRST, id LIMIT 9 OFFSET 1",
    "SELECT id, {any} FROM r ORDER BY {any}, id DESC",
    "SELECT * FROM (SELECT id, {text} AS k, whole FROM r) JOIN (SELECT id, word AS k, whole FROM r) USING (k, whole)",
    "SELECT CASE WHEN {truth} THEN q END FROM (SELECT *, {number} AS q FROM r)",
    "SELECT id FROM (SELECT *, {number} AS q FROM r WHERE {truth}) WHERE q > 0 AND {truth}",
    "SELECT id FROM r JOIN (SELECT whole + 1 AS other FROM r) ON whole = other WHERE {truth}",
    "SELECT (SELECT {any} FROM r WHERE id = 3), * FROM (SELECT id FROM r), (SELECT {aggregate} FROM r)",
]


class Filler(dict):
    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def __missing__(self, kind):
        forms = FORMS[kind]
        plain = [form for form in forms if "{" not in form]
        form = self.rng.choice(plain if plain and self.rng.random() < self.depth / 3 else forms)
        return form.format_map(Filler(self.rng, self.depth + (1 if plain else 0)))


def some_rows(rng):
    count, nulls, edges = rng.choice([0, 1, 8, 40, 40]), rng.choice([0, 0.2]), rng.choice([0, 0, 0.05])

    def value(usual, unusual):
        return None if rng.random() < nulls else rng.choice(unusual if unusual and rng.random() < edges else usual)

    columns = {
        name: pa.array([value(usual, unusual) for _ in range(count + 3)], kind)
        for name, (kind, usual, unusual) in COLUMNS.items()
    }
    # These are distinct, and need both of their words. As doubles, many would be equal.
    places = [rng.choice([-1, 0, 2**55, 2**55 + 1]) * 2**64 + rng.choice([0, 2**63]) + n for n in range(count + 3)]
    columns["place"] = pa.array(map(Decimal, places), pa.decimal128(38, 0))
    rows = pa.table(columns | {"id": range(count + 3)}).slice(3)
    return pa.concat_tables([rows[:5], rows[5:]]) if rng.random() < 0.3 else rows


def shown(rows, sql):
    """As text, so that 0 differs from -0."""
    lines = [repr(row) for row in zip(*(column.to_pylist() for column in rows.columns), strict=True)]
    return rows.schema, lines if "ORDER BY" in sql else sorted(lines)


@pytest.mark.parametrize("seed", SEEDS)
def test_it_gives_duckdbs_answer_or_none(seed):
    rng, zone, outcomes = random.Random(seed), ["UTC", "Europe/Berlin"][seed % 2], Counter()
    database = Connection.in_memory().in_zone(zone)
    for template in QUERIES * 3:
        sql, feeds = template.format_map(Filler(rng, 0)), [some_rows(rng) for _ in range(5)]
        try:
            schema = database.query(sql, {"r": feeds[0][:0]}).schema
            program = program_for(sql, {"r": feeds[0].schema}, schema, database)
        except (SqlError, UnsupportedError):
            outcomes["unsupported"] += len(feeds)
            continue
        for rows in feeds:
            try:
                answer = program({"r": rows})
            except DeclinedError:
                outcomes["declined"] += 1
                continue
            try:
                expected = database.query(sql, {"r": rows})
            except SqlError as error:
                pytest.fail(f"{sql}: {error}")
            assert shown(answer, sql) == shown(expected, sql), sql
            outcomes["answered"] += 1
    assert outcomes["answered"] > outcomes.total() / 3, outcomes


def test_an_error_is_duckdbs_own_and_the_next_rows_are_answered():
    database, sql = Connection.in_memory(), "SELECT 6 / v FROM r"
    for divisor in (1, 2, 0, 0, 0, 3, 6, 2):
        rows = {"r": pa.table({"v": [divisor]})}
        if divisor:
            assert database.query_again(sql, rows).column(0).to_pylist() == [6 // divisor]
        else:
            with pytest.raises(SqlError, match="division by zero"):
                database.query_again(sql, rows)


def answers(sql, rows):
    """Return what a query gives each time, as DuckDB and then the evaluator are asked."""
    database, found = Connection.in_memory(), []
    database.query_again(sql, {"r": rows[:0]})
    for ask in (database.query, database.query_again):
        try:
            found.append(ask(sql, {"r": rows}).to_pylist())
        except SqlError as error:
            found.append(error.message)
    return found


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT CASE WHEN v > 1 THEN q END FROM (SELECT v, 10 / v AS q FROM r GROUP BY v)",
        "SELECT a.k FROM r AS a JOIN r AS b ON a.k = b.k WHERE 10 / a.v > 0",
        "SELECT k FROM (SELECT a.k, 10 / a.v AS q FROM r AS a JOIN r AS b ON a.k = b.k) WHERE q > 0",
    ],
)
def test_an_error_in_a_row_that_would_be_discarded_is_still_duckdbs(sql):
    assert answers(sql, pa.table({"k": [1, None], "v": [1, 0]})) == ["division by zero"] * 2


def test_a_join_that_would_copy_much_text_is_declined():
    sql, database = "SELECT sum(length(b.message)) FROM r AS a JOIN r AS b USING (k)", Connection.in_memory()
    rows = pa.table({"k": [1] * 1400, "message": ["x" * 1200] * 1400})
    program = program_for(sql, {"r": rows.schema}, database.query(sql, {"r": rows[:0]}).schema, database)
    assert program({"r": rows[:2]}).column(0).to_pylist() == [4800]
    with pytest.raises(DeclinedError):
        program({"r": rows})


def test_nested_coalesce_computes_each_argument_once():
    sql = f"SELECT {'coalesce(' * 40}v{''.join(f', k + {depth})' for depth in range(40))} AS c FROM r"
    assert answers(sql, pa.table({"k": [1, 5], "v": [None, 3]})) == [[{"c": 1}, {"c": 3}]] * 2
