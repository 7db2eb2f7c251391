"""Asks Tailrace in one-time queries over the table `t`, with many expressions in a SELECT."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from tests.differential.answers import ALL_ROWS, EACH_ROW, PARTS, Answer, Failure, Result, Session, Span, whole_answer
from tests.differential.grammar import Expression

_BATCH = 16


@dataclass
class Case:
    expression: Expression
    wanted: Answer
    got: Answer = field(default_factory=Answer)
    failing_span: Span | None = None
    """One on which PostgreSQL fails, to be tried in a one-time query of its own."""
    fails_only_in_case: bool = False
    """True if its good rows pass when WHERE picks them, but not when CASE does."""

    @property
    def good_spans(self) -> list[Span]:
        return self.wanted.spans(failing=False)

    @property
    def never_fails(self) -> bool:
        return not self.wanted.spans(failing=True)

    @property
    def guarded_sql(self) -> str:
        """CASE keeps the expression from the rows on which PostgreSQL fails."""
        sql = self.expression.sql
        return sql if self.never_fails else f"CASE WHEN id IN ({_ids(self.good_spans)}) THEN {sql} END"


def batches(cases: Sequence[Case], size: int) -> list[Sequence[Case]]:
    return [cases[start : start + size] for start in range(0, len(cases), size)]


def _ids(spans: Sequence[Span]) -> str:
    return ", ".join(str(row) for low, high in spans for row in range(low, high + 1))


class OneTime:
    name = "one-time"

    def __init__(self, session: Session, is_grouped: bool) -> None:
        self._session = session
        self._is_grouped = is_grouped

    def spans(self, expression: Expression) -> list[Span]:
        if expression.shape == "aggregate" and self._is_grouped:
            return PARTS
        return EACH_ROW if expression.shape in ("scalar", "over") else [ALL_ROWS]

    def answer(self, cases: Sequence[Case]) -> None:
        """Fill in `got` for the spans that have a value in PostgreSQL, and for its `failing_span`."""
        batched: dict[str, list[Case]] = {"scalar": [], "constant": [], "aggregate": [], "over": []}
        for case in cases:
            shape = case.expression.shape
            if shape == "query" or (shape == "over" and not case.never_fails):
                case.got = whole_answer(self._session, case.expression)
                continue
            has_all_spans = len(case.wanted.cells) == len(self.spans(case.expression))
            if has_all_spans and (case.never_fails or (shape == "scalar" and case.good_spans)):
                batched[shape].append(case)
            elif case.good_spans:
                self._alone(case, case.good_spans)
            if case.failing_span:
                self._alone(case, [case.failing_span])
        for alike in batched.values():
            for batch in batches(alike, _BATCH):
                self._together(batch)

    def _together(self, cases: Sequence[Case]) -> None:
        result = self._select(cases[0].expression.shape, [case.guarded_sql for case in cases], "")
        if isinstance(result, Result):
            for index, case in enumerate(cases):
                _record(case, case.good_spans, result, index)
        elif len(cases) > 1:
            for some in _split(cases, result):
                self._together(some)
        elif cases[0].expression.shape == "over":
            cases[0].got = Answer(dict.fromkeys(EACH_ROW, result))
        else:
            self._find_failing_spans(cases[0], result)

    def _find_failing_spans(self, case: Case, failure: Failure) -> None:
        spans = case.good_spans
        if failure.text_from_there:
            case.got.cells |= dict.fromkeys(spans, failure)
            return
        self._alone(case, spans)
        if not any(isinstance(case.got.cells[span], Failure) for span in spans):
            case.got.cells[spans[0]], case.fails_only_in_case = failure, True

    def _alone(self, case: Case, spans: Sequence[Span]) -> None:
        shape, columns = case.expression.shape, [case.expression.sql]
        result = self._select(shape, columns, f"WHERE id IN ({_ids(spans)})")
        if isinstance(result, Result):
            _record(case, spans, result, 0)
        elif len(spans) == 1 or result.text_from_there or self._fails_on_no_rows(shape, columns):
            case.got.cells |= dict.fromkeys(spans, result)
        else:
            for span in spans:
                self._alone(case, [span])

    def _fails_on_no_rows(self, shape: str, columns: Sequence[str]) -> bool:
        return isinstance(self._select(shape, columns, "WHERE id < 0"), Failure)

    def _select(self, shape: str, columns: Sequence[str], where: str) -> Result | Failure:
        """Each row starts with its span."""
        listed = ", ".join(f"{column} AS c{index}" for index, column in enumerate(columns))
        if shape == "constant":
            return self._session.ask(f"SELECT {ALL_ROWS[0]}, {ALL_ROWS[1]}, {listed}")
        if shape in ("scalar", "over"):
            return self._session.ask(f"SELECT id, id AS last_id, {listed} FROM t {where}")
        groups = "GROUP BY part" if self._is_grouped else ""
        return self._session.ask(f"SELECT min(id), max(id), {listed} FROM t {where} {groups}")


def _split(cases: Sequence[Case], failure: Failure) -> list[Sequence[Case]]:
    """Set apart the column that an error points at, or else halve."""
    if label := re.search(r" AS c(\d+)", failure.text_from_there):
        index = int(label[1])
        return [[cases[index]], [*cases[:index], *cases[index + 1 :]]]
    return [cases[: len(cases) // 2], cases[len(cases) // 2 :]]


def _record(case: Case, spans: Sequence[Span], result: Result, index: int) -> None:
    cells = {(int(row[0]), int(row[1])): row[2 + index] for row in result.rows}
    case.got.cells |= {span: cells.get(span, "(no row)") for span in spans}
    case.got.type_oid = result.type_oids[2 + index]
