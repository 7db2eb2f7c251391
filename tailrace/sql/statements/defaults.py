"""A column's DEFAULT now() is when the transaction began. To DuckDB, it would be the time of the first write."""

from functools import lru_cache

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.duck.lambdas import has_lambda
from tailrace.model.definitions import Column, Relation, Stream
from tailrace.sql.bind.system import at_transaction_time
from tailrace.sql.bound import printing
from tailrace.sql.bound.scope import Context, Scope
from tailrace.sql.parse.tokens import Tokens
from tailrace.sql.postgres import casts
from tailrace.sql.statements.queries import new_binder

_CLOCK_WORDS = {
    TokenType.CURRENT_TIMESTAMP: "TIMESTAMPTZ",
    TokenType.CURRENT_DATE: "DATE",
    TokenType.LOCALTIMESTAMP: "TIMESTAMP",
}
_OF_THE_PRESENT = ("clock_timestamp(", "statement_timestamp(")


def timed_defaults(relation: Relation, given: tuple[Column, ...], context: Context) -> dict[Column, str]:
    """For the columns that a statement leaves out. No transaction holds a stream's rows, so a stream has none."""
    others = [] if isinstance(relation, Stream) else [column for column in relation.columns if column not in given]
    return {column: sql for column in others if (sql := timed_default(column, context))}


def timed_default(column: Column, context: Context) -> str | None:
    """Return SQL for the column's default, if that tells the time, or DuckDB cannot hold it."""
    sql = column.default or ""
    if not (words := _clock_words(sql)):
        return f"CAST({sql} AS {column.type.duck})" if has_lambda(sql) else None
    if column.written and any(name in column.written for name in _OF_THE_PRESENT):
        # The stored SQL has one word for all three clocks.
        bound = new_binder(context).expression(Tokens.of(column.written).tree(exp.Condition), Scope())
        return printing.to_sql(at_transaction_time(casts.converted(bound, column.type), context))
    began = printing.to_sql(at_transaction_time(exp.CurrentTimestamp(), context))
    for word in reversed(words):
        sql = f"{sql[: word.start]}CAST({began} AS {_CLOCK_WORDS[word.token_type]}){sql[word.end + 1 :]}"
    return f"CAST({sql} AS {column.type.duck})"


@lru_cache(1024)
def _clock_words(sql: str) -> list[Token]:
    return [token for token in sqlglot.tokenize(sql, "duckdb") if token.token_type in _CLOCK_WORDS]
