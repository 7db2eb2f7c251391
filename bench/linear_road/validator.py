"""Checking every answer against expected.sql, and its time against its deadline."""

from pathlib import Path
from typing import NamedTuple

import duckdb

from bench.linear_road import traffic

ANSWERS = {
    "toll_notices": (5, "vid", {"mean_speed": "double", "toll": "bigint"}),
    "accident_alerts": (5, "vid", {"accident_seg": "integer"}),
    "balances": (5, "qid", {"balance": "bigint"}),
    "daily_spending": (10, "qid", {"tolls": "bigint"}),
    "travel_times": (30, "qid", {"seconds": "bigint", "tolls": "bigint"}),
}
"""For each: its deadline in seconds, what it answers besides a time, and its values."""
_TABLES = """
    CREATE TABLE toll_history (vid integer, day integer, xway integer, tolls integer);
    CREATE TABLE usual_traffic (xway int, dow int, hour int, dir int, seg int, speed int, toll int);
"""
_XWAYS_AT_ONCE = 8


class Verdict(NamedTuple):
    """`wrong` counts the missing, the surplus and the different. `telling` counts those whose last value is not 0."""

    answers: int
    telling: int
    wrong: int


def validate(folder, xways, with_past):
    """The folder has the input as road.parquet, and each answer as CSV. Vehicles keep to their expressways."""
    with duckdb.connect(config={"temp_directory": str(folder / "spill"), "preserve_insertion_order": False}) as batch:
        history = traffic.history(
            xways, with_past, f"v IN (SELECT vid FROM '{folder / 'road.parquet'}' WHERE type = 3)"
        )
        batch.execute(f"SET enable_progress_bar = false; SET integer_division = true; {_TABLES}")
        batch.execute(history)
        for name, (_, key, values) in ANSWERS.items():
            columns = {"time": "integer", key: "integer", **values}
            found = f"read_csv('{folder / name}.csv', columns = {columns}, auto_detect = false)"
            batch.execute(f"CREATE TABLE found_{name} AS FROM {found}")
            batch.execute(f"CREATE TABLE wanted_{name} AS FROM found_{name} LIMIT 0")
        for first in range(0, xways, _XWAYS_AT_ONCE):
            own = f"vid % {xways} BETWEEN {first} AND {first + _XWAYS_AT_ONCE - 1}"
            batch.execute(f"CREATE OR REPLACE TABLE road AS FROM '{folder / 'road.parquet'}' WHERE {own}")
            batch.execute(Path(__file__).with_name("expected.sql").read_text())
            batch.execute("".join(f"INSERT INTO wanted_{name} FROM {name};" for name in ANSWERS))
        return {name: _compare(batch, name) for name in ANSWERS}


def _compare(batch, name):
    _, key, values = ANSWERS[name]
    same = " AND ".join(f"abs(found.{each} - wanted.{each}) < 1e-5" for each in values)
    [(wanted, telling, found, right)] = batch.sql(f"""
        SELECT count(*), count(*) FILTER ({list(values)[-1]} <> 0), (SELECT count(*) FROM found_{name}),
            (SELECT count(*) FROM wanted_{name} wanted
             SEMI JOIN found_{name} found ON (found.time, found.{key}) = (wanted.time, wanted.{key}) AND {same})
        FROM wanted_{name}
    """).fetchall()
    return Verdict(wanted, telling, max(wanted, found) - right)
