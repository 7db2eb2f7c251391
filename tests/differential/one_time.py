"""Asks Tailrace in one-time queries over the table `t`, with many expressions in a SELECT."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tests.differential.answers import ALL_ROWS, EACH_ROW, PARTS, Answer, Failure, Result, Session, Span, whole_answer
from tests.differential.grammar import Expression

_BATCH = 10


@dataclass
class Case:
    expression: Expression
    wanted: Answer
    got: Answer = field(default_factory=Answer)

    @property
    def good_spans(self) -> list[Span]:
        return self.wanted.spans(failing=False)

    @property
    def never_fails(self) -> bool:
        return not self.wanted.spans(failing=True)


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
        """Fill in `got` for the spans that have a value in PostgreSQL, and for one that has none."""
        batched: dict[str, list[Case]] = {"scalar": [], "constant": [], "aggregate": []}
        for case in cases:
            shape = case.expression.shape
            if shape not in batched:
                case.got = whole_answer(self._session, case.expression)
                continue
            if case.never_fails or (shape == "scalar" and case.good_spans):
                batched[shape].append(case)
            elif case.good_spans:
                self._alone(case, case.good_spans)
            if failing := case.wanted.spans(failing=True):
                self._alone(case, [failing[len(case.expression.sql) % len(failing)]])
        for alike in batched.values():
            for batch in batches(alike, _BATCH):
                self._together(batch)

    def _together(self, cases: Sequence[Case]) -> None:
        """CASE keeps each expression from the rows on which PostgreSQL fails."""
        columns = [
            each.expression.sql
            if each.never_fails
            else f"CASE WHEN id IN ({_ids(each.good_spans)}) THEN {each.expression.sql} END"
            for each in cases
        ]
        result = self._select(cases[0].expression.shape, columns, "")
        if isinstance(result, Result):
            for index, case in enumerate(cases):
                _record(case, case.good_spans, result, index)
        elif len(cases) > 1:
            self._together(cases[: len(cases) // 2])
            self._together(cases[len(cases) // 2 :])
        else:
            self._find_failing_spans(cases[0], result)

    def _find_failing_spans(self, case: Case, failure: Failure) -> None:
        spans = case.good_spans
        self._alone(case, spans)
        if not any(isinstance(case.got.cells[span], Failure) for span in spans):
            case.got.cells[spans[0]] = Failure(failure.sqlstate, f"{failure.message} (only with the other rows there)")

    def _alone(self, case: Case, spans: Sequence[Span]) -> None:
        shape, columns = case.expression.shape, [case.expression.sql]
        result = self._select(shape, columns, f"WHERE id IN ({_ids(spans)})")
        if isinstance(result, Result):
            _record(case, spans, result, 0)
        elif len(spans) == 1 or isinstance(self._select(shape, columns, "WHERE id < 0"), Failure):
            case.got.cells |= dict.fromkeys(spans, result)
        else:
            for span in spans:
                self._alone(case, [span])

    def _select(self, shape: str, columns: Sequence[str], where: str) -> Result | Failure:
        """Each row starts with its span."""
        listed = ", ".join(f"{column} AS c{index}" for index, column in enumerate(columns))
        if shape == "constant":
            return self._session.ask(f"SELECT {ALL_ROWS[0]}, {ALL_ROWS[1]}, {listed}")
        if shape == "scalar":
            return self._session.ask(f"SELECT id, id AS last_id, {listed} FROM t {where}")
        groups = "GROUP BY part" if self._is_grouped else ""
        return self._session.ask(f"SELECT min(id), max(id), {listed} FROM t {where} {groups}")


def _record(case: Case, spans: Sequence[Span], result: Result, index: int) -> None:
    cells = {(int(row[0]), int(row[1])): row[2 + index] for row in result.rows}
    case.got.cells |= {span: cells.get(span, "(no row)") for span in spans}
    case.got.type_oid = result.type_oids[2 + index]
