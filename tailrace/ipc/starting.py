"""Waiting until a reader of changes will get each later commit. That takes as long as a transaction in its way."""

from tailrace.ipc.channels import Channel
from tailrace.ipc.link import Link
from tailrace.ipc.messages import AwaitHistory
from tailrace.model.changes import ChangeStream
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import SubscriptionPlan


def reads_changes(plan: QueryPlan | SubscriptionPlan) -> bool:
    return isinstance(plan, SubscriptionPlan) or any(isinstance(each, ChangeStream) for each in plan.named_streams)


async def until_started(plan: QueryPlan | SubscriptionPlan, channel: Channel, runtime: Link) -> None:
    """Raise if it could not start."""
    if isinstance(plan, QueryPlan):
        for stream in (each for each in plan.named_streams if isinstance(each, ChangeStream)):
            await runtime.request(AwaitHistory(stream.oid))
        return
    while channel.is_starting:
        channel.changed.clear()
        await channel.changed.wait()
    if channel.error:
        raise channel.error
