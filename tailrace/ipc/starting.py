"""Waiting until a reader of changes will get each later commit. That takes as long as a transaction in its way."""

from tailrace.ipc.channels import Channel
from tailrace.ipc.link import Link
from tailrace.ipc.messages import AwaitHistory
from tailrace.model.changes import ChangeStream
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import SubscriptionPlan, ViewPlan


def change_streams(plan: QueryPlan | ViewPlan) -> list[ChangeStream]:
    if isinstance(plan, QueryPlan):
        return [each for each in plan.named_streams if isinstance(each, ChangeStream)]
    own = [each for each in plan.sources if isinstance(each, ChangeStream)]
    return own + [stream for part in plan.parts for stream in change_streams(part.plan)]


def reads_changes(plan: QueryPlan | SubscriptionPlan) -> bool:
    return isinstance(plan, SubscriptionPlan) or bool(change_streams(plan))


async def until_started(plan: QueryPlan | SubscriptionPlan, channel: Channel, runtime: Link) -> None:
    """Raise if it could not start."""
    if isinstance(plan, SubscriptionPlan):
        while channel.is_starting:
            channel.changed.clear()
            await channel.changed.wait()
        if channel.error:
            raise channel.error
    for stream in change_streams(plan.view if isinstance(plan, SubscriptionPlan) else plan):
        await runtime.request(AwaitHistory(stream.oid))
