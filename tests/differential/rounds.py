"""Runs rounds against a PostgreSQL and a Tailrace server of its own, and shrinks what it finds."""

import contextlib
import os
import random
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psycopg

from tests.differential.answers import ALL_ROWS, EACH_ROW, Cell, Failure, Session, Span, fails, reference
from tests.differential.grammar import Expression, Generator
from tests.differential.judge import BOTH_FAIL, DIFFERS, REFUSED, SAME, Verdict, judge
from tests.differential.one_time import Case, OneTime
from tests.differential.report import BROKEN, NOT_STORED, OTHER_SQLSTATE, OTHER_TYPE, Report
from tests.differential.standing import PANED, START, WINDOWS, Standing, can_stand
from tests.differential.values import COLUMNS, ZONES, quoted
from tests.far_ends.postgres import Cluster
from tests.harness import Server

ROUND_SIZE = 500
_NULL_SHARE, _INHERITED_SHARE = 0.1, 0.2
_KEYS = {"id": "integer", "part": "integer", "stamp": "timestamp"}
_SQL_TYPES = _KEYS | {name: domain.sql_type for name, domain in COLUMNS.items()}
Way = OneTime | Standing


@dataclass(frozen=True)
class Options:
    seed: int
    count: int
    topics: Sequence[str] = ()
    standing_share: float = 0.05
    evaluator_share: float = 0.02

    @property
    def rounds(self) -> range:
        return range(-(-self.count // ROUND_SIZE))


@dataclass(frozen=True)
class Servers:
    postgres: Session
    tailrace: Session
    evaluated: Path
    """The file that evaluator_spy.py writes."""


@contextlib.contextmanager
def servers() -> Iterator[Servers]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shutil.copy(Path(__file__).with_name("evaluator_spy.py"), folder / "sitecustomize.py")
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        cluster = Cluster(stack, "-c", "jit=off")
        server = stack.enter_context(Server(folder, prefix=["env", f"PYTHONPATH={path}"]))
        connect = partial(psycopg.connect, cluster.url(), autocommit=True)
        postgres = stack.enter_context(contextlib.closing(Session(connect)))
        tailrace = stack.enter_context(contextlib.closing(Session(server.connect)))
        columns = ", ".join(f"{name} {sql_type}" for name, sql_type in _SQL_TYPES.items())
        for session in (postgres, tailrace):
            session.run(f"CREATE TABLE t ({columns})")
        tailrace.run(f"CREATE STREAM s ({columns.replace('stamp timestamp', 'stamp timestamp CQTIME', 1)})")
        yield Servers(postgres, tailrace, folder / "evaluated")


def run(options: Options, numbers: Sequence[int]) -> Report:
    """A round that breaks a server is reported, and the rest go on with new servers."""
    report, waiting = Report(), list(numbers)
    while waiting:
        with servers() as pair:
            unstorable = _unstorable(pair, report if waiting[0] == 0 else Report())
            try:
                while waiting:
                    number = waiting.pop(0)
                    Round(pair, options, number, unstorable, report).run()
            except psycopg.Error as error:
                report.add(BROKEN, str(error).partition("\n")[0], f"round {number}")
    return report


def _unstorable(pair: Servers, report: Report) -> set[tuple[str, str]]:
    """Return the columns and values that Tailrace refuses to store. They are reported once, and stay as literals."""
    found = set()

    def store(name: str, values: list[str]) -> None:
        try:
            pair.tailrace.copy(f"t ({name})", [[value] for value in values])
        except psycopg.Error as error:
            if len(values) == 1:
                found.add((name, values[0]))
                report.add(NOT_STORED, f"{quoted(values[0])} as {_SQL_TYPES[name]}", error.diag.message_primary)
            else:
                store(name, values[: len(values) // 2])
                store(name, values[len(values) // 2 :])

    for name, domain in COLUMNS.items():
        if domain.sql_type != "text":
            store(name, domain.values)
    return found


class Round:
    def __init__(
        self, pair: Servers, options: Options, number: int, unstorable: set[tuple[str, str]], report: Report
    ) -> None:
        self._pair, self._options, self._report = pair, options, report
        self._size = min(ROUND_SIZE, options.count - number * ROUND_SIZE)
        self._rng = rng = random.Random(f"{options.seed} {number}")
        self._zone = rng.choice(ZONES)
        self._rows = {row: self._row(row, unstorable) for row, _ in EACH_ROW}
        self._generator = Generator(random.Random(rng.random()), options.topics)
        self._one_time = OneTime(pair.tailrace, is_grouped=rng.random() < 0.7)

    def _row(self, row: int, unstorable: set[tuple[str, str]]) -> dict[str, str | None]:
        """Later rows are more awkward, so that some groups and windows have only usual values."""
        values: dict[str, str | None] = {"id": str(row), "part": str((row - 1) // 3), "stamp": f"{START}{row - 1}"}
        for name, domain in COLUMNS.items():
            value = domain.draw(self._rng, awkward_share=(0.25, 0.05, 0.55)[(row - 1) // 3])
            values[name] = None if self._rng.random() < _NULL_SHARE or (name, value) in unstorable else value
        return values

    def run(self) -> None:
        self.load()
        cases = self._draw()
        passed = [case for case in self._compare(self._one_time, cases) if can_stand(case)]
        self._in_standing_queries(passed)
        self._through_the_evaluator(passed)

    def load(self) -> None:
        for session in (self._pair.postgres, self._pair.tailrace):
            session.set_zone(self._zone)
            session.run("TRUNCATE t")
            session.copy("t", [list(row.values()) for row in self._rows.values()])

    def _draw(self) -> list[Case]:
        """Bare literals can leave a call ambiguous. What PostgreSQL rejects for its types is drawn again."""
        cases: list[Case] = []
        while len(cases) < self._size:
            case = self._case(self._one_time, self._generator.expression())
            if _is_ill_typed(case):
                self._report.counts["drawn again, as ill-typed"] += 1
            else:
                case.failing_span = self._failing_span(case)
                cases.append(case)
        return cases

    def _failing_span(self, case: Case) -> Span | None:
        """Each costs a query. An error that only comes up from a part is tried less often, as parts are roots too."""
        failing = case.wanted.spans(failing=True)
        self._rng.shuffle(failing)
        parts = [each for each in case.expression.arguments if each.form]
        for span in failing:
            if not any(fails(self._pair.postgres, part, span) for part in parts):
                return span
        return failing[0] if failing and (not case.good_spans or self._rng.random() < _INHERITED_SHARE) else None

    def _case(self, way: Way, expression: Expression) -> Case:
        return Case(expression, reference(self._pair.postgres, expression, way.spans(expression)))

    def _in_standing_queries(self, passed: list[Case]) -> None:
        """Aggregates and the like have the most code of their own there, so up to half of the share is theirs."""
        count = round(self._options.standing_share * self._size)
        others = [case for case in passed if case.expression.shape != "scalar"]
        scalars = [case for case in passed if case.expression.shape == "scalar"]
        others = others[: max(count // 2, count - len(scalars))]
        way = Standing(self._pair.tailrace, "standing", self._rng.choice(WINDOWS), batch=8)
        self._compare(way, [self._case(way, case.expression) for case in (others + scalars)[:count]])

    def _through_the_evaluator(self, passed: list[Case]) -> None:
        """The evaluator knows operators and few functions, so it is offered the expressions with the fewest calls."""
        count = round(self._options.evaluator_share * self._size)
        way = Standing(self._pair.tailrace, "evaluator", self._rng.choice(PANED), batch=1)
        offered = sorted((case.expression for case in passed), key=_unlikely_parts)
        aggregates = [each for each in offered if each.shape == "aggregate"]
        scalars = [each for each in offered if each.shape == "scalar"]
        aggregates = aggregates[: max(count // 5, count - len(scalars))]
        for name, module, chosen in (
            ("aggregates", "panes", aggregates),
            ("expressions", "evaluation", scalars[: count - len(aggregates)]),
        ):
            cases = [self._case(way, each) for each in chosen]
            self._pair.evaluated.write_text("")
            way.answer(cases)
            answered = self._pair.evaluated.read_text().split().count(module)
            self._report.counts[f"{name} that the evaluator really answered"] += answered
            self._judge(way, cases)

    def _compare(self, way: Way, cases: list[Case]) -> list[Case]:
        way.answer(cases)
        return self._judge(way, cases)

    def _judge(self, way: Way, cases: list[Case]) -> list[Case]:
        """Report on each case, and return those that passed."""
        passed = []
        for case in cases:
            verdict = judge(self._pair.postgres, case)
            self._report.outcomes[way.name][verdict.outcome] += 1
            self._report.counts["the same within a tolerance"] += verdict.is_tolerated
            if verdict.outcome in (SAME, BOTH_FAIL):
                passed.append(case)
                if way is self._one_time:
                    self._note_types_and_sqlstates(case)
                continue
            culprit, found = self._shrunk(way, case, verdict)
            got = culprit.got.cells[found.span]
            name = culprit.expression.name + (f"  [{got.sqlstate}]" if isinstance(got, Failure) else "")
            where = "" if way is self._one_time else f"{way.name}: "
            if culprit.fails_only_in_case:
                name = "a row that CASE leaves out"
            self._report.add(verdict.outcome, where + name, self._example(way, culprit, found.span))
        return passed

    def _note_types_and_sqlstates(self, case: Case) -> None:
        wanted, got = case.wanted, case.got
        if wanted.type_oid and got.type_oid and wanted.type_oid != got.type_oid:
            names = f"{_type_name(got.type_oid)} for {_type_name(wanted.type_oid)}"
            self._report.add(OTHER_TYPE, names, case.expression.sql)
        for span in got.spans(failing=True):
            if got.cells[span].sqlstate != wanted.cells[span].sqlstate:
                states = f"{got.cells[span].sqlstate} for {wanted.cells[span].sqlstate}"
                self._report.add(OTHER_SQLSTATE, states, self._example(self._one_time, case, span))
                break

    def _shrunk(self, way: Way, case: Case, verdict: Verdict) -> tuple[Case, Verdict]:
        """Go down to the smallest part that is at fault by itself, on the same rows."""
        low, high = ALL_ROWS if case.expression.shape == "over" else verdict.span
        for argument in sorted(case.expression.arguments, key=lambda each: each.form is None):
            if argument.form is None and not argument.is_column and "::" not in argument.text:
                continue
            asker = self._one_time if argument.shape == "constant" else way
            spans = [span for span in asker.spans(argument) if low <= span[0] <= high or not argument.columns]
            part = Case(argument, reference(self._pair.postgres, argument, spans))
            part.failing_span = next(iter(part.wanted.spans(failing=True)), None)
            asker.answer([part])
            part.got.cells = {span: cell for span, cell in part.got.cells.items() if span in spans}
            found = judge(self._pair.postgres, part)
            if found.outcome == DIFFERS or found.outcome == verdict.outcome == REFUSED:
                return self._shrunk(asker, part, found)
        return case, verdict

    def _example(self, way: Way, case: Case, span: Span) -> str:
        expression = case.expression
        sql = expression.sql if expression.shape == "query" else f"SELECT {expression.sql}"
        if case.fails_only_in_case:
            sql = f"SELECT {case.guarded_sql}"
        if expression.shape != "constant":
            names = [key for key in _KEYS if re.search(rf"\b{key}\b", sql)] + sorted(expression.columns) or ["id"]
            low, high = ALL_ROWS if expression.shape == "over" or case.fails_only_in_case else span
            rows = ", ".join(self._values(row, names, is_typed=row == low) for row in range(low, high + 1))
            sql = sql.replace("@rows", "t") if expression.shape == "query" else f"{sql} FROM t"
            sql = f"WITH t({', '.join(names)}) AS (VALUES {rows}) {sql}"
        if self._zone != "UTC" and re.search("timestamptz|to_timestamp|ZONE|date", sql):
            sql = f"SET TimeZone = '{self._zone}'; {sql}"
        place = f"row {span[0]}: " if expression.shape == "over" else ""
        if isinstance(way, Standing) and expression.shape == "aggregate":
            place = f"< {way.window.clause} >, ids {span[0]} to {span[1]}: "
        return f"{sql};\n  -- {place}{_contrast(case.wanted.cells[span], case.got.cells[span])}"

    def _values(self, row: int, names: list[str], is_typed: bool) -> str:
        """Later rows of a VALUES take the first one's type, but not its precision or length."""
        cells = [(quoted(self._rows[row][name]), _SQL_TYPES[name]) for name in names]
        return "(" + ", ".join(f"{text}::{kind}" if is_typed or "(" in kind else text for text, kind in cells) + ")"


def _is_ill_typed(case: Case) -> bool:
    return any(case.wanted.cells[span].sqlstate.startswith("42") for span in case.wanted.spans(failing=True))


def _unlikely_parts(expression: Expression) -> int:
    calls = re.findall(r"\b(?!coalesce|nullif|abs|length|date_trunc|CAST|sum|avg|count|min|max)\w+\(", expression.sql)
    return len(calls) + len(re.findall(r"json|inet|bytea|uuid|s_1|\[|~|SIMILAR|ZONE|DISTINCT \w+_", expression.sql))


def _type_name(oid: int) -> str:
    known = psycopg.postgres.types.get(oid)
    return str(oid) if known is None else known.name + "[]" * (oid == known.array_oid)


def _contrast(wanted: Cell, got: Cell) -> str:
    """Long values are shown from a little before their first difference."""
    if isinstance(wanted, str) and isinstance(got, str):
        alike = next((at for at, pair in enumerate(zip(wanted, got, strict=False)) if pair[0] != pair[1]), len(got))
        if alike > 100:
            wanted, got = f"...{wanted[alike - 40 :]}", f"...{got[alike - 40 :]}"
    return f"wanted {_shown(wanted)}, got {_shown(got)}"


def _shown(cell: Cell) -> str:
    return (repr(cell) if isinstance(cell, str) else str(cell or "NULL"))[:160]
