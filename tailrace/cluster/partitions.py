"""One operator's partitions, as the engine uses them. It never learns that a worker was lost, or a partition moved.

    lineage   checkpoint | call  call  call  call       what the partition is
    copy      ===========|===========                   what a worker has been sent
    heir      ===========|=====                         another copy, which takes over once it has been made

A move thus pauses nothing: the heir gets only the calls that it has missed, with the next question.
"""

import itertools
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, cast

import pyarrow as pa

from tailrace.cluster import balancing
from tailrace.cluster.lineage import Call, Lineage, Recipe, Shipment, Tables, unpacked
from tailrace.cluster.orders import Discard, Order, Outcome, Work
from tailrace.cluster.pool import Pool
from tailrace.cluster.worker import SILENCE_SECONDS, Worker, WorkerLostError
from tailrace.model.errors import SqlError, SqlState

# A checkpoint is taken when the calls since the last would take this much to keep, or this long to repeat.
_LOG_BYTES, _LOG_CALLS, _LOG_SECONDS = 64 << 20, 512, 2.0
# A small state is saved sooner, since it is far cheaper to send again than the calls that led to it.
_LEAST_LOG_BYTES, _LOG_TIMES_STATE = 2 << 20, 4
_BALANCE_SECONDS, _DECAY = 1.0, 0.75
# A partition with no work counts for this much, so that they are spread before anything is known.
_IDLE_LOAD = 0.002
_MOST_LOSSES = 4
_numbers = itertools.count()


@dataclass
class _Copy:
    """It has been sent `sent` of its lineage's calls, or with None, nothing at all."""

    worker: Worker
    number: int
    sent: int | None = None
    made: Future[list[Outcome]] | None = None
    has_answered: bool = False


@dataclass
class Slot:
    """`load` is its recent CPU time, which decays at each balancing."""

    lineage: Lineage
    copy: _Copy | None = None
    heir: _Copy | None = None
    load: float = 0.0
    latest_seconds: float = 0.0
    unsaved_seconds: float = 0.0
    state_bytes: int = 0
    cpu_seconds: float = 0.0


