"""Planning what builds a relation anew beside the old one: OR REPLACE of a materialized view, and REFRESH."""

from dataclasses import replace

from sqlglot.tokenizer_core import TokenType

from tailrace.catalog.catalog import Catalog, describe
from tailrace.model.definitions import ActiveTable, MaterializedView, Stream
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import ViewPlan
from tailrace.sql.bound.scope import Context
from tailrace.sql.parse import syntax
from tailrace.sql.parse.tokens import STRINGS, tokenize
from tailrace.sql.rules.liveness import check_replayable
from tailrace.sql.statements.commands import Rebuild, Skip
from tailrace.sql.statements.streams import plan_stored
from tailrace.sql.statements.views import plan_stored_view

_TAG = "CREATE MATERIALIZED VIEW"


def plan_new_view(
    old: MaterializedView, new: MaterializedView, plan: QueryPlan | ViewPlan, catalog: Catalog, oid: int
) -> Rebuild | Skip:
    """`new` begins with the columns of `old`. The queries that read it already do not see those that it adds."""
    if _meaning(old) == _meaning(new):
        return Skip(_TAG, Notice(f'materialized view "{old.name}" is unchanged, skipping'))
    running = [each for each in catalog.dependents([old]) if type(each) in (Stream, ActiveTable)]
    if running and _ticking(old, catalog) != _ticking(new, catalog):
        message = f'cannot change which streams materialized view "{old.name}" reads while {describe(running)} reads it'
        hint = "Make the new one under another name, and replace those."
        raise SqlError(SqlState.DEPENDENT_OBJECTS, message, hint=hint)
    added = (replace(column, since=oid) for column in new.columns[len(old.columns) :])
    return Rebuild(oid, old, replace(new, columns=(*old.columns, *added)), plan, _TAG)


def plan_refresh(statement: syntax.Refresh, context: Context, oid: int) -> Rebuild:
    """A REPLACE table may be a materialized view of format 1, and so answers to both names."""
    catalog, kind = context.catalog, statement.kind
    old = catalog.relation(statement.name, kind=kind)
    if not isinstance(old, ActiveTable) or not (old.kind == kind or (type(old) is ActiveTable and old.replace)):
        hint = f"Use REFRESH {old.kind.upper()}." if isinstance(old, ActiveTable) else None
        message = f'"{old.name}" is not {"an" if kind == "active table" else "a"} {kind}'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint=hint)
    for stream in catalog.read_live(old.derivation):
        if isinstance(stream, Stream) and not stream.archived:
            message = f'cannot refresh {old.kind} "{old.name}": stream "{stream.name}" has no archive'
            raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint="To start again, DROP it and CREATE it.")
    new = replace(old, derivation=replace(old.derivation, max_state=context.max_state))
    if isinstance(new, MaterializedView):
        return Rebuild(oid, old, new, plan_stored_view(new, catalog), f"REFRESH {kind.upper()}")
    plan = plan_stored(new, new.derivation, catalog)
    if plan.inner or not new.replace:
        check_replayable(plan, None)
    return Rebuild(oid, old, new, plan, f"REFRESH {kind.upper()}")


def _meaning(view: MaterializedView) -> object:
    """Spacing, comments and the case of keywords aside."""
    quoted = (TokenType.IDENTIFIER, *STRINGS)
    words = [
        (t.token_type, t.text if t.token_type in quoted else t.text.lower()) for t in tokenize(view.derivation.text)
    ]
    columns = [(column.name, column.type) for column in view.columns]
    return words, columns, view.retention, view.derivation.needs, view.derivation.zone


def _ticking(view: MaterializedView, catalog: Catalog) -> set[int]:
    """Return what it reads that has rows of a stream. By that, a standing query reads it as of each tick or not."""
    read = catalog.read_live(view.derivation)
    return {each.oid for each in read if catalog.source_streams(each)}
