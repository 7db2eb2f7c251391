"""Asks Tailrace in standing queries over the stream `s`, which is fed the rows of `t` in three batches.

Row n is stamped n - 1 seconds after START. An error costs a query its tick, so a missing tick is that span's error.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tests.differential.answers import ALL_ROWS, EACH_ROW, PARTS, Answer, Failure, Result, Session, Span
from tests.differential.grammar import Expression
from tests.differential.one_time import Case, batches

START = "2025-01-01 00:00:0"
_END = "2025-01-01 00:00:10"
_ONE_WINDOW = "s < VISIBLE '10 seconds' ADVANCE '10 seconds' >"
_NO_TICK = Failure("00000", "no row came, and no warning")


@dataclass(frozen=True)
class Window:
    clause: str
    spans: list[Span]
    emits: str = "RSTREAM"


_LAST_FOUR = [(max(1, row - 3), row) for row, _ in EACH_ROW]
PANED = [
    Window("VISIBLE '3 seconds' ADVANCE '3 seconds'", PARTS),
    Window("VISIBLE '6 seconds' ADVANCE '2 seconds'", [(1, 2), (1, 4), (1, 6), (3, 8), (5, 9)]),
]
WINDOWS = [
    *PANED,
    Window("VISIBLE 4 ROWS", _LAST_FOUR, "ISTREAM"),
    Window("VISIBLE '3 seconds'", _LAST_FOUR),
    Window("VISIBLE UNBOUNDED", [(1, row) for row, _ in EACH_ROW], "ISTREAM"),
]


def can_stand(case: Case) -> bool:
    """Along a stream, OVER sees only earlier rows, and by definition leaves a failing row out of its frames."""
    sql = case.expression.sql
    if case.expression.shape == "over":
        return case.never_fails and "ORDER BY stamp" in sql and not sql.startswith("lead")
    return case.expression.shape != "constant" and bool(case.good_spans)


class Standing:
    """Up to `batch` expressions share a query. The small evaluator takes a query only if it can run all of them."""

    def __init__(self, session: Session, name: str, window: Window, batch: int) -> None:
        self._session = session
        self.name, self.window, self._batch = name, window, batch

    def spans(self, expression: Expression) -> list[Span]:
        if expression.shape == "aggregate":
            return self.window.spans
        return EACH_ROW if expression.shape in ("scalar", "over") else [ALL_ROWS]

    def answer(self, cases: Sequence[Case]) -> None:
        shared: dict[str, list[Case]] = {"scalar": [], "aggregate": []}
        queries: list[Sequence[Case]] = []
        for case in cases:
            if case.never_fails and case.expression.shape in shared:
                shared[case.expression.shape].append(case)
            else:
                queries.append([case])
        for alike in shared.values():
            queries += batches(alike, self._batch)
        while queries:
            self._run(queries)
            spoiled = [query for query in queries if len(query) > 1 and query[0].got.spans(failing=True)]
            queries = [half for query in spoiled for half in (query[: len(query) // 2], query[len(query) // 2 :])]

    def _run(self, queries: Sequence[Sequence[Case]]) -> None:
        session = self._session
        session.run("TRUNCATE s")
        declared = [session.ask(f"DECLARE q{n} CURSOR FOR {self._sql(query)}") for n, query in enumerate(queries)]
        for low, high in PARTS:
            session.run(f"INSERT INTO s SELECT * FROM t WHERE id BETWEEN {low} AND {high} ORDER BY id")
        session.run(f"ADVANCE STREAM s TO '{_END}'")
        for number, (query, result) in enumerate(zip(queries, declared, strict=True)):
            session.warnings.clear()
            if isinstance(result, Result):
                result = session.ask(f"FETCH ALL FROM q{number} WITH (TIMEOUT '0 s')")
            for index, case in enumerate(query):
                case.got = self._read(case.expression, result, index)
        session.run("CLOSE ALL")

    def _sql(self, cases: Sequence[Case]) -> str:
        shape = cases[0].expression.shape
        if shape == "query":
            return cases[0].expression.sql.replace("@rows", _ONE_WINDOW)
        listed = ", ".join(f"{case.expression.sql} AS c{index}" for index, case in enumerate(cases))
        if shape == "aggregate":
            return f"SELECT {self.window.emits} min(id), max(id), {listed} FROM s < {self.window.clause} >"
        return f"SELECT id, id AS last_id, {listed} FROM s"

    def _read(self, expression: Expression, result: Result | Failure, index: int) -> Answer:
        spans, warnings = self.spans(expression), self._session.warnings
        if isinstance(result, Failure):
            return Answer(dict.fromkeys(spans, result))
        if expression.shape == "query":
            return Answer({ALL_ROWS: warnings[0]}) if warnings else result.as_one_cell()
        cells = {(int(row[0]), int(row[1])): row[2 + index] for row in result.rows if row[0]}
        failures = itertools.chain(warnings, itertools.repeat(warnings[-1] if warnings else _NO_TICK))
        return Answer(
            {span: cells[span] if span in cells else next(failures) for span in spans}, result.type_oids[2 + index]
        )
