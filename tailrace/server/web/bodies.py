"""What the body of a POST holds, by its headers or else by its first bytes."""

import codecs
import re
import zlib
from collections.abc import Mapping

from aiohttp import web

from tailrace.formats.inflating import GZIP, GZIP_OR_ZLIB
from tailrace.formats.layouts import implied_format, options_for
from tailrace.model.errors import not_built

HEAD_BYTES = 64 << 10
"""At most so many are waited for, to tell the format."""
_FORM = "application/x-www-form-urlencoded"
_MEDIA_TYPES = {
    r"(text|application)/(x-)?(csv|tab-separated-values)": "csv",
    r".*[/+-](json|jsonl|ndjson|jsonlines|json-lines)": "json",
    r".*[/+]xml": "xml",
    r".*\bavro\b.*": "avro",
}
_BLANK = rb"(\xef\xbb\xbf)?\s*"
_SIGNATURES = {
    _BLANK + rb'(\[\s*)?\{\s*["}]': "json",
    _BLANK + rb"\[\s*\]\s*\Z": "json",
    _BLANK + rb"<\?xml": "xml",
    rb"Obj\x01": "avro",
}
_UNDECIDED = re.compile(_BLANK + rb"(\[\s*)?(\{\s*)?|\xef\xbb?|\x1f|<\??x?m?|Ob?j?")
_UNREADABLE = {
    b"PAR1\x15": "Parquet",
    b"PK\x03\x04": "a zip file or a workbook",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\0": "xz",
    **{b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)},
}


def options_of(request: web.Request, given: dict[str, str], head: bytes) -> dict[str, str]:
    """Complete the options of the URL by Content-Type, and then by the body's first bytes.

    A form's type says nothing, since curl gives it unasked.
    """
    if request.content_type.startswith("multipart/"):
        raise not_built("a multipart body", "Send the file itself, as curl --data-binary @file does.")
    declared = next((name for pattern, name in _MEDIA_TYPES.items() if re.fullmatch(pattern, request.content_type)), "")
    found = format_of(head)
    name = declared or found or "csv"
    # Change events may be JSON or Avro. The other options that imply a format leave no choice.
    name = given.get("format", name if name == "avro" else implied_format(given, name)).lower()
    implied = {}
    if request.content_type.endswith("tab-separated-values"):
        implied["delimiter"] = "\t"
    if request.charset and request.charset.lower() not in ("utf-8", "utf8", "binary"):
        implied["encoding"] = request.charset
    return options_for(name, implied) | given


def may_have_lost_newlines(request: web.Request, head: bytes) -> bool:
    """Is it what curl -d makes of a file?"""
    return request.content_type == _FORM and bool(head.strip()) and b"\n" not in head and not head.startswith(b"\\")


def is_declared_compressed(headers: Mapping[str, str]) -> bool:
    coding = headers.get("Content-Encoding", "").strip().lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise not_built(f'Content-Encoding "{coding[:50]}"', "Use gzip.")
    return coding not in ("", "identity")


def plain_head(head: bytes, is_compressed: bool) -> bytes:
    """Return the first bytes, inflated if they are compressed. Whoever reads the whole body reports any damage."""
    if not (is_compressed or head.startswith(GZIP)):
        return head[:HEAD_BYTES]
    try:
        return zlib.decompressobj(GZIP_OR_ZLIB).decompress(head, HEAD_BYTES)
    except zlib.error:
        return b"?"


def is_undecided(head: bytes) -> bool:
    """Could more bytes make it a signature?"""
    return _UNDECIDED.fullmatch(head) is not None


def format_of(head: bytes) -> str | None:
    """Return the format that starts so, as no row of CSV does.

    >>> format_of(b'[ {"id": 1'), format_of(b"{1,2},3")
    ('json', None)
    """
    if name := next((name for start, name in _UNREADABLE.items() if head.startswith(start)), None):
        raise not_built(f"posting {name}", "Send CSV or JSON, plain or as gzip.")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        head = head.decode("utf-16", "ignore").encode()
    return next((name for pattern, name in _SIGNATURES.items() if re.match(pattern, head)), None)
