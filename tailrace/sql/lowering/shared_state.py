"""Lowering rules for one plain time window or NOW, over state that all of the stream's queries share."""

from dataclasses import replace

from sqlglot import exp

from tailrace.plan.logical.operators import Filter, Project
from tailrace.plan.logical.sources import Window
from tailrace.plan.plans import BufferSpec, Emit, Shared
from tailrace.plan.windows import NOW
from tailrace.sql.bound import clauses, failing, trees
from tailrace.sql.lowering.lowered import Form, LogicalQuery, Lowered, columns_in_view, input_for
from tailrace.sql.lowering.splitting import split_into_panes
from tailrace.sql.lowering.tick_sql import sees_bounds
from tailrace.sql.rules.ordering import leaves_ties_open
from tailrace.sql.rules.predicates import as_predicate, is_own


def row_by_row(query: LogicalQuery) -> Lowered | None:
    """Filter(Window NOW)  ->  the stream's predicate index, and no state"""
    if not (window := _only_window(query)) or window.window != NOW:
        return None
    if not (query.root.is_linear and sees_bounds(query.syntax, window.input.alias)):
        return _shared(query, Shared(), routed=())
    # Otherwise a row that the filter discards still has an effect: its tick's relation is empty.
    only_emits = query.emit is Emit.RSTREAM and not query.replaces
    routed = _routable(query, window) if only_emits else ()
    copies = _copied(query, window, routed) if query.emit is Emit.RSTREAM else ()
    return _shared(query, Shared(copies=copies), routed, Form.DIRECT)


def into_panes(query: LogicalQuery) -> Lowered | None:
    """Aggregate(Filter(Window))  ->  Aggregate(Panes(the stream's predicate index))"""
    if not (window := _only_window(query)) or not window.window.plain or not query.aggregates_window:
        return None
    routed = _routable(query, window)
    syntax = _without(query, routed)
    spec = input_for([window], syntax)
    if (panes := split_into_panes(syntax)) is None:
        return None
    # Ties that are left open fall by the order of the partials, which partitions would change.
    route = () if leaves_ties_open(syntax) else panes.route
    state = replace(panes, zone=query.settings.zone, adaptive=query.settings.adaptive, route=route)
    strategy = Shared(state, as_predicate(routed, window.input, query.settings.zone))
    return Lowered(strategy, syntax, (spec,), query.input_numbers, routed=routed)


def over_buffer(query: LogicalQuery) -> Lowered | None:
    """Filter(Window)  ->  the stream's predicate index over its Buffer"""
    if not (window := _only_window(query)) or not window.window.plain:
        return None
    buffer = BufferSpec(columns_in_view([each.input for each in query.windows]))
    return _shared(query, Shared(buffer), _routable(query, window))


def _only_window(query: LogicalQuery) -> Window | None:
    """Return the first window, if all hold the same rows of one stream just as it releases them."""
    first = query.windows[0]
    are_alike = all((each.stream, each.window) == (first.stream, first.window) for each in query.windows)
    if query.stands_apart or not are_alike or any(each.filter or each.along.calls for each in query.windows):
        return None
    return first


def _shared(query: LogicalQuery, strategy: Shared, routed: tuple[exp.Expr, ...], form: Form = Form.LATERAL) -> Lowered:
    syntax, numbers = _without(query, routed), dict.fromkeys(query.input_numbers, 0)
    strategy = replace(strategy, predicate=as_predicate(routed, query.windows[0].input, query.settings.zone))
    return Lowered(strategy, syntax, (input_for(query.windows, syntax),), numbers, form, routed)


def _routable(query: LogicalQuery, window: Window) -> tuple[exp.Expr, ...]:
    """Return the conditions of WHERE that can be settled for each of the window's rows before the query sees it."""
    block, alias = query.window_block, window.input.alias
    if block is None or block.where is None:
        return ()
    of_row = (each for each in block.where.conditions if is_own(each, alias))
    own = [each for each in of_row if each.find(exp.Column) and not trees.has_volatile(each)]
    # A row that a join or another condition discards must not be able to fail.
    if block.joins or len(own) < len(block.where.conditions):
        own = [each for each in own if not failing.can_fail(each)]
    return tuple(own)


def _without(query: LogicalQuery, routed: tuple[exp.Expr, ...]) -> exp.Expr:
    """Return a copy of the query's syntax that lacks these conditions on its one window."""
    syntax = query.syntax.copy()
    if routed and (select := clauses.live_tables(syntax)[0].parent_select):
        trees.set_where(select, [each for each in trees.conjuncts(select.args["where"]) if each not in routed])
    return syntax


def _copied(query: LogicalQuery, window: Window, routed: tuple[exp.Expr, ...]) -> tuple[str, ...]:
    """Return the names of the stream's columns that the query selects, if it does nothing else."""
    if not isinstance(project := query.root, Project):
        return ()
    source = project.input
    if isinstance(source, Filter) and len(source.conditions) == len(routed):
        source = source.input
    is_plain = source is window and all(isinstance(value, exp.Column) for value in project.values)
    return tuple(value.name for value in project.values) if is_plain else ()
