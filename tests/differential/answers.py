"""What a server answers for an expression, and how PostgreSQL is asked.

A **span** is a range of row ids for which an expression has one value: a row, a group, or a window's rows.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import psycopg

from tests.differential.grammar import Expression
from tests.harness import text_rows

Span = tuple[int, int]
ROW_COUNT = 9
EACH_ROW = [(row, row) for row in range(1, ROW_COUNT + 1)]
ALL_ROWS = (1, ROW_COUNT)
PARTS = [(1, 3), (4, 6), (7, 9)]


@dataclass(frozen=True)
class Failure:
    sqlstate: str
    message: str
    text_from_there: str = ""
    """The rest of the statement, from where the error points."""

    def __str__(self) -> str:
        return f"ERROR {self.sqlstate} {self.message}"


Cell = str | Failure | None


@dataclass
class Answer:
    cells: dict[Span, Cell] = field(default_factory=dict)
    type_oid: int | None = None

    def spans(self, failing: bool) -> list[Span]:
        return [span for span, cell in self.cells.items() if isinstance(cell, Failure) == failing]


@dataclass(frozen=True)
class Result:
    rows: list[tuple[str | None, ...]]
    type_oids: list[int]

    def as_one_cell(self) -> Answer:
        return Answer({ALL_ROWS: "; ".join("|".join(map(str, row)) for row in self.rows)}, self.type_oids[-1])


class Session:
    """A connection whose errors are values. A lost connection is an error of the statement that lost it."""

    def __init__(self, connect: Callable[[], psycopg.Connection]) -> None:
        self._connect = connect
        self.zone = "UTC"
        self.warnings: list[Failure] = []
        self._open()

    def _open(self) -> None:
        self._connection = self._connect()
        self._connection.add_notice_handler(self._note)
        self.run("SET statement_timeout = '20s'")
        self.set_zone(self.zone)

    def _note(self, notice: psycopg.errors.Diagnostic) -> None:
        if notice.severity_nonlocalized == "WARNING":
            self.warnings.append(Failure(notice.sqlstate, notice.message_primary))

    def set_zone(self, zone: str) -> None:
        self.zone = zone
        self.run(f"SET TimeZone = '{zone}'")

    def run(self, sql: str) -> None:
        self._connection.execute(sql, prepare=False)

    def ask(self, sql: str) -> Result | Failure:
        try:
            cursor = self._connection.execute(sql, prepare=False)
        except psycopg.Error as error:
            position = error.diag.statement_position
            rest = sql[int(position) - 1 :] if position else ""
            failure = Failure(error.sqlstate or "08006", str(error).partition("\n")[0], rest)
            if self._connection.closed:
                self._open()
            return failure
        result = cursor.pgresult
        return Result(text_rows(cursor), [result.ftype(column) for column in range(result.nfields)])

    def copy(self, target: str, rows: Iterable[Sequence[str | None]]) -> None:
        with self._connection.cursor().copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def close(self) -> None:
        self._connection.close()


def whole_answer(session: Session, expression: Expression) -> Answer:
    """Ask for a query or a window function, of which one bad row fails all."""
    if expression.shape == "query":
        result = session.ask(expression.sql.replace("@rows", "t"))
        return Answer({ALL_ROWS: result}) if isinstance(result, Failure) else result.as_one_cell()
    result = session.ask(f"SELECT id, {expression.sql} FROM t")
    if isinstance(result, Failure):
        return Answer(dict.fromkeys(EACH_ROW, result))
    return Answer({(int(row), int(row)): cell for row, cell in result.rows}, result.type_oids[1])


def fails(postgres: Session, scalar: Expression, span: Span) -> bool:
    return isinstance(postgres.ask(f"SELECT {scalar.sql} FROM t WHERE id BETWEEN {span[0]} AND {span[1]}"), Failure)


def reference(postgres: Session, expression: Expression, spans: Sequence[Span]) -> Answer:
    """Return PostgreSQL's value or error for each span."""
    if expression.shape in ("query", "over"):
        return whole_answer(postgres, expression)

    def ask(some: Sequence[Span]) -> Result | Failure:
        value = f"SELECT {expression.sql} FROM t WHERE id BETWEEN low AND high"
        if expression.shape == "constant":
            return postgres.ask(f"SELECT {expression.sql}")
        return postgres.ask(f"SELECT ({value}) FROM (VALUES {', '.join(map(str, some))}) spans(low, high)")

    if isinstance(result := ask(spans), Result):
        return Answer({span: row[0] for span, row in zip(spans, result.rows, strict=True)}, result.type_oids[0])
    answer = Answer()
    for span in spans:
        if isinstance(result := ask([span]), Failure):
            answer.cells[span] = result
        else:
            answer.cells[span], answer.type_oid = result.rows[0][0], result.type_oids[0]
    return answer
