"""Where the event loop leaves calls for the engine: in a stream's queue if it has one, and otherwise in the inbox."""

import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from tailrace.ipc import messages
from tailrace.ipc.link import Call, Link
from tailrace.model.errors import SqlError
from tailrace.model.times import SECOND
from tailrace.runtime.nodes.sources import wall_clock
from tailrace.runtime.overload.queue import InputQueue


class Wake:
    """In the inbox: a queue has input, a view that waited can be filled, or a suspended query can go on."""


@dataclass(frozen=True)
class InnerCall(Call):
    """One whose answer stays in this process."""

    note_answer: Callable[[object], None] = field(kw_only=True)

    def reply(self, result: object = None) -> None:
        self.note_answer(result)


def _parts(whole: Call) -> list[Call]:
    """A queue keeps each feed's message apart. The whole is answered when all are, which two threads may do."""
    batches, answers, lock = list(whole.message.batches()), dict[int, object](), threading.Lock()

    def note(index: int, answer: object) -> None:
        with lock:
            answers[index] = answer
            is_last = len(answers) == len(batches)
        if is_last:
            whole.reply([answers[each] for each in range(len(batches))])

    return [
        InnerCall(whole.link, None, batch, whole.received, note_answer=partial(note, index))
        for index, batch in enumerate(batches)
    ]


class Gate:
    """The inbox needs no bound of its own: each sender limits what it has unanswered."""

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self.queues: dict[int, InputQueue] = {}
        """By their streams' oids. Only the engine changes this."""
        self._unfinished: deque[tuple[int, int]] = deque()
        """The stream and the time of each call with input that went to the inbox."""

    def put(self, call: Call) -> None:
        if not isinstance(message := call.message, messages.Input):
            self.inbox.put(call)
        elif (own := self.queues.get(message.stream)) is None:
            self._unfinished.append((message.stream, call.received))
            self.inbox.put(call)
        else:
            own.put(*_parts(call) if isinstance(message, messages.Gathered) else [call])
            if self.inbox.empty():
                self.wake()

    def ask(self, link: Link, message: object) -> None:
        """Wait for the engine's answer. For worker threads."""
        answer: Future[object] = Future()
        self.put(InnerCall(link, 0, message, note_answer=answer.set_result))
        if isinstance(error := answer.result(), SqlError):
            raise error

    def wake(self) -> None:
        self.inbox.put(Call(cast(Link, None), None, Wake()))

    def finish(self, calls: list[Call]) -> None:
        """The engine is done with these, which it took from the inbox."""
        for call in calls:
            if isinstance(call.message, messages.Input):
                self._unfinished.popleft()

    def lag(self, stream: int) -> float:
        """Return for how many seconds the oldest input that the engine is not done with has waited."""
        if own := self.queues.get(stream):
            oldest = own.oldest
        else:
            oldest = next((time for each, time in self._unfinished.copy() if each == stream), None)
        return 0.0 if oldest is None else max(0, wall_clock() - oldest) / SECOND

    def queued_rows(self, stream: int) -> int:
        return own.rows if (own := self.queues.get(stream)) else 0

    def has_queued(self, stream: int) -> bool:
        return (own := self.queues.get(stream)) is not None and not own.is_empty
