"""What EXPLAIN says of a view's steps in the workers."""

from collections.abc import Iterator, Sequence

from tailrace.cluster.circuits.dataflow import PartitionedDataflow
from tailrace.cluster.circuits.stages import Staging
from tailrace.plan.circuit import Index, Join, Map, Read, Union

_MANY = 1 << 40


def on_workers(dataflow: PartitionedDataflow, sharers: Sequence[int]) -> Iterator[str]:
    """`sharers` are how many other views have each step. A view with no state yet is taken to have large sources."""
    if (least := dataflow.least_rows) is None:
        return
    rows = {} if dataflow.nbytes else dict.fromkeys(dataflow.sources_of[-1], _MANY)
    staging = dataflow.staging(rows, {number for number, count in enumerate(sharers) if count})
    keyed = [n for n, step in enumerate(dataflow.steps) if not isinstance(step.operation, Read | Map | Union)]
    if not keyed:
        yield "Workers: stays on one worker, as it only filters and computes"
        return
    yield f"Workers: for a change of {least} rows or more, while that is quicker"
    for number in keyed:
        if fate := _fate(staging, number):
            yield f"  {dataflow.steps[number].text}: {fate}"


def _fate(staging: Staging, number: int) -> str:
    step = staging.steps[number]
    if number not in staging.routes:
        return "" if isinstance(step.operation, Index) else f"stays on one worker, as {staging.reasons[number]}"
    if isinstance(step.operation, Join):
        return "in each partition"
    if number in staging.reduced:
        return "reduced in each partition, and then merged"
    if (route := staging.routes[number]) is None:
        return "broadcast, as it is small"
    keys = getattr(step.operation, "keys", 0)
    if not route or max(route) >= keys:
        return "in any partition, beside a broadcast"
    key = "its key" if len(route) == keys else f"column {', '.join(str(each + 1) for each in route)} of its key"
    is_exchanged = step.inputs[0] in staging.routes and not staging.is_local(step.inputs[0], number)
    return f"partitioned by {key}" + ", after an exchange" * is_exchanged
