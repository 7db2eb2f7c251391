"""The rows of tcq_workers."""

import json
from collections import defaultdict
from typing import Any

from tailrace.cluster.pool import Pool
from tailrace.cluster.worker import Worker


def worker_rows(pool: Pool) -> list[tuple[object, ...]]:
    """For the engine's thread. A partition that has not been called yet is on no worker."""
    shares = _shares(pool)
    rows: dict[int, tuple[object, ...]] = {n: (n, None, None, "starting", *[None] * 7) for n in pool.starting}
    for worker in pool.workers:
        own, state = shares[worker], "lost" if worker.is_lost else "leaving" if worker.is_leaving else "ready"
        sizes = sum(len(each["partitions"]) for each in own), sum(each["state_bytes"] for each in own)
        costs = worker.cpu_seconds, *worker.traffic, worker.moves
        rows[worker.number] = worker.number, worker.node, worker.pid, state, *sizes, *costs, json.dumps(own)
    return [rows[number] for number in sorted(rows)]


def _shares(pool: Pool) -> dict[Worker, list[dict[str, Any]]]:
    """Return what each worker has of each operator."""
    shares = defaultdict(list)
    for operator in sorted(pool.operators, key=lambda each: each.name):
        for worker in operator.workers:
            if own := {n: slot for n, slot in enumerate(operator.slots) if slot.copy and slot.copy.worker is worker}:
                shares[worker].append(
                    {
                        "operator": operator.name,
                        "partitions": list(own),
                        "state_bytes": sum(slot.state_bytes for slot in own.values()),
                        "cpu_seconds": round(sum(slot.cpu_seconds for slot in own.values()), 6),
                    }
                )
    return shares
