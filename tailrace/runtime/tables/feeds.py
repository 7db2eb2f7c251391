"""Each table's waiting input, and the transactions that commit it.

A table has one transaction at a time, which takes all that waits, from all senders. If that fails, the senders are
halved until those at fault are alone. One whose rows a session's open transaction has changed waits and tries again,
while the others go on.
"""

import asyncio
import copy
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from itertools import islice

from tailrace.catalog.stored import FORGET_DROPPED_FEEDS
from tailrace.duck.connection import Connection
from tailrace.engine.halving import parts_and_errors
from tailrace.ipc.link import Call, Link
from tailrace.ipc.messages import Feeding, FeedTable, GetPosition, Move, Rows
from tailrace.ipc.tasks import first_of, in_background
from tailrace.model.definitions import Table
from tailrace.model.errors import SqlError, SqlState, internal
from tailrace.model.feeds import REPORTED_REFUSALS
from tailrace.runtime.capturing import Noted
from tailrace.runtime.committer import Commit
from tailrace.runtime.feeder import Loss, position_changed
from tailrace.runtime.nodes.intake import Outcome
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.overload.gate import Gate
from tailrace.runtime.preemption.watchdog import WATCHDOG, Watch
from tailrace.runtime.tables.applying import Applier
from tailrace.runtime.tables.keys import keys_of
from tailrace.runtime.tables.ledger import Ledger

log = logging.getLogger(__name__)

CONFLICT_SECONDS = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5
# For how long a session's transaction is waited for. That grows while there are conflicts.
_LEAST_PATIENCE, _MOST_PATIENCE = 0.25, 4.0
_LINGER_SECONDS = 1.0
# The engine brings a whole transaction into the views at once.
_MOST_ROWS = 131_072
_WORKERS = 8
_MOST_FAILURES = 10_000
# Keys are checked beforehand, so a duplicate is one that a session has committed since.
_CONFLICTS = (SqlState.SERIALIZATION_FAILURE, SqlState.UNIQUE_VIOLATION)


class TableFeeds:
    """Its methods run on the event loop. What waits here counts against its senders' credit."""

    def __init__(self, services: Services, gate: Gate, server: Callable[[], Link]) -> None:
        self._transactions = _Transactions(services, gate)
        self._server = server
        self._pool = ThreadPoolExecutor(_WORKERS, "feeder")
        self._queues: dict[int, _Queue] = {}
        self._failures: OrderedDict[Hashable, SqlError] = OrderedDict()
        """Once a feed's message has failed, its later ones would leave a gap."""

    def put(self, call: Call, request: FeedTable) -> None:
        if failure := self._failures.get(_sender(call)):
            call.reply(copy.copy(failure))
            return
        if (queue := self._queues.get(request.table.oid)) is None:
            queue = self._queues[request.table.oid] = _Queue()
            in_background(self._serve(request.table, queue))
        queue.calls.append(call)
        queue.news.set()

    async def _serve(self, table: Table, queue: "_Queue") -> None:
        loop, server = asyncio.get_running_loop(), self._server()
        # Once the server is gone, this process is about to end.
        with suppress(SqlError):
            await server.request(Feeding(table.oid, True))
            await loop.run_in_executor(self._pool, self._transactions.tidy)
            while calls := await queue.next_calls():
                answers = await loop.run_in_executor(self._pool, self._transactions.run, table, calls, queue.patience)
                self._answer(table, queue, calls, answers)
            del self._queues[table.oid]
            await server.request(Feeding(table.oid, False))

    def _answer(self, table: Table, queue: "_Queue", calls: list[Call], answers: dict[int, object]) -> None:
        outcomes = {_sender(call): answers[id(call)] for call in calls}
        errors = {sender: each for sender, each in outcomes.items() if isinstance(each, SqlError)}
        waiting = {sender for sender, error in errors.items() if error.state in _CONFLICTS and queue.put_off(sender)}
        failed = {sender: _explained(error, table) for sender, error in errors.items() if sender not in waiting}
        for sender in outcomes.keys() - waiting:
            queue.delays.pop(sender, None)
        calls, queue.calls = queue.calls, []
        for call in calls:
            if error := failed.get(sender := _sender(call)):
                call.reply(copy.copy(error))
                if isinstance(call.message.content, Rows):
                    self._failures[sender] = error
            elif id(call) in answers and sender not in waiting:
                call.reply(answers[id(call)])
            else:
                queue.calls.append(call)
        while len(self._failures) > _MOST_FAILURES:
            self._failures.popitem(last=False)


@dataclass
class _Delay:
    since: float
    until: float = 0.0


@dataclass
class _Queue:
    calls: list[Call] = field(default_factory=list)
    delays: dict[Hashable, _Delay] = field(default_factory=dict)
    """Of the senders whose last transaction had a conflict."""
    news: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def patience(self) -> float:
        longest = max((time.monotonic() - each.since for each in self.delays.values()), default=0)
        return min(_LEAST_PATIENCE + longest, _MOST_PATIENCE)

    def put_off(self, sender: Hashable) -> bool:
        """Return False if it has tried for long enough."""
        delay = self.delays.setdefault(sender, _Delay(now := time.monotonic()))
        delay.until = now + min(_FIRST_PAUSE + now - delay.since, _LONGEST_PAUSE)
        return now - delay.since < CONFLICT_SECONDS

    async def next_calls(self) -> list[Call]:
        """Return those for one transaction, which stay in the queue, or none if there has been no input for a while."""
        while not (due := self._due()):
            self.news.clear()
            pauses = [each.until - time.monotonic() for each in self.delays.values()]
            await first_of(self.news, timeout=max(0, min(pauses, default=_LINGER_SECONDS)))
            if not self.calls:
                break
        return due

    def _due(self) -> list[Call]:
        due, rows, sources, now = list[Call](), 0, set[Hashable](), time.monotonic()
        for call in self.calls:
            sender = _sender(call)
            if rows < _MOST_ROWS and sender not in sources and self.delays.get(sender, _Delay(now)).until <= now:
                due.append(call)
                rows += sum(len(each.rows) for each in _batches(call))
                # A source that starts again asks for its position, which must be a committed one.
                sources |= set() if isinstance(call.message.content, Rows) else {sender}
        return due


