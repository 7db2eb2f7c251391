"""Lines on standard error that name their process, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime


def set_up_logs(role: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _AsJson(role) if as_json else logging.Formatter(f"%(asctime)s {role} %(levelname)s %(message)s")
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)


class _AsJson(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "process": self._role,
            "pid": record.process,
            "level": record.levelname,
            "message": record.getMessage(),
        }
        return json.dumps(fields | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))