class Partitions:
    """For the engine's thread, and for one of its fibers at a time. `name` is for people."""

    def __init__(self, pool: Pool, name: str, lineages: Iterable[Lineage]) -> None:
        self.name, self.slots = name, [Slot(each) for each in lineages]
        self.cpu_seconds = 0.0
        self.moves = 0
        self._pool, self._number = pool, next(_numbers)
        self._told: list[tuple[list[int], Future[list[Outcome]]]] = []
        self._next_balancing = time.monotonic() + _BALANCE_SECONDS
        self._balanced_over: list[Worker] = []
        self._is_in_call = False
        """Its fiber may be suspended meanwhile, and then nothing else may touch its copies."""
        pool.operators.add(self)
        weakref.finalize(self, _discard, self._number, self.slots).atexit = False

    @staticmethod
    def empty(pool: Pool, name: str, recipe: Recipe, count: int) -> "Partitions":
        return Partitions(pool, name, [Lineage(recipe)] * count)

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def nbytes(self) -> int:
        """As of their last answers."""
        return sum(slot.state_bytes for slot in self.slots)

    @property
    def lineages(self) -> tuple[Lineage, ...]:
        """Their state as it is now. This copies nothing, and asks no worker."""
        return tuple(slot.lineage for slot in self.slots)

    @property
    def workers(self) -> set[Worker]:
        """Those that have any of its copies."""
        return {copy.worker for slot in self.slots for copy in (slot.copy, slot.heir) if copy}

    def to_all(self, method: str, *arguments: object) -> dict[int, Call]:
        return dict.fromkeys(range(len(self)), Call(method, arguments))

    def note(self, calls: Mapping[int, Call]) -> None:
        """Have these made in their turn, before the next question. An error of theirs comes with that."""
        for partition, call in calls.items():
            self.slots[partition].lineage = self.slots[partition].lineage.after(call)

    def tell(self, calls: Mapping[int, Call]) -> None:
        """Like `note`, but the workers begin at once. Call `settle` before the engine goes on to other things."""
        self.note(calls)
        self._told += self._send({partition: Order(0, None, ()) for partition in calls}, SILENCE_SECONDS)

    def ask(self, calls: Mapping[int, Call], changes: bool = True) -> dict[int, Any]:
        """Return each call's result, or raise the lowest partition's error. One that `changes` nothing is not kept."""
        answers = self._answers({partition: Order(0, None, (), call) for partition, call in calls.items()})
        for partition, call in calls.items() if changes else ():
            slot = self.slots[partition]
            assert slot.copy
            slot.lineage = slot.lineage.after(call)
            slot.copy.sent = len(slot.lineage.calls)
        self._tend()
        return answers

    def settle(self) -> None:
        """Wait for all that they were told, and keep their logs in bounds."""
        self._answers({partition: Order(0, None, ()) for told, _ in self._told for partition in told})
        self._tend()

    def go_back(self, lineages: Sequence[Lineage]) -> None:
        """Be as they were when they had these."""
        changed = [(slot, old) for slot, old in zip(self.slots, lineages, strict=True) if slot.lineage is not old]
        _discard(self._number, [slot for slot, _ in changed])
        for slot, lineage in changed:
            slot.lineage = lineage

    def save(self, path: str) -> Tables:
        """Only new parts travel, and a snapshot writes only those."""
        self._checkpoint([n for n, slot in enumerate(self.slots) if slot.lineage.calls or not slot.lineage.checkpoint])
        saved: Tables = {path: pa.table({"#partitions": [len(self)]})}
        for partition, slot in enumerate(self.slots):
            saved |= {f"{path}/{partition}:{name}": each for name, each in (slot.lineage.checkpoint or {}).items()}
        return saved

    def close(self) -> None:
        """Free the workers' memory now. They can still be used, at the cost of making them again."""
        _discard(self._number, self.slots)

    def follow_workers(self) -> bool:
        """Move and remake copies as workers have come and gone, with no waiting. Return False if it cannot be now."""
        if self._is_in_call or self._told or not (ready := self._pool.ready):
            return False
        for slot in self.slots:
            self._hand_over(slot, is_urgent=False)
        if ready != self._balanced_over or not self.workers.issubset(ready):
            self._begin_moves(ready)
        return True

    def _answers(self, orders: dict[int, Order]) -> dict[int, Any]:
        """If this is given up halfway, the copies are in no known state, and go."""
        outcomes: dict[int, Outcome] = {}
        self._is_in_call = True
        try:
            for losses in range(_MOST_LOSSES):
                # It may be this very work that makes its workers fall silent, or die.
                wanted = {partition: order for partition, order in orders.items() if partition not in outcomes}
                sent = self._send(wanted, SILENCE_SECONDS * 2**losses)
                told, self._told = self._told, []
                for each in told:
                    self._collect(*each)
                for each in sent:
                    outcomes |= self._collect(*each)
                if len(outcomes) == len(orders):
                    break
            else:
                raise SqlError(SqlState.INTERNAL_ERROR, f"{_MOST_LOSSES} workers in a row were lost over its work")
            if error := next((error for _, each in sorted(outcomes.items()) if (error := each.error)), None):
                raise error
        except BaseException:
            _discard(self._number, [self.slots[partition] for partition in orders])
            raise
        finally:
            self._is_in_call = False
        return {partition: outcomes[partition].answer for partition in orders}

    def _send(self, orders: Mapping[int, Order], patience: float) -> list[tuple[list[int], Future[list[Outcome]]]]:
        """Each order is completed with its copy, and what that lacks."""
        self._place(orders)
        by_worker: dict[Worker, dict[int, Order]] = defaultdict(dict)
        for partition, order in orders.items():
            slot = self.slots[partition]
            assert slot.copy
            by_worker[slot.copy.worker][partition] = _up_to_date(order, slot.copy, slot.lineage)
        return [
            (list(own), worker.request(Work(self._number, list(own.values())), patience))
            for worker, own in by_worker.items()
        ]

    def _collect(self, partitions: list[int], answer: Future[list[Outcome]]) -> dict[int, Outcome]:
        self._pool.wait(answer)
        if isinstance(answer.exception(), WorkerLostError):
            return {}
        outcomes = dict(zip(partitions, answer.result(), strict=True))
        for partition, outcome in outcomes.items():
            slot, seconds = self.slots[partition], outcome.cpu_seconds
            slot.unsaved_seconds += seconds
            slot.state_bytes, self.cpu_seconds = outcome.state_bytes, self.cpu_seconds + seconds
            slot.cpu_seconds += seconds
            self._pool.charge(seconds)
            if slot.copy:
                slot.copy.worker.cpu_seconds += seconds
                # A copy's first answer includes its catching up. As load, that would make it move again.
                slot.latest_seconds = seconds if slot.copy.has_answered else slot.latest_seconds
                slot.load, slot.copy.has_answered = slot.load + slot.latest_seconds, True
        return outcomes

    def _place(self, partitions: Iterable[int]) -> None:
        """Give each a copy on a worker that lives."""
        workers, homeless = self._pool.available(), []
        for partition in partitions:
            slot = self.slots[partition]
            self._hand_over(slot, is_urgent=not slot.copy or slot.copy.worker.is_lost)
            if slot.copy is None or slot.copy.worker.is_lost:
                homeless.append(partition)
        owners = self._owners(workers) if homeless else {}
        for partition in homeless:
            self.slots[partition].copy = _Copy(owners[partition], next(_numbers))

    def _hand_over(self, slot: Slot, is_urgent: bool) -> None:
        """Have the heir take over, if it has been made or the copy cannot wait for that."""
        heir = slot.heir
        if heir and heir.worker.is_lost:
            slot.heir = None
            # Making it may be what kills workers. So after two losses it waits for a call, whose tries are counted.
            if slot.copy and slot.copy.worker.is_lost:
                slot.copy = None
        elif heir and heir.made and (is_urgent or heir.made.done()):
            slot.heir = None
            _discard(self._number, [slot])
            slot.copy, self.moves = heir, self.moves + 1
            heir.worker.moves += 1

    def _owners(self, workers: list[Worker]) -> dict[int, Worker]:
        # Operators with few partitions, or with one that is hot, do not all favour the same worker.
        first = self._number % len(workers)
        now = {n: copy.worker for n, slot in enumerate(self.slots) if (copy := slot.heir or slot.copy)}
        loads = {n: slot.load + _IDLE_LOAD for n, slot in enumerate(self.slots)}
        return balancing.assign(loads, now, workers[first:] + workers[:first])

    def _tend(self) -> None:
        slots = self.slots
        most_bytes = min(_LOG_BYTES, _LEAST_LOG_BYTES + _LOG_TIMES_STATE * self.nbytes)
        is_long = sum(slot.lineage.call_bytes for slot in slots) > most_bytes
        if is_long or sum(slot.unsaved_seconds for slot in slots) > _LOG_SECONDS * self._pool.size:
            self._checkpoint([n for n, slot in enumerate(slots) if slot.lineage.calls])
        else:
            self._checkpoint([n for n, slot in enumerate(slots) if len(slot.lineage.calls) > _LOG_CALLS])
        if time.monotonic() >= self._next_balancing:
            self.balance()

    def balance(self) -> None:
        """Begin the moves that even out the load. Nothing may be under way."""
        self._next_balancing = time.monotonic() + _BALANCE_SECONDS
        if ready := self._pool.ready:
            self._begin_moves(ready)
        for slot in self.slots:
            slot.load *= _DECAY

    def _begin_moves(self, workers: list[Worker]) -> None:
        self._balanced_over, pool = workers, self._pool
        for partition, worker in self._owners(workers).items():
            slot = self.slots[partition]
            if slot.heir and slot.heir.worker is not worker:
                # It can move again only when this move is done.
                self._balanced_over = []
            elif slot.copy and not slot.heir and slot.copy.worker is not worker:
                slot.heir = _Copy(worker, next(_numbers))
                slot.heir.made = self._catch_up(slot.heir, slot.lineage)
                slot.heir.made.add_done_callback(lambda _: pool.ask_for_tending())

    def _catch_up(self, heir: _Copy, lineage: Lineage) -> Future[list[Outcome]]:
        return heir.worker.request(Work(self._number, [_up_to_date(Order(0, None, ()), heir, lineage)]))

    def _checkpoint(self, partitions: list[int]) -> None:
        known = {partition: self.slots[partition].lineage.parts for partition in partitions}
        orders = {partition: Order(0, None, (), known=frozenset(parts)) for partition, parts in known.items()}
        for partition, shipment in self._answers(orders).items() if orders else ():
            slot = self.slots[partition]
            if slot.heir:
                self._catch_up(slot.heir, slot.lineage)
            slot.lineage = Lineage(slot.lineage.recipe, unpacked(cast(Shipment, shipment), known[partition]))
            for copy in filter(None, (slot.copy, slot.heir)):
                copy.sent = 0
        for slot in self.slots:
            slot.unsaved_seconds *= bool(slot.lineage.calls)


