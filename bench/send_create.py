"""How long `tailrace send --create` takes to study and rewrite a file, against one typed reading of it."""

import tempfile
import time
from pathlib import Path

import duckdb

from tailrace.cli.inputs import Input
from tailrace.cli.rewriting import rewritten
from tailrace.cli.sheets.opening import find_format
from tailrace.cli.studying import study

ROWS = 1_000_000
_TIME = "TIMESTAMP '2025-03-03' + to_seconds(range)"
_PRICE = "100 + range * 7919 % 900000 / 100"
FILES = {
    "plain CSV": (
        f"{_TIME} AS ts, 'S' || range % 500 AS symbol, round({_PRICE}, 2) AS price, range % 999 AS n",
        "HEADER",
    ),
    "CSV as a spreadsheet writes it": (
        f"strftime({_TIME}, '%d/%m/%Y') AS date, strftime({_TIME}, '%H:%M:%S') AS time, "
        f"translate(format('{{:,.2f}}', {_PRICE}), ',.', '.,') AS price, if(range % 50, (range % 999)::text, '?') AS n",
        "HEADER, DELIMITER ';'",
    ),
    "JSON Lines": (
        f"epoch_ms({_TIME}) AS ts, 'S' || range % 500 AS symbol, round({_PRICE}, 2) AS price, range % 999 AS n",
        "FORMAT json",
    ),
}


def main() -> None:
    """All times are CPU time, and DuckDB has one thread."""
    database = duckdb.connect(config={"threads": 1})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows")
        for name, (columns, options) in FILES.items():
            database.execute(f"COPY (SELECT {columns} FROM range({ROWS})) TO '{path}' ({options})")
            began = time.process_time()
            reader = "read_json" if "json" in options else "read_csv"
            database.execute(f"SELECT max(COLUMNS(*)) FROM {reader}('{path}', sample_size = -1)").fetchall()
            sniffed, source = time.process_time(), Input(path)
            sheet, proposal = study(source, find_format(source, {}), {}, None)
            studied = time.process_time()
            lines = sum(each.line_count for each in rewritten(sheet, proposal, print))
            done = time.process_time()
            assert lines == ROWS + 1 and proposal.time_column
            print(
                f"{name}: study {studied - sniffed:.2f} s and rewriting {done - studied:.2f} s for {ROWS:,} rows, "
                f"{(done - sniffed) / (sniffed - began):.1f} times DuckDB's sniffing and reading of all rows"
            )


if __name__ == "__main__":
    main()
