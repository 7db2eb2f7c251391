"""Committing transactions that have changed followed tables, in one order, and bringing the views up to date.

    the transaction's commit    its rows, and a log of its changes
    the writer's commit         the views' rows and state, and how much of the log they have had

After a crash between the two, recovery gives the views the rest of the log. Readers of views wait meanwhile.
"""

from dataclasses import dataclass

from tailrace.duck.connection import Connection
from tailrace.ipc.link import Call
from tailrace.model.errors import SqlError, SqlState
from tailrace.runtime.capturing import Noted
from tailrace.runtime.driver import Driver
from tailrace.runtime.graph.graph import Node
from tailrace.runtime.nodes.followed_table import FollowedTable
from tailrace.runtime.nodes.sources import Services


@dataclass(frozen=True)
class Commit:
    """In the engine's inbox. The transaction `began` at that moment of `Following`."""

    database: Connection
    noted: Noted
    began: int
    unnoted: set[int]


class Committer:
    """For the engine's thread."""

    def __init__(self, driver: Driver, services: Services) -> None:
        self._driver = driver
        self._services = services
        self._waiting: list[Call] = []

    def put(self, call: Call) -> None:
        self._waiting.append(call)

    def commit_all(self) -> None:
        """The plan must be settled."""
        calls, self._waiting, changed, outcomes = self._waiting, [], list[Node](), list[SqlError | None]()
        if not calls:
            return
        with self._services.following.committing:
            for call in calls:
                try:
                    changed += self._commit(call.message)
                    outcomes.append(None)
                except SqlError as error:
                    outcomes.append(error)
            self._driver.settle(changed)
            self._services.writer.flush()
        for call, outcome in zip(calls, outcomes, strict=True):
            call.reply(outcome)

    def _commit(self, commit: Commit) -> list[FollowedTable]:
        following, database = self._services.following, commit.database
        nodes = ((self._driver.graph.sources.get(oid), rows.whole()) for oid, rows in commit.noted.changes.items())
        changes = [(node, run) for node, run in nodes if isinstance(node, FollowedTable) and len(run)]
        changes = [(node, run) for node, run in changes if node.is_followed]
        try:
            if following.may_be_stale(commit.noted.removes_from, commit.began):
                message = "another session has changed a table since this transaction began, and a view now follows it"
                raise SqlError(SqlState.SERIALIZATION_FAILURE, message, hint="Run the transaction again.")
            if any((run.counts > 0).any() for _, run in changes):
                # The views' commit must not fail once this one is done.
                self._services.storage.check_room()
            for node, run in changes:
                node.log_in(database, run)
            self._services.storage.commits.commit(database)
        except SqlError as error:
            database.roll_back()
            if not database.is_usable():
                self._services.fail(error)
            raise
        finally:
            database.close()
            following.end_unnoted(commit.unnoted)
            self._services.turns.leave(database)
            self._services.edits.leave(database)
        for node, run in changes:
            node.take(run)
        return [node for node, _ in changes]
