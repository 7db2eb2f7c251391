"""Writes `tailrace/functions/characters.json` from a PostgreSQL in the C.UTF-8 locale, which asks its C library.

python -m tests.postgres.characters DSN
"""

import json
import sys
from pathlib import Path

import psycopg

from tailrace import functions

CHARACTERS = "(SELECT n, chr(n) AS c FROM generate_series(1, 1114111) n WHERE n NOT BETWEEN 55296 AND 57343) AS every"
RANGES = f"""SELECT min(n), max(n) FROM (SELECT n, n - row_number() OVER (ORDER BY n) AS run FROM {CHARACTERS}
WHERE c ~ %s) AS members GROUP BY run ORDER BY 1"""

if __name__ == "__main__":
    with psycopg.connect(sys.argv[1]) as postgres:
        tables = {
            name: postgres.execute(RANGES, [f"[[:{name}:]]"]).fetchall()
            for name in ("alpha", "lower", "upper", "print", "space")
        }
        for case in ("lower", "upper"):
            pairs = f"SELECT n, ascii({case}(c)) FROM {CHARACTERS} WHERE {case}(c) <> c ORDER BY n"
            tables[f"to {case}"] = postgres.execute(pairs).fetchall()
    lines = (f'"{name}":{json.dumps(pairs, separators=(",", ":"))}' for name, pairs in tables.items())
    (Path(functions.__file__).parent / "characters.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
