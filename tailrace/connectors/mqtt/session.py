"""An MQTT source's position: which session the broker keeps for it, and what that session is known to hold."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field

from tailrace.catalog.records import from_plain, to_plain
from tailrace.connectors.mqtt.packets import MAX_PACKET_ID, Message
from tailrace.duck.quoting import as_written, literal
from tailrace.model.connectors import Job, Position
from tailrace.model.definitions import DEFAULT_SCHEMA

_CONVINCING_STREAK = 10


@dataclass
class GapFinder:
    """Notices that a broker has dropped messages, also across a restart.

    MQTT has no word for that. But Mosquitto gives a session's messages the packet ids 1, 2, ... 65535, 1, ... before it
    decides whether there is room for them, so each one that it drops leaves a gap. Other brokers may pick any free id,
    so a gap counts only if the broker has been seen to count upward, and never to start again from 1.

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


@dataclass
class Session:
    client_id: str
    folder_id: str
    """The data folder that the session belongs to."""
    option: str = ""
    """The option `client_id` as it was last seen. Only a change of it is obeyed, because a copy inherits it."""
    topics: list[str] = field(default_factory=list)
    """Every filter that the session may be subscribed to. One is committed here before the broker hears of it."""
    is_established: bool = False
    """True once the broker has begun to keep messages, so that to lose the session is to lose those."""
    gaps: GapFinder = field(default_factory=GapFinder)

    def position(self) -> Position:
        return to_plain(self) | {"shown": f"client id {self.client_id}"}


def choose_session(job: Job, position: Position | None) -> tuple[Session, str | None]:
    """Return the session to use, and a warning if the position's own has to be left to another data folder."""
    option, folder_id, warning = job.options.get("client_id", ""), job.site.folder_id, None
    if position is None:
        session = Session(_new_client_id(), folder_id)
    elif "session" in position:
        # That is all that format 1 has.
        session = Session(position["session"], folder_id="", is_established=True)
    else:
        session = from_plain(Session, position)
    if option and option != session.option:
        if option != session.client_id:
            session.client_id, session.gaps = option, GapFinder()
    elif session.folder_id != folder_id:
        warning = _copy_warning(job, session.client_id, is_inherited=option == session.client_id)
        session = Session(_new_client_id(), folder_id)
    session.folder_id, session.option = folder_id, option
    if job.url.path not in session.topics:
        session.topics.append(job.url.path)
    return session, warning


def _new_client_id() -> str:
    """Every broker must accept 23 letters and digits."""
    return f"tailrace{uuid.uuid4().hex[:15]}"


def _copy_warning(job: Job, original: str, is_inherited: bool) -> str:
    name = job.connector.name
    parts = [name.name] if name.schema == DEFAULT_SCHEMA else [name.schema, name.name]
    alter = f"ALTER SOURCE {'.'.join(map(as_written, parts))} SET (client_id = {literal(original)})"
    first = "set client_id to '' and let the source run; then " if is_inherited else ""
    return (
        f"this data folder is a copy, so the source has a new session, without the messages that the broker keeps for "
        f'the original\'s client id "{original}"; if the original is gone, {first}{alter} takes its session over'
    )
