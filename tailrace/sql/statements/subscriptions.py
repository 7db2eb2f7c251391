"""Planning SUBSCRIBE. To a name it is the same as to all of that relation's columns."""

from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import SubscriptionPlan
from tailrace.sql.bound.scope import Context
from tailrace.sql.parse import syntax
from tailrace.sql.statements.commands import Read
from tailrace.sql.statements.queries import plan_query
from tailrace.sql.statements.views import plan_view


def plan_subscription(statement: syntax.Subscribe, context: Context) -> SubscriptionPlan:
    return SubscriptionPlan(statement.text, plan_view(statement.query, context), statement.snapshot, statement.progress)


def plan_results(statement: syntax.Select | syntax.Subscribe, context: Context) -> Read | QueryPlan | SubscriptionPlan:
    if isinstance(statement, syntax.Subscribe):
        return plan_subscription(statement, context)
    return plan_query(statement, context)
