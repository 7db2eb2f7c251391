"""Sources that follow a web server: http:// and https:// for server-sent events, ws:// and wss:// for a WebSocket.

client        connecting, and receiving while the last batch is being committed
event_stream  the format of server-sent events
events        their source, which resumes after the last id
websocket     the source that cannot resume
"""

from collections.abc import AsyncGenerator

from tailrace.connectors.interface import Piece
from tailrace.connectors.web.events import follow_events
from tailrace.connectors.web.websocket import follow_websocket
from tailrace.model.connectors import Job, Position


def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    return (follow_websocket if job.url.scheme in ("ws", "wss") else follow_events)(job, position)
