"""Values, names, types and SQLSTATEs, against what a real PostgreSQL 15 answered."""

import json
import math
import sys
from pathlib import Path

import psycopg
import pytest

from tests.harness import text_rows

FOLDER = Path(__file__).parent / "postgres"
STATEMENTS = [line for line in (FOLDER / "expressions.sql").read_text().splitlines() if not line.startswith("--")]
NUMERIC = 1700


def answer(connection, statement):
    try:
        cursor = connection.execute(statement)
    except psycopg.Error as error:
        return {"sqlstate": error.sqlstate}
    return {
        "columns": [[each.name, each.type_code] for each in cursor.description],
        "rows": [*map(list, text_rows(cursor))],
    }


def as_number(text, oid):
    """A numeric may have other trailing zeros, and a quotient has fewer digits."""
    return pytest.approx(float(text), rel=1e-15) if oid == NUMERIC and text and math.isfinite(float(text)) else text


def test_every_statement_gets_the_recorded_answer(sql):
    recorded, faults = dict(map(json.loads, (FOLDER / "answers.jsonl").read_text().splitlines())), []
    for statement in STATEMENTS:
        expected, got = recorded[statement], answer(sql, statement)
        if (
            "rows" not in expected
            or expected["columns"] != got.get("columns")
            or len(expected["rows"]) != len(got["rows"])
        ):
            faults += [(statement, expected, got)] * (got != expected)
            continue
        for theirs, ours in zip(expected["rows"], got["rows"], strict=True):
            for (name, oid), right, text in zip(expected["columns"], theirs, ours, strict=True):
                if text != right and not (oid == NUMERIC and text and as_number(right, oid) == float(text)):
                    faults.append((statement, name, right, text))
    assert not faults, "\n".join(map(str, faults))


if __name__ == "__main__":
    with psycopg.connect(sys.argv[1], autocommit=True, options="-c TimeZone=UTC") as postgres:
        lines = [json.dumps([statement, answer(postgres, statement)]) + "\n" for statement in STATEMENTS]
    (FOLDER / "answers.jsonl").write_text("".join(lines))
