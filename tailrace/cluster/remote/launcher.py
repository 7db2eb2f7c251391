"""Joining a Ray cluster, following its nodes, and spreading the workers over them."""

import asyncio
import contextlib
import logging
import sysconfig
import time
from collections.abc import Callable
from dataclasses import replace

import ray

from tailrace.cluster.remote.channel import ActorChannel
from tailrace.cluster.remote.node import Node
from tailrace.cluster.remote.parcels import Functions
from tailrace.ipc.budget import Budget
from tailrace.ipc.process import Assignment
from tailrace.lifeline import leave_signals_to_parent
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import LEAST_MEMORY

_LISTING_SECONDS, _GREETING_SECONDS, _START_SECONDS = 1.0, 10.0, 60.0


class RayLauncher:
    """Making one joins the cluster, on the main thread, and raises if that has no node for a worker."""

    most = 1024

    def __init__(self, assignment: Assignment) -> None:
        assert assignment.ray, "given no address, Ray would start a cluster"
        self._budget = assignment.budget
        self._functions = Functions.read(assignment.functions) if assignment.functions else None
        _join(assignment.ray)
        self._nodes = _living_nodes()
        """It is replaced and never changed, so any thread may read it."""
        if faults := _faults(list(self._nodes.values())):
            raise _unusable(f"the Ray cluster at {assignment.ray} can run no worker", "; ".join(faults))

    @property
    def offered(self) -> int:
        return sum(node.offered for node in self._nodes.values())

    async def watch(self, on_change: Callable[[], None]) -> None:
        for node in self._nodes.values():
            node.on_change = on_change
        while True:
            await asyncio.sleep(_LISTING_SECONDS)
            try:
                living = await asyncio.to_thread(_living_nodes)
            except ray.exceptions.RayError:
                # Workers go on without the head for a while.
                continue
            for node in living.values():
                node.on_change = on_change
            for name in self._nodes.keys() - living.keys():
                self._nodes[name].bury()
            known = {name: node for name, node in self._nodes.items() if node.is_alive or node.workers}
            before, self._nodes = self._nodes, living | known
            if before.keys() != self._nodes.keys():
                on_change()

    async def launch(self, among: int) -> ActorChannel:
        # Where a worker has been lost, the node may be sound, and should then have the next one.
        await asyncio.gather(*(node.settle_doubt() for node in self._nodes.values()))
        trusted = [node for node in self._nodes.values() if node.is_trusted]
        if not trusted:
            raise ConnectionError("no node of the Ray cluster can take it")
        node = min(trusted, key=lambda each: (len(each.workers) / each.cpus, -each.cpus))
        node.workers.add(ended := asyncio.Event())
        if not await node.answers(_GREETING_SECONDS):
            node.workers.discard(ended)
            raise ConnectionError(f"node {node.name} cannot take it")
        channel = ActorChannel(node, ended)
        try:
            await asyncio.wait_for(channel.start(self._budget_on(node, among), self._functions), _START_SECONDS)
        except BaseException as error:
            await channel.end(is_lost=True)
            if isinstance(error, Exception):
                raise ConnectionError(f"on node {node.name}, {_last_line(error)}") from error
            raise
        return channel

    def _budget_on(self, node: Node, among: int) -> Budget:
        """A worker gets its share of its node's memory, but no more than the server has."""
        neighbours = max(node.cpus, -(-among * node.cpus // max(1, self.offered)))
        total = max(LEAST_MEMORY, min(self._budget.total, node.memory_bytes // neighbours))
        return replace(self._budget, total=total, private=total // 2, state=min(self._budget.state, total // 4))


def _join(address: str) -> None:
    try:
        # Ray puts the working directory on its workers' import path, so we give it one that is there already.
        with contextlib.chdir(sysconfig.get_path("stdlib")):
            ray.init(address, configure_logging=False, log_to_driver=False)
    except Exception as error:
        advice = "This machine must be one of its nodes, with the same versions of Ray and Python."
        raise _unusable(f"cannot join the Ray cluster at {address}", f"{_last_line(error)}. {advice}") from error
    leave_signals_to_parent()
    logging.getLogger("ray").propagate = True


def _living_nodes() -> dict[str, Node]:
    nodes = {each["NodeID"]: Node(each) for each in ray.nodes() if each["Alive"]}
    return {name: node for name, node in nodes.items() if node.cpus}


def _faults(nodes: list[Node]) -> list[str]:
    """Return why each can have no worker, or nothing as soon as one can."""
    asked, deadline = {node.ask_version(): node for node in nodes}, time.monotonic() + _START_SECONDS
    faults = [] if nodes else ["no node has a CPU"]
    while asked and (answered := ray.wait(list(asked), timeout=max(0, deadline - time.monotonic()))[0]):
        node = asked.pop(answered[0])
        try:
            if (fault := node.judge(ray.get(answered[0]))) is None:
                return []
        except ray.exceptions.RayError as error:
            fault = f"on node {node.name}, {_last_line(error)}"
        faults.append(fault)
    return faults + [f"node {node.name} does not answer" for node in asked.values()]


def _last_line(error: Exception) -> str:
    """Ray's errors begin with a traceback."""
    return str(getattr(error, "cause", None) or error).strip().rpartition("\n")[2].rstrip(".") or type(error).__name__


def _unusable(message: str, detail: str) -> SqlError:
    return SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, detail=detail)
