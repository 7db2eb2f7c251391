"""The control line `\\reject`, by which a sender lists in `tcq_rejected` a row that it could not read."""

from urllib.parse import quote, unquote

from tailrace.formats.text.decoded import malformed
from tailrace.formats.text.records import Control
from tailrace.model.errors import SqlState
from tailrace.model.feeds import MAX_RAW_CHARACTERS, Refusal

REJECT = "\\reject"


def reject_line(refusal: Refusal) -> bytes:
    """The cause and the row are escaped as in a URL, so that they hold no quote, delimiter or newline."""
    return f"{REJECT} {quote(refusal.detail[:MAX_RAW_CHARACTERS])} {quote(refusal.raw)}\n".encode()


def rejected_by(control: Control) -> Refusal:
    detail, _, raw = control.text.removeprefix(f"{REJECT} ").partition(" ")
    return malformed(control.line, SqlState.BAD_COPY_FORMAT, unquote(detail), unquote(raw).encode())
