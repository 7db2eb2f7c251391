"""Values, names, types and SQLSTATEs, against what a real PostgreSQL 15 answered.

Each line of a file in `postgres/` is a statement. To record the answers of a database in the C.UTF-8 locale:

    python -m tests.test_postgres_answers DSN [TOPIC ...]
"""

import json
import sys
from pathlib import Path

import psycopg
import pytest

from tests.harness import text_rows

FOLDER = Path(__file__).parent / "postgres"
TOPICS = sorted(path.stem for path in FOLDER.glob("*.sql"))


def statements(topic):
    return [line for line in (FOLDER / f"{topic}.sql").read_text().splitlines() if line and not line.startswith("--")]


def answer(connection, statement):
    try:
        cursor = connection.execute(statement)
    except psycopg.Error as error:
        return {"sqlstate": error.sqlstate}
    return {
        "columns": [[each.name, each.type_code] for each in cursor.description],
        "rows": [*map(list, text_rows(cursor))],
    }


@pytest.mark.parametrize("topic", TOPICS)
def test_every_statement_gets_the_recorded_answer(sql, topic):
    recorded = dict(map(json.loads, (FOLDER / f"{topic}.jsonl").read_text().splitlines()))
    answers = [(statement, recorded[statement], answer(sql, statement)) for statement in statements(topic)]
    faults = [f"{statement}\n  wanted {wanted}\n  got    {got}" for statement, wanted, got in answers if got != wanted]
    assert not faults, "\n".join(faults)


if __name__ == "__main__":
    with psycopg.connect(sys.argv[1], autocommit=True, options="-c TimeZone=UTC") as postgres:
        for name in sys.argv[2:] or TOPICS:
            lines = [json.dumps([statement, answer(postgres, statement)]) + "\n" for statement in statements(name)]
            (FOLDER / f"{name}.jsonl").write_text("".join(lines))
