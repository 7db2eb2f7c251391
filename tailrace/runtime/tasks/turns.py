"""A turn is a task's work on one round. To the rest of the plan, it happens all at once, at its end.

Until then the task's effects are held, and what is committed of it is where it stood before. So a turn can be suspended
for any time, and a crash meanwhile loses nothing and doubles nothing.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tailrace.engine.ticks.query import Emitted, Query
from tailrace.runtime.nodes.sources import Offset, Services
from tailrace.runtime.preemption.fiber import Fiber
from tailrace.runtime.tasks.rounds import Round
from tailrace.state.spill import NoRoomError

_HELD_BYTES = 64 << 20
_FEW_ROWS = 1024


class Turn:
    """The task was `fed` so far before it. A cursor's output is not held, unless the turn may be undone."""

    fiber: Fiber[None] | None = None
    """Once it has been suspended. The tasks of a shared join have the same."""

    def __init__(self, query: Query, fed: list[Offset], round_: Round, holds: bool) -> None:
        self.fed, self.round, self.holds = fed, round_, holds
        self.position = query.position.copy()
        self.previous = query.changes.previous if query.changes else None
        self.effects: list[Callable[[], None]] = []
        self._held_bytes = 0

    def held(self, emitted: Emitted, services: Services) -> Emitted:
        """Return the same output, on disk if the turn has much."""
        if self.holds and len(rows := emitted.delta.rows) > _FEW_ROWS:
            self._held_bytes += rows.nbytes
            if self._held_bytes > _HELD_BYTES:
                with suppress(NoRoomError):
                    return replace(emitted, delta=replace(emitted.delta, rows=services.spill_files.mapped(rows)))
        return emitted
