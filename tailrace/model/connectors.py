"""The kinds of sources and sinks, and what one needs in order to run."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from tailrace.model.definitions import Column, Connector, Stream
from tailrace.model.feeds import TextLayout

Position = dict[str, Any]
"""How far a connector has got, as JSON. A sink's has "run", "cqseq" and "time"; a source's is its own business."""


@dataclass(frozen=True)
class Kind:
    """`module` is in `tailrace.connectors`. Of the formats, the first is the default; with none, there is no such end.

    `library` is what it imports, and the package that has it. Tailrace's extra for that is named as the module.
    """

    module: str
    source_formats: tuple[str, ...]
    sink_formats: tuple[str, ...]
    source_options: tuple[str, ...] = ()
    sink_options: tuple[str, ...] = ()
    library: tuple[str, str] | None = None


_MESSAGES, _LOGIN = ("json", "csv"), ("security_protocol", "sasl_mechanism")
KINDS = {
    "file": Kind("files", ("csv", "json", "parquet", "pcap"), ("csv", "json", "parquet")),
    "tcp": Kind("tcp", ("csv", "json"), ("csv", "json"), ("first_line",), ("first_line",)),
    "kafka": Kind(
        "kafka", _MESSAGES, _MESSAGES, ("start", *_LOGIN), ("key", *_LOGIN), ("confluent_kafka", "confluent-kafka")
    ),
    **dict.fromkeys(("mqtt", "mqtts"), Kind("mqtt", _MESSAGES, _MESSAGES, library=("paho", "paho-mqtt"))),
    **dict.fromkeys(
        ("postgresql", "postgres"), Kind("postgres", ("csv",), ("csv",), ("table", "key", "interval"), ("table",))
    ),
    **dict.fromkeys(("http", "https"), Kind("webhook", (), ("json",), (), ("authorization",), ("httpx", "httpx"))),
}


@dataclass(frozen=True)
class Job:
    """A connector as a process runs it. Its `columns` are those that its stream had when it was made."""

    connector: Connector
    stream: Stream
    columns: tuple[Column, ...]
    format: str
    layout: TextLayout
    files: str | None
    """The folder that `file:` is confined to."""

    @property
    def url(self) -> SplitResult:
        return urlsplit(self.connector.url)

    @property
    def options(self) -> dict[str, str]:
        return dict(self.connector.options)

    @property
    def topic(self) -> str:
        """In an MQTT filter, # is a wildcard and no fragment."""
        return unquote(urlsplit(self.connector.url, allow_fragments=False).path.removeprefix("/"))

    @property
    def login(self) -> tuple[str, str] | None:
        return None if self.url.username is None else (unquote(self.url.username), unquote(self.url.password or ""))

    @property
    def shown_url(self) -> str:
        """With nothing that may be a secret, as a webhook's path often is."""
        url = urlsplit(self.connector.url, allow_fragments=False)
        path = "/..." * bool(url.path.strip("/")) if url.scheme.startswith("http") else url.path
        return f"{url.scheme}:{'//' * bool(url.netloc)}{url.netloc.rpartition('@')[2]}{path}"

    def without_secrets(self, text: str) -> str:
        text = text.replace(self.connector.url, self.shown_url)
        for secret in filter(
            None, (self.url.password, self.login and self.login[1], self.options.get("authorization"))
        ):
            text = text.replace(secret, "...")
        return text