class _Transactions:
    """Its methods run on worker threads."""

    def __init__(self, services: Services, gate: Gate) -> None:
        self._services = services
        self._gate = gate
        self._root, self._private = services.storage.connect(), services.private.another()

    def tidy(self) -> None:
        """Another table's feed may be doing the same."""
        with suppress(SqlError), closing(self._root.another()) as database:
            database.execute(FORGET_DROPPED_FEEDS)

    def run(self, table: Table, calls: list[Call], patience: float) -> dict[int, object]:
        """Return the answer to each call, by its `id`. All of one sender's calls succeed or fail together."""
        senders = list(dict.fromkeys(map(_sender, calls)))

        def attempt(start: int, end: int) -> dict[int, object]:
            chosen = set(senders[start:end])
            try:
                with self._services.turns.feeding(table.oid, patience) if keys_of(table) else nullcontext():
                    return self._transact(table, [call for call in calls if _sender(call) in chosen])
            except SqlError as error:
                if not self._root.is_usable():
                    self._services.fail(error)
                raise
            except Exception as error:
                log.exception("feeding a table failed")
                raise internal(error) from error

        parts, errors = parts_and_errors(attempt, len(senders))
        failed = {senders[index]: error for index, error in errors.items()}
        answers: dict[int, object] = {id(call): failed.get(_sender(call)) for call in calls}
        for part in parts:
            answers |= part
        return answers

    def _transact(self, table: Table, calls: list[Call]) -> dict[int, object]:
        services, link, unnoted, answers = self._services, calls[0].link, set[int](), dict[int, object]()
        if any(map(_batches, calls)):
            services.storage.check_room()
        began, database = services.following.moment(), self._root.another()
        noted = Noted() if services.following.must_note({table.oid}, unnoted) else None
        try:
            database.execute("BEGIN")
            calls = [call for call in calls if self._goes_on(call, Ledger(table.oid, database), answers)]
            batches = [(each, call.message.replaces) for call in calls for each in _batches(call)]
            applier = Applier(table, database, noted, self._private)
            outcomes = self._apply(applier, table, database, batches) if batches else []
            if noted and noted.changes:
                self._gate.ask(link, Commit(database, noted, began, set()))
            elif applier.updated is not None:
                with services.turns.alone(table.oid) as is_alone:
                    if not is_alone:
                        applier.write_anew(applier.updated)
                    services.storage.commits.commit(database)
            elif calls:
                services.storage.commits.commit(database)
        finally:
            database.close()
            if services.following.end_unnoted(unnoted):
                self._gate.wake()
        files = (batch.file for batch, _ in batches)
        if refusals := [each.in_file(file) for (_, own), file in zip(outcomes, files, strict=True) for each in own]:
            services.journal.refused(str(table.name), refusals)
            self._gate.wake()
        in_turn = ((tally, own[:REPORTED_REFUSALS]) for tally, own in outcomes)
        for call in calls:
            answered = list(islice(in_turn, len(_batches(call))))
            answers[id(call)] = answered[0] if isinstance(call.message.content, Rows) else None
        return answers

    def _apply(
        self, applier: Applier, table: Table, database: Connection, batches: list[tuple[Rows, bool]]
    ) -> list[Outcome]:
        with self._services.storage.cache.adding_to([table]):
            rows, replace = zip(*batches, strict=True)
            return WATCHDOG.run(Watch(database.interrupt), lambda: applier.apply(rows, replace))

    def _goes_on(self, call: Call, ledger: Ledger, answers: dict[int, object]) -> bool:
        """Read or move a source's position. Return False if that has answered the call."""
        content = call.message.content
        if isinstance(content, GetPosition):
            answers[id(call)] = ledger.position(content.connector)
        elif isinstance(content, Move) and ledger.position(content.connector) != content.before:
            raise position_changed()
        elif isinstance(content, Move):
            if content.loss:
                # It is stored first, so a crash may tell of the loss twice, but cannot hide it.
                self._gate.ask(call.link, Loss(*content.loss))
            ledger.keep_position(content.connector, content.after)
        return id(call) not in answers


def _sender(call: Call) -> Hashable:
    content = call.message.content
    return ("feed", content.feed) if isinstance(content, Rows) else ("source", content.connector)


def _batches(call: Call) -> list[Rows]:
    content = call.message.content
    parts = content.parts if isinstance(content, Move) else [content]
    return [each for each in parts if isinstance(each, Rows)]


def _explained(error: SqlError, table: Table) -> SqlError:
    if error.state is SqlState.UNDEFINED_TABLE:
        return SqlError(error.state, f'table "{table.name}" was dropped')
    if error.state is SqlState.SERIALIZATION_FAILURE:
        message = (
            f'for {CONFLICT_SECONDS:g} s, other transactions have held rows of "{table.name}" that the feed changes'
        )
        return SqlError(error.state, message, hint="End those, and send the rest again.")
    return error
