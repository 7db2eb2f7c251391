"""Compares Tailrace's answer with PostgreSQL's. The text of each value must be the same, and so a numeric's scale.

An expression **differs** if any span has another value, or a value where PostgreSQL has an error. Else it is
**refused** if any span has an error where PostgreSQL has a value. Else it is the **same**, or with no value in any
span, **both fail**.

There is a tolerance only where PostgreSQL's own answer is not determined. A line of signatures.txt names its own:

- `~libm`: transcendental functions of doubles are the C library's, and may be 4 units off in the last place.
- `~sum`, `~squares`, `~ratio`: sums, variances and correlations of floats depend on the order of summing. They may be
  off by 1e-11 of the result, plus 1e-14 of the largest input, of its square, or of 1. For a `real`, both are 1e-6.
  A ratio may also be off by a last bit of each input, against their range. That is the usual bound for a one-pass
  method, and shows only if the inputs lie close together.
  Two more cases depend on that order. PostgreSQL notices an overflow only if it comes before any input that is not
  finite, so with such an input, what it gives in another order passes for 22003. And of a constant's correlation or
  slope, which is NULL, it makes a number from its own rounding errors.
- `~pick`: `min` and its like show one of several equal values. Any equal value passes that is spelled as an input is.
- `~equal`: what is computed from such a pick, as by `sum(DISTINCT x)`, need only be equal.

PostgreSQL also leaves open whether it evaluates an argument that is not needed, as in `false AND 1 / x > 0`. So a
value passes in place of an argument's error if PostgreSQL gives that value whatever stands for the argument.
"""

import math
from dataclasses import dataclass, replace

from tests.differential.answers import ALL_ROWS, Cell, Failure, Result, Session, Span, fails, reference
from tests.differential.grammar import Expression, literal
from tests.differential.one_time import Case
from tests.differential.values import TYPES, quoted

SAME, DIFFERS, REFUSED, BOTH_FAIL = OUTCOMES = ("same", "differs", "refused", "both fail")
_REAL = 700
_STAND_INS = 4
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


@dataclass(frozen=True)
class Verdict:
    outcome: str
    span: Span | None = None
    """The first span that differs or is refused."""
    is_tolerated: bool = False


def judge(postgres: Session, case: Case) -> Verdict:
    refused, is_tolerated = [], False
    for span, got in case.got.cells.items():
        wanted = case.wanted.cells[span]
        if isinstance(got, Failure):
            if not isinstance(wanted, Failure):
                refused.append(span)
        elif got != wanted:
            if not _is_tolerated(postgres, case, span):
                return Verdict(DIFFERS, span)
            is_tolerated = True
    if refused:
        return Verdict(REFUSED, refused[0])
    return Verdict(SAME if case.good_spans or is_tolerated else BOTH_FAIL, is_tolerated=is_tolerated)


def _is_tolerated(postgres: Session, case: Case, span: Span) -> bool:
    expression, wanted, got = case.expression, case.wanted.cells[span], case.got.cells[span]
    tolerance = expression.form and expression.form.tolerance
    rows = ALL_ROWS if expression.shape == "over" else span
    if tolerance in ("sum", "squares", "ratio") and _depends_on_order(postgres, expression, rows, wanted, got):
        return True
    if isinstance(wanted, Failure):
        return _needs_no_failing_part(postgres, expression, span, got)
    if not tolerance or wanted is None or got is None:
        return False
    if tolerance in ("pick", "equal"):
        is_input = tolerance == "equal" or got in _inputs(postgres, expression.arguments[0], rows)
        return is_input and _are_equal(postgres, wanted, got, case.wanted.type_oid)
    try:
        ours, theirs = float(got), float(wanted)
    except ValueError:
        return False
    # The same number in another spelling is no matter of rounding.
    if ours == theirs or not math.isfinite(ours - theirs):
        return False
    if tolerance == "libm":
        return abs(ours - theirs) <= 4 * math.ulp(theirs)
    numbers = [each for each in expression.arguments if each.kind != "boolean"]
    sizes = [abs(float(cell)) for each in numbers for cell in _inputs(postgres, each, rows)]
    largest = max(filter(math.isfinite, sizes), default=0)
    scale = {"sum": largest, "squares": largest * largest, "ratio": 1}[tolerance]
    precision = 1e-6 if case.wanted.type_oid == _REAL else 1e-14
    share = max(precision, 1e-11)
    if tolerance == "ratio":
        share += sum(_last_bit_of_range(_inputs(postgres, each, rows)) for each in numbers)
    return abs(ours - theirs) <= precision * scale + share * abs(theirs)


def _last_bit_of_range(cells: list[str]) -> float:
    values = [value for value in map(float, cells) if math.isfinite(value)]
    width = max(values, default=0) - min(values, default=0)
    return len(values) * math.ulp(max(map(abs, values))) / width if width else 0


def _depends_on_order(postgres: Session, expression: Expression, rows: Span, wanted: Cell, got: Cell) -> bool:
    if got not in (None, *_NOT_FINITE):
        return False
    numbers = [each for each in expression.arguments if each.kind != "boolean"]
    if isinstance(wanted, Failure):
        has_special = any(cell in _NOT_FINITE for each in numbers for cell in _inputs(postgres, each, rows))
        return wanted.sqlstate == "22003" and has_special
    is_ratio = expression.form.tolerance == "ratio"
    return is_ratio and got is None and any(len(set(_inputs(postgres, each, rows))) == 1 for each in numbers)


def _inputs(postgres: Session, argument: Expression, span: Span) -> list[str]:
    spans = [(row, row) for row in range(span[0], span[1] + 1)] if argument.columns else [span]
    return [cell for cell in reference(postgres, argument, spans).cells.values() if isinstance(cell, str)]


def _are_equal(postgres: Session, wanted: str, got: str, type_oid: int | None) -> bool:
    name = postgres.ask(f"SELECT format_type({type_oid}, -1)").rows[0][0]
    result = postgres.ask(f"SELECT {quoted(wanted)}::{name} = {quoted(got)}::{name}")
    return isinstance(result, Result) and result.rows == [("t",)]


def _needs_no_failing_part(postgres: Session, expression: Expression, span: Span, got: Cell) -> bool:
    """Try stand-ins for the failing arguments, and failing that, for the failing parts of those, and so on."""
    for depth in (1, 2, 3):
        trials = [_mended(postgres, expression, span, depth, trial) for trial in range(_STAND_INS + 1)]
        if trials[0] == expression:
            continue
        cells = [_cell(postgres, trial, span) for trial in trials]
        values = [cell for cell in cells if not isinstance(cell, Failure)]
        if len(values) > 1 and all(value == got for value in values):
            return True
    return False


def _mended(postgres: Session, expression: Expression, span: Span, depth: int, trial: int) -> Expression:
    """Put NULL, or in later trials a value, in place of the parts that fail and are `depth` levels down."""
    if depth == 0:
        domain = TYPES[expression.kind][0]
        value = domain.values[(trial - 1) % len(domain.values)] if trial else None
        return literal(expression.kind, value, domain.sql_type)
    arguments = [
        _mended(postgres, each, span, depth - 1, trial) if each.form and fails(postgres, each, span) else each
        for each in expression.arguments
    ]
    return replace(expression, arguments=tuple(arguments))


def _cell(postgres: Session, expression: Expression, span: Span) -> Cell:
    return reference(postgres, expression, [span]).cells[span]
