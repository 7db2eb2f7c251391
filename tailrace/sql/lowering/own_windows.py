"""Lowering rules for a query that has windows of its own, and evaluates their rows or their groups."""

from sqlglot import exp

from tailrace.model.times import Span
from tailrace.plan.plans import Emit, Groups, Strategy, Whole
from tailrace.plan.windows import LastRows, Now, Range, Unbounded, Window
from tailrace.sql.bound import clauses
from tailrace.sql.bound.relational import logical_plan
from tailrace.sql.lowering.circuits import suits_circuit
from tailrace.sql.lowering.lowered import Form, LogicalQuery, Lowered, input_for
from tailrace.sql.lowering.splitting import split_into_groups
from tailrace.sql.lowering.tick_sql import reads_start


def changed_groups(query: LogicalQuery) -> Lowered | None:
    """Aggregate(Window)  ->  Groups(Window), of which a tick evaluates those that it changed"""
    needs_all_groups = query.emit is Emit.RSTREAM and not query.replaces
    if needs_all_groups or query.stored or query.varies:
        return None
    if query.replaces and (query.has_limit or query.syntax.find(exp.Placeholder, exp.Explode, exp.GenerateSeries)):
        return None
    lowered = _from_groups(query, Groups(), Form.UNTIMED, whole=True)
    # Each group must give its own rows of the result, whatever the other groups are.
    return lowered if lowered and logical_plan(lowered.syntax).is_linear else None


def groups_as_rows(query: LogicalQuery) -> Lowered | None:
    """Top(Aggregate(Window))  ->  Top(Groups(Window)), for a circuit. Its state is that of `all_groups`."""
    if not suits_circuit(query) or any(
        clauses.is_function(n) or isinstance(n, exp.Explode) for n in query.syntax.walk()
    ):
        return None
    lowered = _from_groups(query, Whole(), Form.LATERAL, whole=True)
    grouping = lowered.inputs[0].grouping if lowered else None
    return lowered if grouping and not grouping.has_empty_group else None


def all_groups(query: LogicalQuery) -> Lowered | None:
    """Aggregate(Window)  ->  Aggregate(Groups(Window))"""
    return _from_groups(query, Whole(), Form.LATERAL, whole=False)


def whole_windows(query: LogicalQuery) -> Lowered:
    """Any query: each tick evaluates it over all that its windows hold."""
    shares = can_share_windows(query)
    inputs = tuple(input_for([node], query.syntax, is_shared=shares) for node in query.inputs)
    return Lowered(Whole(shares), query.syntax.copy(), inputs, query.input_numbers)


def can_share_windows(query: LogicalQuery) -> bool:
    """Do all tick together, and would each hold, had it started later or been shorter, just its newest rows?"""
    if len(query.windows) < 2 or query.stands_apart or query.has_limit:
        return False
    windows, clocks = [each.window for each in query.windows], {each.stream.stamped_at_end for each in query.windows}
    if len(clocks) > 1 or len({each.advance for each in windows}) > 1 or any(w.along.calls for w in query.windows):
        return False
    if reads_start(query.syntax) and not isinstance(windows[0].extent, Now | Range):
        return False
    spans = [each for window in windows for each in (window.advance, getattr(window.extent, "span", None)) if each]
    return all(isinstance(each, Span) and not each.is_calendar for each in spans) and all(
        isinstance(each.extent, Now | Range | LastRows | Unbounded)
        and each == Window(each.extent, each.advance, each.partition)
        for each in windows
    )


def _from_groups(query: LogicalQuery, strategy: Strategy, form: Form, whole: bool) -> Lowered | None:
    window = query.windows[0]
    if len(query.inputs) > 1 or window.window.is_now or window.window.ticks_by_key or not query.aggregates_window:
        return None
    syntax = query.syntax.copy()
    if (grouping := split_into_groups(syntax, window.window, whole, isinstance(strategy, Whole))) is None:
        return None
    return Lowered(strategy, syntax, (input_for([window], query.syntax, grouping=grouping),), query.input_numbers, form)
