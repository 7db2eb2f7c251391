"""How fast an MQTT sink publishes.

A broker acknowledges a message however far behind its subscribers are, and Mosquitto drops those for a subscriber that
is 1,000 behind. A batch sent at full speed would lose half its rows that way, so a sink goes no faster than an ordinary
subscriber, such as one in Python, can read, unless its option `max_rate` says otherwise.
"""

import math

USUAL_RATE = 5000
_HEAD_START_SECONDS = 0.1
"""After a pause, this much of the rate may go at once."""


class Pace:
    def __init__(self, messages_per_second: int = USUAL_RATE) -> None:
        self._rate = messages_per_second
        self._shortest_trip = math.inf
        self._due = -math.inf

    @property
    def window(self) -> int:
        """The fewest messages in flight that reach the rate. So when the broker is busy, the sink slows down with it.

        >>> pace = Pace()
        >>> pace.note_round_trip(0.004)
        >>> pace.window
        20
        """
        if self._shortest_trip == math.inf:
            return 1
        return max(1, math.ceil(self._shortest_trip * self._rate))

    def note_round_trip(self, seconds: float) -> None:
        self._shortest_trip = min(self._shortest_trip, seconds)

    def pause_after(self, count: int, now: float) -> float:
        """Return how long to wait, now that `count` more messages are sent.

        >>> pace = Pace()
        >>> [round(pace.pause_after(400, now=0.0), 2) for _ in range(3)]
        [0.0, 0.06, 0.14]
        """
        self._due = max(self._due, now - _HEAD_START_SECONDS) + count / self._rate
        return max(0.0, self._due - now)
