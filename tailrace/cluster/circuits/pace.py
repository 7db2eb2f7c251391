"""Whether the workers are worth it. To send a row can cost the runtime more than to filter or to index it.

So large changes are timed both ways, for each set of sources. This goes by CPU time, which other load does not swell.
"""

from dataclasses import dataclass

# The first change in the workers also has them make their partitions, so the second is the one to go by.
_FIRST_IN_WORKERS = 2
_FIRST_RETRIAL = 32
# Partitions take at most about this many times as long, together, as one operator does.
_OVERHEAD = 2


@dataclass
class Pace:
    """Times are in seconds for a row."""

    changes: int = 0
    in_workers: float = 0.0
    in_runtime: float = 0.0
    """Until it has been timed, this is the least that it could be."""
    has_timed_runtime: bool = False

    def favours_workers(self) -> bool:
        """Decide for the next change. The slower way is tried again each time that their number has doubled."""
        self.changes += 1
        if self.changes <= _FIRST_IN_WORKERS:
            return True
        is_retrial = self.changes >= _FIRST_RETRIAL and self.changes.bit_count() == 1
        return (self.in_workers < self.in_runtime) != is_retrial

    def note_runtime(self, seconds: float) -> None:
        self.in_runtime, self.has_timed_runtime = seconds, True

    def note_workers(self, own: float, theirs: float, workers: int) -> None:
        """The runtime waits for the workers, so their times add up."""
        self.in_workers = own + theirs / workers
        if not self.has_timed_runtime:
            self.in_runtime = theirs / _OVERHEAD
