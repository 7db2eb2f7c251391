"""An MQTT source's position: which session the broker keeps for it, and what that session is known to hold."""

import uuid
from dataclasses import asdict, dataclass, field

from tailrace.connectors.mqtt.gaps import GapFinder
from tailrace.duck.quoting import as_written, literal
from tailrace.model.connectors import Job, Position
from tailrace.model.definitions import DEFAULT_SCHEMA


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

    @classmethod
    def from_position(cls, position: Position) -> "Session":
        """A position of format 1 has only "session"."""
        return cls(
            position["session"],
            position.get("folder", ""),
            position.get("option", ""),
            list(position.get("topics", ())),
            position.get("established", True),
            GapFinder(**position.get("gaps", {})),
        )

    def position(self) -> Position:
        return {
            "session": self.client_id,
            "folder": self.folder_id,
            "option": self.option,
            "topics": list(self.topics),
            "established": self.is_established,
            "gaps": asdict(self.gaps),
            "shown": f"client id {self.client_id}",
        }


def choose_session(job: Job, position: Position | None) -> tuple[Session, str | None]:
    """Return the session to use, and a warning if the position's own has to be left to another data folder."""
    option, folder_id, warning = job.options.get("client_id", ""), job.site.folder_id, None
    session = Session(_new_client_id(), folder_id) if position is None else Session.from_position(position)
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
    alter = f"ALTER SOURCE {_sql_name(job)} SET (client_id = {literal(original)})"
    first = "set client_id to '' and let the source run; then " if is_inherited else ""
    return (
        f"this data folder is a copy, so the source has a new session, without the messages that the broker keeps for "
        f'the original\'s client id "{original}"; if the original is gone, {first}{alter} takes its session over'
    )


def _sql_name(job: Job) -> str:
    name = job.connector.name
    parts = [name.name] if name.schema == DEFAULT_SCHEMA else [name.schema, name.name]
    return ".".join(map(as_written, parts))
