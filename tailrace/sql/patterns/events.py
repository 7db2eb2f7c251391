"""A SELECT with an EVENT clause: its variables give way to one stream of their bindings.

SELECT b.x FROM s a b, t WHERE a.p AND b.y = t.y EVENT ...  ->  SELECT m.b_x FROM matches m, t WHERE m.b_y = t.y
"""

from sqlglot import exp

from tailrace.model.definitions import CQSEQ, Column
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.plan.events import Branch, EventPattern
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bound import by_value, clauses, trees
from tailrace.sql.bound.scope import Labels, Output, Scope, pick
from tailrace.sql.bound.uses import stream_tables, use_of
from tailrace.sql.parse.event import EventClause, orders_in
from tailrace.sql.patterns.event_conditions import EventConditions
from tailrace.sql.patterns.event_logic import EventLogic
from tailrace.sql.patterns.event_variables import EventVariable, as_cross_join, read_streams
from tailrace.sql.patterns.matches import TIME, columns_named, identity_of, table_of_matches

_UNRELATED = Notice("some variables of EVENT are not related in time, so its state may grow")


def bind_event(clause: EventClause, select: exp.Select, scope: Scope, binder: Binder) -> list[Output]:
    written = _items(select)
    places = _find_variables(clause, written)
    names = list(places)
    logic = EventLogic(clause.event, names, clause.position)
    _leave_absent_out_of_star(select, written, [name for index, name in enumerate(names) if index not in logic.bound])
    inlined_before, binder.inlines_all = binder.inlines_all, True
    outputs = binder.select(select, scope)
    binder.inlines_all = inlined_before

    items = [_items(select)[place] for place in places.values()]
    _check_other_items([item for item in _items(select) if all(item is not each for each in items)])
    keyed = []
    for number, (name, item) in enumerate(zip(names, items, strict=True)):
        fields = next(source.fields for source in scope.sources if source.name == name)
        values = [pick(fields, key).value.copy() for key in clause.partition]
        keys: list[exp.Expr] = [exp.Paren(this=by_value.key(v) if by_value.has_padding(v) else v) for v in values]
        keyed.append(EventVariable(name, item, keys, number in logic.bound))
    identity = identity_of(select), clause.text, tuple(names), tuple(key.name for key in clause.partition)
    conditions: list[exp.Expr] = [exp.Paren(this=each) for each in _take_variables_out(select, items)]
    read_streams(keyed, [select, *conditions], binder)
    select.set("joins", [*(join for each in keyed for join in each.joins), *select.args["joins"]])
    tables = [each.item for each in keyed]

    partition = [[key.this for key in each.keys] for each in keyed]
    placer = EventConditions(tables, partition, logic.bound)
    conditions[:0] = [condition for each in keyed for condition in each.conditions]
    trees.set_where(select, [each for each in conditions if not placer.take(each)])
    branches, alias = logic.branches(placer.step), binder.aliases.new("matches")
    shown = _read_from_matches(select, alias, keyed, _always_last(branches, tables))
    for number, name in shown:
        placer.keep(number, name)
    variables = tuple(placer.variable(number, name, logic.keep(number)) for number, name in enumerate(names))
    pattern = EventPattern(clause.text, variables, tuple(logic.bound), branches, placer.intake_sql(), tuple(shown))
    notices = [_UNRELATED] if pattern.reach is None else []
    inputs = list(zip(tables, placer.read, strict=True))
    matches = table_of_matches(
        pattern, inputs, partition, list(shown.values()), alias, binder, identity, "", placer.tables, notices
    )
    select.set("from_", exp.From(this=matches))
    return outputs


def _items(select: exp.Select) -> list[exp.Expr]:
    return [select.args["from_"].this, *(join.this for join in select.args.get("joins") or [])]


