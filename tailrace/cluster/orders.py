"""What the runtime asks of a worker. Each is answered once, and an operator's are carried out in their order."""

from dataclasses import dataclass
from typing import NamedTuple

from tailrace.cluster.lineage import Call, Lineage
from tailrace.ipc.messages import Request
from tailrace.model.errors import SqlError


@dataclass(frozen=True)
class Order:
    """Make the `copy` from a `lineage` if that is given, bring it up to date with `calls`, and then answer.

    The answer is the result of the `question`. With `known`, it is the state, less the parts that have those numbers.
    """

    copy: int
    lineage: Lineage | None
    calls: tuple[Call, ...]
    question: Call | None = None
    known: frozenset[int] | None = None


class Outcome(NamedTuple):
    """A copy that has had an `error` keeps giving that."""

    answer: object
    error: SqlError | None
    cpu_seconds: float
    state_bytes: int


class Work(Request[list[Outcome]]):
    operator: int
    orders: list[Order]


class Discard(Request[None]):
    """This is done at once. A call that is under way on one of the copies is interrupted."""

    operator: int
    copies: list[int]


class Heartbeat(Request[None]):
    """So is this."""
