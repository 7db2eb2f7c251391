"""A short seeded run of generated expressions against a real PostgreSQL, and checks of the judge itself."""

import contextlib

import psycopg
import pytest

from tests.differential.answers import ALL_ROWS, EACH_ROW, Answer, Failure, Session, reference
from tests.differential.grammar import FORMS, Expression
from tests.differential.judge import BOTH_FAIL, DIFFERS, REFUSED, SAME, judge
from tests.differential.one_time import Case
from tests.differential.report import BROKEN
from tests.differential.rounds import Options, run
from tests.far_ends.postgres import Cluster

ERROR = Failure("22012", "division by zero")


def test_no_generated_value_differs_and_few_are_refused():
    options = Options(seed=1, count=300, standing_share=0.1, evaluator_share=0.04)
    report = run(options, options.rounds)
    assert report.total(BROKEN) == report.total(DIFFERS) == 0, report.text()
    assert report.refused_share < 0.01, report.text()
    assert report.outcomes["standing"][SAME] > 0
    assert report.counts["expressions that the evaluator really answered"] > 0


@pytest.fixture(scope="module")
def postgres():
    with contextlib.ExitStack() as stack:
        url = Cluster(stack).url()
        session = stack.enter_context(contextlib.closing(Session(lambda: psycopg.connect(url, autocommit=True))))
        session.run("CREATE TABLE t (id integer, n numeric, x float8)")
        session.run("INSERT INTO t VALUES (1, 1.0, 0.1), (2, 1.00, 0.2), (3, 0, 0.3)")
        yield session


def applied(template, *arguments):
    form = next(form for form in FORMS if form.template == template)
    return Expression(form.result, form, arguments)


N, X = Expression("numeric", text="n", is_column=True), Expression("double", text="x", is_column=True)
DOUBLED, QUOTIENT = applied("{numeric} + {numeric}", N, N), applied("{numeric} / {numeric}", N, N)
IS_LESS = applied("{numeric} < {exact}", QUOTIENT, N)
FIRST, _, ZERO = EACH_ROW[:3]


@pytest.mark.parametrize(
    ("expression", "span", "got", "outcome"),
    [
        (DOUBLED, FIRST, "2.0", SAME),
        (DOUBLED, FIRST, "2.1", DIFFERS),
        (DOUBLED, FIRST, "2", DIFFERS),
        (DOUBLED, FIRST, None, DIFFERS),
        (DOUBLED, FIRST, ERROR, REFUSED),
        (QUOTIENT, ZERO, ERROR, BOTH_FAIL),
        (QUOTIENT, ZERO, None, DIFFERS),
        (IS_LESS, ZERO, None, DIFFERS),
        (applied("{boolean} AND {boolean}", IS_LESS, applied("{numeric} <> {exact}", N, N)), ZERO, "f", SAME),
        (applied("{boolean} OR {boolean}", IS_LESS, applied("{numeric} <> {exact}", N, N)), ZERO, "f", DIFFERS),
        (applied("max({number})", N), ALL_ROWS, "1.0", SAME),
        (applied("max({number})", N), ALL_ROWS, "1.00", SAME),
        (applied("max({number})", N), ALL_ROWS, "1", DIFFERS),
        (applied("max({number})", N), ALL_ROWS, "0", DIFFERS),
        (applied("sum({float})", X), ALL_ROWS, "0.6", SAME),
        (applied("sum({float})", X), ALL_ROWS, "0.600000001", DIFFERS),
        (applied("{double} + {double}", X, X), FIRST, "0.20000000000000004", DIFFERS),
    ],
)
def test_the_judge_passes_only_what_postgresql_might_answer(postgres, expression, span, got, outcome):
    case = Case(expression, reference(postgres, expression, [span]), Answer({span: got}))
    assert judge(postgres, case).outcome == outcome