def _find_variables(clause: EventClause, items: list[exp.Expr]) -> dict[str, int]:
    """Return each variable's place in FROM, in that order."""
    places, named = {item.alias_or_name: place for place, item in enumerate(items)}, set()
    for order in orders_in(clause.event):
        for name in (order.earlier, order.later):
            if name not in places:
                hint = f"Its variables are the names in FROM: {', '.join(filter(None, places))}."
                message = f'EVENT names "{name}", which is not in FROM'
                raise SqlError(SqlState.UNDEFINED_TABLE, message, hint=hint, position=order.position)
            named.add(name)
    if unused := [name for name in clause.listed if name not in named]:
        message = f'EVENT does not name the variable "{unused[0]}"'
        raise SqlError(SqlState.WINDOWING_ERROR, message, position=clause.position)
    return {name: place for name, place in places.items() if name in named}


def _leave_absent_out_of_star(select: exp.Select, items: list[exp.Expr], absent: list[str]) -> None:
    shown = [item.alias_or_name for item in items if item.alias_or_name not in absent]
    for star in [each for each in select.expressions if isinstance(each, exp.Star) and absent and all(shown)]:
        star.replace([exp.Column(this=star.copy(), table=trees.name(name)) for name in shown])


def _check_other_items(items: list[exp.Expr]) -> None:
    for table in (table for item in items for table in stream_tables(item)):
        if not ((stream := use_of(table).stream).archived or clauses.is_live(table)):
            message = f'stream "{stream.name}" has no window here, and EVENT does not name it'
            hint = "Name it in EVENT, or give it a window to join each match with."
            raise SqlError(SqlState.WINDOWING_ERROR, message, hint=hint, position=use_of(table).position)


def _take_variables_out(select: exp.Select, variables: list[exp.Expr]) -> list[exp.Expr]:
    """Leave only joins to the other items, and no WHERE. Return its conjuncts, after those of the variables' joins."""
    kept, conditions = [], []
    for join in [exp.Join(this=select.args["from_"].this), *(select.args.get("joins") or [])]:
        is_variable = any(join.this is each for each in variables)
        if join.side in ("RIGHT", "FULL") or (is_variable and join.side):
            message = "an outer join cannot pad a variable of EVENT"
            raise SqlError(SqlState.WINDOWING_ERROR, message, hint="NOT FOLLOWS finds the rows that have no partner.")
        if is_variable:
            conditions += trees.conjuncts(join.args.get("on"))
        else:
            kept.append(as_cross_join(join))
    conditions += trees.conjuncts(select.args.get("where"))
    for key, value in {"from_": None, "joins": kept, "where": None}.items():
        select.set(key, value)
    return conditions


def _always_last(branches: tuple[Branch, ...], tables: list[exp.Expr]) -> int | None:
    """Return the variable whose time is always the tick's, if there is one."""
    drivers = {driver for branch in branches for driver, _ in branch.drives}
    alike = len({use_of(table).stream.time_type for table in tables}) == 1
    return drivers.pop() if len(drivers) == 1 and alike and not any(each.deadlines for each in branches) else None


def _read_from_matches(
    select: exp.Select, alias: str, variables: list[EventVariable], last: int | None
) -> dict[tuple[int, str], Column]:
    """Return the columns that the stream of matches needs for it."""
    numbers, labels = {each.item.alias: number for number, each in enumerate(variables)}, Labels(CQSEQ.name, TIME)
    shown: dict[tuple[int, str], Column] = {}
    for column in [each for each in select.find_all(exp.Column) if each.table in numbers]:
        number = numbers[column.table]
        variable, stream = variables[number], use_of(variables[number].item).stream
        if not variable.is_bound:
            message = f'"{variable.name}" is named only under NOT, so it has no row to read here'
            hint = "Only WHERE can name it, to say which rows must be absent."
            raise SqlError(SqlState.WINDOWING_ERROR, message, hint=hint)
        label = TIME
        if (number, column.name) != (last, stream.time_column):
            if (number, column.name) not in shown:
                [own] = columns_named(stream, {column.name})
                shown[number, column.name] = Column(labels.new(f"{variable.name}_{own.name}"), own.type)
            label = shown[number, column.name].name
        column.set("table", trees.name(alias))
        column.set("this", trees.name(label))
    return shown
