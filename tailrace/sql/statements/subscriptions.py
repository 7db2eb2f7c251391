"""Planning SUBSCRIBE. To a name it is the same as to all of that relation's columns."""

from dataclasses import replace

from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import SubscriptionPlan
from tailrace.sql.bound.scope import Context
from tailrace.sql.parse import syntax
from tailrace.sql.statements.commands import Read
from tailrace.sql.statements.signals import plan_with_signals
from tailrace.sql.statements.views import plan_view


def plan_subscription(statement: syntax.Subscribe, context: Context) -> SubscriptionPlan:
    view = replace(plan_view(statement.query, context, is_stored=False), text=statement.text)
    return SubscriptionPlan(view, statement.snapshot, statement.progress)


def plan_results(statement: syntax.Select | syntax.Subscribe, context: Context) -> Read | QueryPlan | SubscriptionPlan:
    if isinstance(statement, syntax.Subscribe):
        return plan_subscription(statement, context)
    return plan_with_signals(statement, context)
