"""Noticing that a broker has dropped messages.

MQTT has no word for that. But Mosquitto gives a session's messages the packet ids 1, 2, ... 65535, 1, ... before it
decides whether there is room for them, so each one that it drops leaves a gap. Other brokers may pick any free id, so a
gap counts only if the broker has been seen to count upward, and never to start again from 1.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from tailrace.connectors.mqtt.packets import MAX_PACKET_ID, Message

_CONVINCING_STREAK = 10


@dataclass
class GapFinder:
    """Its fields are part of the source's position, so a gap shows across a restart too.

    >>> GapFinder().count_missing(Message(n, False, b"") for n in [*range(1, 20), 25, 26])
    5
    """

    last_id: int = 0
    streak: int = 0
    """How many ids in a row have each followed the one before. It stays once it is convincing."""
    reuses_ids: bool = False

    def count_missing(self, messages: Iterable[Message]) -> int:
        missing = 0
        for packet_id, is_resent, _ in messages:
            skipped = (packet_id - self.last_id - 1) % MAX_PACKET_ID
            # A message at QoS 0 has no id, and one that is resent may have an old one.
            if not packet_id or (skipped and is_resent):
                continue
            self.last_id = packet_id
            if skipped and packet_id == 1:
                self.reuses_ids = True
            elif self.streak < _CONVINCING_STREAK:
                self.streak = 0 if skipped else self.streak + 1
            elif not self.reuses_ids:
                missing += skipped
        return missing
