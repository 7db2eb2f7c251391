"""The rows that wait for a stream's clock, by time. Behind a slow sender there can be more than memory holds."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tailrace.model.times import FOREVER, Int64s, instants
from tailrace.state.trace import Run, Trace

Spill = Callable[[pa.Table], pa.Table | None]
"""Returns the same rows, mapped from a file, or None if the disk has no room."""

_MEMORY_BYTES = 32 << 20
_SLICE_ROWS = 1 << 19
_SAMPLES_PER_SLICE = 128


class PendingRows:
    """Rows with equal times stay in their order of arrival."""

    def __init__(self, no_rows: pa.Table, time_column: str, spill: Spill | None) -> None:
        self._no_rows = no_rows
        self._time_column = time_column
        self._spill = spill
        self._on_disk, self._in_memory = Trace(no_rows), Trace(no_rows)

    def __len__(self) -> int:
        return len(self._on_disk) + len(self._in_memory)

    @property
    def memory_bytes(self) -> int:
        return self._in_memory.nbytes

    @property
    def has_spilled(self) -> bool:
        return bool(self._on_disk.runs)

    @property
    def first_time(self) -> int:
        return min(self._on_disk.first_key, self._in_memory.first_key)

    def add(self, times: Int64s, rows: pa.Table) -> None:
        self._in_memory.add(times, rows)

    def spill_if_past(self, time: int) -> None:
        """Move the rows to disk if they are many, and some are later than this."""
        if self._spill and self._in_memory.last_key > time and self.memory_bytes > _MEMORY_BYTES:
            if (mapped := self._spill(self._in_memory.between().rows)) is None:
                return
            # Trace.add would merge runs, and so read them back.
            self._on_disk.runs = [*self._on_disk.runs, Run(instants(mapped[self._time_column]), mapped)]
            self._in_memory = Trace(self._no_rows)

    def end_of_slice(self) -> int:
        """Return a time up to which the rows can be in memory at once."""
        if not self.has_spilled:
            return FOREVER
        step = _SLICE_ROWS // _SAMPLES_PER_SLICE
        samples = np.concatenate([run.keys[step - 1 : _SLICE_ROWS : step] for run in self._all().runs])
        return int(np.sort(samples)[_SAMPLES_PER_SLICE - 1]) if len(samples) >= _SAMPLES_PER_SLICE else FOREVER

    def rows(self) -> pa.Table:
        return self._all().between().rows

    def take_before(self, time: int) -> Run[pa.Table]:
        due = self._all().between(high=time)
        self._on_disk.keep(low=time)
        self._in_memory.keep(low=time)
        return due

    def _all(self) -> Trace[pa.Table]:
        whole = Trace(self._no_rows)
        whole.runs = self._on_disk.runs + self._in_memory.runs
        return whole
