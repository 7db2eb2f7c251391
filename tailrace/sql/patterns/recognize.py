"""A SELECT * over MATCH_RECOGNIZE, which is how the parser leaves the clause. It comes to read a stream of matches."""

from sqlglot import exp

from tailrace.duck.comparing import unpadded
from tailrace.duck.quoting import identifier
from tailrace.model import types
from tailrace.model.definitions import CQSEQ, Column
from tailrace.model.errors import Notice, SqlError, SqlState, not_built
from tailrace.plan.row_patterns import Pick, RowPattern, Rows, first_start
from tailrace.plan.windows import NOW
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bind.from_clause import FromBinder
from tailrace.sql.bound import clauses, kinds, printing, trees
from tailrace.sql.bound.scope import Field, Labels, Output, Scope, output_name, pick
from tailrace.sql.bound.uses import use_of
from tailrace.sql.parse.recognize import RecognizeClause
from tailrace.sql.parse.window import WindowClause
from tailrace.sql.patterns.automaton import earliest_places, states_of
from tailrace.sql.patterns.definitions import Definer
from tailrace.sql.patterns.matches import TIME, check_window, identity_of, table_of_matches
from tailrace.sql.patterns.measures import Measurer
from tailrace.sql.patterns.navigation import PatternInput
from tailrace.sql.rules.predicates import for_each_row

MAX_VARIABLES = 62
_WITHIN_HINT = "WITHIN 'interval' after PATTERN bounds it."
_NO_WITHIN = Notice("MATCH_RECOGNIZE has no WITHIN here, so its state may grow", hint=_WITHIN_HINT)


def bind_recognize(clause: RecognizeClause, select: exp.Select, scope: Scope, binder: Binder) -> list[Output]:
    if not 0 < len(clause.spellings) <= MAX_VARIABLES:
        raise SqlError(SqlState.TOO_COMPLEX, f"PATTERN must have from 1 to {MAX_VARIABLES} variables")
    table, fields = _bind_input(select.args["from_"].this, scope, binder)
    states = states_of(clause.pattern, list(clause.spellings))
    source = PatternInput(clause, table, fields, earliest_places(states))
    _check_order(clause, source)
    _add_subsets(clause, source)
    definer, measurer = Definer(source, binder), Measurer(source, binder, clause.rows)
    _define(clause, source, definer)
    results = _results(clause, source, measurer)
    labels, values = Labels(CQSEQ.name, TIME), [each.value for each in results]
    columns = [
        Column(labels.new(each.name), kinds.visible_type(each.value, kind) or types.from_duck(kind))
        for each, kind in zip(results, printing.types_of(values), strict=True)
    ]
    skip_to = None
    if target := clause.skip_to:
        skip_to = Pick(source.variables(target.name, target.position), from_end=not clause.skips_to_first)
    pattern = RowPattern(
        text=clause.text,
        states=states,
        within=clause.within,
        partition=tuple(dict.fromkeys(source.column(each).name for each in clause.partition)),
        key_sql=_key_sql([source.column(each) for each in clause.partition]),
        lags=tuple(source.lags),
        leads=tuple(source.leads.values()),
        # A row that is kept from before is what tells later ones that they are not the first.
        lookback=max(source.lookback, int(first_start(states) > 0)),
        definitions=definer.definitions(),
        skip=clause.skip,
        skip_to=skip_to,
        measures=measurer.measures,
    )
    notices = [_NO_WITHIN] if clause.within is None else []
    alias, sql = binder.aliases.new("matches"), measurer.sql(values, columns, Column(TIME, source.stream.time_type))
    identity = repr(pattern), sql, identity_of(table), use_of(table).window
    inputs, keys = [(table, source.read)], [pick(fields, each).value for each in clause.partition]
    matches = table_of_matches(pattern, inputs, [keys], columns, alias, binder, identity, sql, (), notices)
    scope.fields = [Field(f.name, kinds.column(alias, c.name, c.type)) for f, c in zip(results, columns, strict=True)]
    select.set("from_", None)
    outputs = binder.select(select, scope)
    select.set("from_", exp.From(this=matches))
    return outputs


def _bind_input(item: exp.Expr, scope: Scope, binder: Binder) -> tuple[exp.Expr, list[Field]]:
    """A view or subquery becomes an inline derived stream."""
    own = Scope(scope.parent)
    if not WindowClause.of(item):
        WindowClause(NOW, [], None, {}, stands_for="MATCH_RECOGNIZE").put_on(item)
    table = FromBinder(binder, own).bind(item, [])
    if not clauses.is_live(table):
        message = "MATCH_RECOGNIZE must follow a stream, or a view or subquery over streams"
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, position=trees.position_of(item))
    check_window(table, "MATCH_RECOGNIZE")
    return table, own.fields


def _check_order(clause: RecognizeClause, source: PatternInput) -> None:
    for ordered, wanted in zip(clause.order, [source.stream.time_column, CQSEQ.name, None], strict=False):
        is_column = isinstance(ordered.this, exp.Column)
        if ordered.args.get("desc") or not is_column or pick(source.fields, ordered.this).value.name != wanted:
            time = next(each.name for each in source.fields if each.value.name == source.stream.time_column)
            hint = f"Rows come by time, and then by arrival. Write ORDER BY {time}, or leave it out."
            raise not_built("in MATCH_RECOGNIZE, an order other than the stream's", hint, trees.position_of(ordered))


def _add_subsets(clause: RecognizeClause, source: PatternInput) -> None:
    for subset, members in clause.subsets:
        if subset.name in source.sets:
            message = f'pattern variable "{subset.name}" is declared twice'
            raise SqlError(SqlState.DUPLICATE_ALIAS, message, position=subset.position)
        source.sets[subset.name] = frozenset().union(*(source.variables(each.name, each.position) for each in members))


def _define(clause: RecognizeClause, source: PatternInput, definer: Definer) -> None:
    undefined = list(clause.spellings)
    for variable, condition in clause.definitions:
        numbers = source.variables(variable.name, variable.position)
        if variable.name not in undefined:
            message = f'"{variable.name}" is defined twice, or is a SUBSET'
            raise SqlError(SqlState.DUPLICATE_ALIAS, message, position=variable.position)
        undefined.remove(variable.name)
        definer.define(min(numbers), condition)


def _results(clause: RecognizeClause, source: PatternInput, measurer: Measurer) -> list[Field]:
    """The partition's columns and the measures. ALL ROWS has the order's between those, and the other columns last."""

    def passed_on(names: list[str]) -> list[Field]:
        return [Field(name, measurer.passed_on(source.column(trees.name(name)))) for name in names]

    for each in clause.partition:
        source.column(each)
    is_one = clause.rows is Rows.ONE
    keys = clause.partition if is_one else [*clause.partition, *(each.this for each in clause.order)]
    leading = list(dict.fromkeys(each.name for each in keys))
    rest = [each.name for each in source.fields if not (is_one or each.hidden or each.name in leading)]
    measures = [Field(output_name(each) or "?column?", measurer.measure(each.unalias())) for each in clause.measures]
    if not (results := passed_on(leading) + measures + passed_on(rest)):
        message = "ONE ROW PER MATCH needs MEASURES or PARTITION BY, or it would have no columns"
        raise SqlError(SqlState.SYNTAX_ERROR, message, position=clause.position)
    return results


def _key_sql(columns: list[Column]) -> str | None:
    key = trees.key_of({unpadded(identifier(each.name), each.type): each.type.duck for each in columns}.items())
    return for_each_row([key], columns) if columns else None
