"""EXPLAIN of a continuous query: its operators, from output to input."""

from tailrace.model.plans import PaneSpec, QueryPlan
from tailrace.model.times import format_duration
from tailrace.model.windows import TimeWindow


def explain(plan: QueryPlan, sharers: int) -> list[str]:
    steps = [f"{plan.emit.name}: {plan.emit.value}"]
    if plan.limit is not None:
        steps.insert(0, f"Limit: ends after {plan.limit} rows")
    calls = "all due ticks in one call" if plan.many_ticks_sql else "one call for each tick"
    tables = "".join(f", reading {table.kind} {table.name}" for table in plan.tables)
    steps.append(f"Evaluate {plan.window}: {calls}{tables}")
    if isinstance(plan.window, TimeWindow):
        shared = f" (shared with {sharers} running {'query' if sharers == 1 else 'queries'})" if sharers else ""
        if isinstance(plan.state, PaneSpec):
            steps.append(f"Panes of {format_duration(plan.state.width)}: partial aggregates{shared}")
        else:
            steps.append(f"Buffer: the rows of open windows{shared}")
    steps.append(f"Scan stream {plan.stream.name}")
    return ["  " * depth + "-> " * bool(depth) + step for depth, step in enumerate(steps)]
