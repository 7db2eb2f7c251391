"""The kinds of sources and sinks, and what one needs in order to run."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import quote

from tailrace.model.definitions import Column, Connector, SourceConnector, Stream, Table
from tailrace.model.feeds import TextLayout
from tailrace.model.secrets import HIDDEN, Secret
from tailrace.model.urls import Url

Position = dict[str, Any]
"""How far a connector has got, as JSON. Its key "shown" is for people, and the rest is its owner's business."""
PAGES, PAGE_TEXTS = "pages", "page_texts"
"""Further keys of a position that is too large to commit with every piece. The first has the range of the numbers of
its pages, which never change. A source that starts is given their texts under the second."""
SECRET_OPTIONS = ("authorization", "first_line", "registry")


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
    source: "Kind | None" = None
    """The kind of its sources, if they share only the URL's scheme with its sinks."""


_MESSAGES, _LOGIN = ("json", "csv"), ("security_protocol", "sasl_mechanism")
_ONLY_READ = ("xml", "log")
_EVENTS = Kind("web.events", (*_MESSAGES, *_ONLY_READ), (), ("events", "authorization", "timeout"))
KINDS = {
    "file": Kind("files", ("csv", "json", *_ONLY_READ, "avro", "parquet", "pcap"), ("csv", "json", "parquet")),
    "tcp": Kind("tcp", ("csv", "json", *_ONLY_READ), ("csv", "json"), ("first_line",), ("first_line",)),
    "kafka": Kind(
        "kafka",
        (*_MESSAGES, *_ONLY_READ, "avro"),
        _MESSAGES,
        ("start", "registry", *_LOGIN),
        ("key", *_LOGIN),
        ("confluent_kafka", "confluent-kafka"),
    ),
    **dict.fromkeys(
        ("mqtt", "mqtts"),
        Kind("mqtt", (*_MESSAGES, *_ONLY_READ), _MESSAGES, ("client_id",), ("max_rate",), ("paho", "paho-mqtt")),
    ),
    **dict.fromkeys(
        ("postgresql", "postgres"),
        Kind("postgres", ("csv",), ("csv",), ("table", "publication", "key", "interval"), ("table",)),
    ),
    **dict.fromkeys(
        ("http", "https"), Kind("webhook", (), ("json",), (), ("authorization",), ("httpx", "httpx"), source=_EVENTS)
    ),
    **dict.fromkeys(
        ("ws", "wss"), Kind("web.websocket", (*_MESSAGES, *_ONLY_READ), (), ("first_line", "authorization", "timeout"))
    ),
}


def kind_of(scheme: str, is_source: bool) -> Kind | None:
    """Return None if the scheme has no such end."""
    if (kind := KINDS.get(scheme)) and is_source:
        kind = kind.source or kind
    return kind if kind and (kind.source_formats if is_source else kind.sink_formats) else None


def has_glob(path: str) -> bool:
    return re.search(r"[*?]|\[.+\]", path) is not None


@dataclass(frozen=True)
class Site:
    """What connectors need to know of their server."""

    files: str | None = None
    """The folder that `file:` is confined to."""
    folder_id: str = ""
    """The data folder's identity, which no copy of it has. It is empty for a folder that began in format 1."""
    runs_connectors: bool = True


@dataclass(frozen=True)
class Job:
    """A connector as a process runs it. Its `columns` are those that its stream had when it was made.

    Those of a sink of changes are cqdiff and the relation's.
    """

    connector: Connector
    stream: Stream | Table
    columns: tuple[Column, ...]
    format: str
    layout: TextLayout
    site: Site
    key: tuple[str, ...] | None = None
    """The columns by which a sink of changes replaces and deletes rows, if it does not just pass on cqdiff."""
    by_suffix: dict[str, "Job | str"] = field(default_factory=dict, compare=False)
    """For a folder's source with no option `format`: how each kind of file is read, or why it cannot be."""

    @property
    def kind(self) -> Kind:
        kind = kind_of(self.url.scheme, isinstance(self.connector, SourceConnector))
        assert kind
        return kind

    @cached_property
    def url(self) -> Url:
        return Url.parse(self.connector.url)

    @property
    def options(self) -> dict[str, str]:
        # A replica's table has by default the same name on both sides.
        named = {"table": '"{}"'.format(self.stream.name.name.replace('"', '""'))} if self.replica else {}
        return named | plain_options(self.connector)

    @property
    def is_running(self) -> bool:
        return self.site.runs_connectors and not self.connector.is_paused

    @property
    def replica(self) -> str | None:
        return replica_of(self.connector)

    @cached_property
    def registry(self) -> Url | None:
        """That of the schemas of a Kafka source's messages."""
        written = self.secret_option("registry")
        return None if written is None else Url.parse(written)

    def secret_option(self, name: str) -> Secret | None:
        return dict(self.connector.options).get(name)

    def without_secrets(self, text: str) -> str:
        """A library or the other end may repeat a secret in an error message, as it is or escaped."""
        passwords = [value for name, value in self.url.parameters.items() if "password" in name]
        if self.registry and self.registry.password:
            passwords.append(self.registry.password)
        secrets = [self.connector.url, self.url.password, *passwords, *map(self.secret_option, SECRET_OPTIONS)]
        for secret in filter(None, (each.reveal().strip() for each in secrets if each)):
            for spelling in (secret, repr(secret)[1:-1], repr(secret.encode())[2:-1], quote(secret, safe="")):
                text = text.replace(spelling, HIDDEN)
        return text


def replica_of(definition: object) -> str | None:
    return definition.replica if isinstance(definition, SourceConnector) else None


def plain_options(connector: Connector) -> dict[str, str]:
    return {name: value.reveal() for name, value in connector.options if name not in SECRET_OPTIONS}


def columns_of(connector: Connector, stream: Stream | Table) -> tuple[Column, ...]:
    """Return those that the stream had when the connector was made."""
    is_sent = isinstance(connector, SourceConnector)
    columns = stream.sent_columns if is_sent and isinstance(stream, Stream) else stream.columns
    return tuple(column for column in columns if column.since < connector.oid)