def stored_lineages(recipe: Recipe, saved: Mapping[str, Any], path: str) -> list[Lineage] | None:
    """Return what `save` gave under this path, or None if it was not partitioned."""
    if not (isinstance(head := saved.get(path), pa.Table) and head.column_names == ["#partitions"]):
        return None
    checkpoints: list[Tables] = [{} for _ in range(head[0][0].as_py())]
    for name, each in saved.items():
        if name.startswith(f"{path}/"):
            partition, _, own_name = name.removeprefix(f"{path}/").partition(":")
            checkpoints[int(partition)][own_name] = each
    return [Lineage(recipe, each) for each in checkpoints]


def _up_to_date(order: Order, copy: _Copy, lineage: Lineage) -> Order:
    sent, copy.sent = copy.sent, len(lineage.calls)
    if sent is None:
        return replace(order, copy=copy.number, lineage=lineage)
    return replace(order, copy=copy.number, calls=lineage.calls[sent:])


def _discard(operator: int, slots: Iterable[Slot]) -> None:
    by_worker: dict[Worker, list[int]] = defaultdict(list)
    for slot in slots:
        for copy in filter(None, (slot.copy, slot.heir)):
            by_worker[copy.worker].append(copy.number)
        slot.copy = slot.heir = None
    for worker, copies in by_worker.items():
        worker.request(Discard(operator, copies))
