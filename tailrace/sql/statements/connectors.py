"""Checking CREATE and ALTER of sources and sinks, and making the jobs that run them."""

import importlib.util
import re
from dataclasses import replace
from pathlib import PurePath

from tailrace.catalog.catalog import Catalog
from tailrace.formats.layouts import (
    CHANGE_OPTIONS,
    LAYOUT_OPTIONS,
    check_time_formats,
    check_writable,
    implied_format,
    invalid_option,
    layout_of,
    options_for,
)
from tailrace.formats.text import logs
from tailrace.model.changes import ChangeStream, changes_for, check_no_clash, with_changes
from tailrace.model.connectors import KINDS, Job, Kind, Site, columns_of, has_glob, kind_of, plain_options
from tailrace.model.definitions import CQDIFF, Connector, Relation, SinkConnector, SourceConnector, Stream, Table
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import parse_duration
from tailrace.model.urls import Url
from tailrace.sql.bound.scope import no_such_column
from tailrace.sql.parse import syntax
from tailrace.sql.statements import commands
from tailrace.sql.statements.feeds import check_fed, fields_of
from tailrace.sql.statements.keys import keys_of
from tailrace.sql.statements.replicas import (
    check_replica_options,
    check_same_publication,
    sharing_replica,
    with_replica,
)

_SUFFIXES = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".avro": "avro",
    ".parquet": "parquet",
    ".pcap": "pcap",
    ".cap": "pcap",
}
_FOLDER_SUFFIXES = _SUFFIXES | {".csv": "csv", ".tsv": "tsv", ".xml": "xml"}


def plan_connector(statement: syntax.CreateConnector, catalog: Catalog, oid: int) -> Connector:
    if not statement.is_source and not isinstance(relation := catalog.relation(statement.stream), Stream):
        return _plan_sink_of_changes(statement, with_changes(relation), catalog, oid)
    stream = catalog.relation(statement.stream, kind="stream")
    if statement.is_source:
        check_fed(stream)
    if statement.is_source and isinstance(stream, Stream) and stream.derivation:
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'derived stream "{stream.name}" takes rows only from its query')
    made = SourceConnector if statement.is_source else SinkConnector
    connector = made(oid, statement.name, stream.oid, statement.url, tuple(statement.options.items()))
    _check_url(connector)
    if isinstance(connector, SourceConnector):
        connector = with_replica(connector, stream, catalog)
    _check_options(job_of(connector, catalog, Site()))
    return connector


def _plan_sink_of_changes(
    statement: syntax.CreateConnector, relation: Relation, catalog: Catalog, oid: int
) -> Connector:
    key = next(iter(keys_of(relation, catalog)), None)
    sink = SinkConnector(oid, statement.name, relation.oid, statement.url, tuple(statement.options.items()), key=key)
    _check_url(sink)
    _check_options(job_of(sink, catalog, Site()))
    return sink


def plan_alter_connector(statement: syntax.AlterConnector, catalog: Catalog) -> commands.Create | commands.Several:
    if not isinstance(old := catalog.find(statement.name), Connector):
        raise SqlError(SqlState.UNDEFINED_OBJECT, f'{statement.kind} "{statement.name}" does not exist')
    if old.kind != statement.kind:
        message = f'"{old.name}" is not a {statement.kind}'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint=f"Use ALTER {old.kind.upper()}.")
    tag = f"ALTER {old.kind.upper()}"
    if statement.is_paused is not None:
        return commands.Create(replace(old, is_paused=statement.is_paused), old=old, tag=tag)
    if unset := next((n for n, value in statement.options.items() if not value and n not in dict(old.options)), None):
        raise invalid_option(f'this {old.kind} has no option "{unset}" to reset')
    options = {name: value for name, value in (dict(old.options) | statement.options).items() if value}
    new = replace(old, url=options.pop("url", old.url), options=tuple(options.items()))
    _check_url(new)
    before, after = (job_of(each, catalog, Site()) for each in (old, new))
    are_folders = before.url.scheme == after.url.scheme and any(_surely_names_many(e.url) for e in (before, after))
    if isinstance(old, SourceConnector) and _kind_of_position(before) != _kind_of_position(after) and not are_folders:
        message = f'the position of source "{old.name}" would mean nothing in another kind of source or file'
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint="Create another source.")
    check_same_publication(old, new)
    _check_options(after)
    # The sources of a replica share one connection.
    others = [each for each in sharing_replica(old, catalog) if each.url != new.url]
    moved = [commands.Create(replace(each, url=new.url), old=each) for each in others]
    return commands.Several([commands.Create(new, old=old), *moved], tag)


def _kind_of_position(job: Job) -> tuple[str, str | None]:
    return job.kind.module, job.format if job.url.scheme == "file" else None


def _surely_names_many(url: Url) -> bool:
    """A plain name may be a folder's too, which shows only when the source runs."""
    return url.scheme == "file" and (url.path.endswith("/") or has_glob(url.path))


def job_of(connector: Connector, catalog: Catalog, site: Site) -> Job:
    options, url = plain_options(connector), Url.parse(connector.url)
    if not isinstance(connector, SourceConnector) or url.scheme != "file" or "format" in options:
        return _job_with(options, connector, catalog, site)

    def job_for(name: str) -> Job | str:
        own = {"delimiter": "\t"} | options_for("csv", options) if name == "tsv" else options_for(name, options)
        try:
            return _job_with(own, connector, catalog, site)
        except SqlError as error:
            return error.as_line()

    suffixes = _FOLDER_SUFFIXES | ({".log": "log"} if "pattern" in options else {})
    jobs = {name: job_for(name) for name in set(suffixes.values())}
    if _surely_names_many(url):
        # This job is for the files whose suffixes say nothing.
        options = options_for(implied_format(options, "csv"), options)
    job = _job_with(options, connector, catalog, site)
    return replace(job, by_suffix={suffix: jobs[name] for suffix, name in suffixes.items()})


def _job_with(options: dict[str, str], connector: Connector, catalog: Catalog, site: Site) -> Job:
    [stream], url = catalog.with_oids([connector.stream]), Url.parse(connector.url)
    kind = kind_of(url.scheme, is_source := isinstance(connector, SourceConnector))
    assert kind and isinstance(stream, Relation)
    formats = kind.source_formats if is_source else kind.sink_formats
    usual = _SUFFIXES.get(PurePath(url.path).suffix.lower(), "csv") if url.scheme == "file" else formats[0]
    usual = implied_format(options, usual) if usual in ("csv", "json") else usual
    usual = "avro" if "registry" in dict(connector.options) and kind.module == "kafka" and is_source else usual
    if (name := options.get("format", usual).lower()) not in formats:
        raise invalid_option(f"the format of this {connector.kind} must be {' or '.join(formats)}")
    has_header = not is_source and name == "csv" and url.scheme in ("file", "tcp")
    given = ({"header": "true"} if has_header else {}) | options
    # COPY does not have these two. Where their values are text, it is read as that of CSV is.
    written = "csv" if name in ("parquet", "pcap") else name
    layout = replace(layout_of(given | {"format": written}, "csv", finds_delimiter=is_source), format=name)
    if isinstance(connector, SinkConnector) and not isinstance(stream, Stream):
        changes = changes_for(connector, stream)
        return Job(connector, changes, (CQDIFF, *changes.shown), name, layout, site, _key_written_by(connector, kind))
    assert isinstance(stream, Stream | Table)
    columns = columns_of(connector, stream)
    if is_source and (isinstance(stream, Table) or options.keys() & CHANGE_OPTIONS):
        columns = fields_of(stream, columns, options, layout)
    return Job(connector, stream, columns, name, layout, site)


def _key_written_by(sink: SinkConnector, kind: Kind) -> tuple[str, ...] | None:
    """Messages that the option `key` spreads by another column cannot replace each other."""
    chosen = plain_options(sink).get("key")
    is_keyed = kind.module == "postgres" or (kind.module == "kafka" and (chosen is None or (chosen,) == sink.key))
    return sink.key if is_keyed else None


def _check_url(connector: Connector) -> None:
    """The URL may hold a password, so no message repeats it."""
    url = Url.parse(connector.url)
    if (kind := kind_of(url.scheme, is_source := isinstance(connector, SourceConnector))) is None:
        known = [f"{scheme}:" for scheme in KINDS if kind_of(scheme, is_source)]
        raise invalid_option(f"the URL of a {connector.kind} must start with one of {' '.join(known)}")
    has_several_hosts, needs_topic = kind.module in ("kafka", "postgres"), kind.module in ("kafka", "mqtt")
    addresses = url.address.split(",") if has_several_hosts else [url.address]
    if not all(map(_is_address, addresses)) or (has_several_hosts and url.may_hide_a_login):
        hint = "In a password, write / as %2F. After the host, write @ as %40."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "the URL is not valid", hint=hint)
    lacks_a_part = not url.address.partition(":")[0] or (kind.module == "tcp" and not url.port)
    if kind.module not in ("files", "postgres") and (lacks_a_part or (needs_topic and not url.path)):
        raise invalid_option(f"write the URL like {url.scheme}://host:port{'/topic' if needs_topic else ''}")
    if kind.module == "mqtt" and not is_source and {*"+#"} & {*url.path}:
        raise invalid_option("a sink's topic cannot have a wildcard")
    is_one_file = kind.module == "files" and not (is_source and _surely_names_many(url))
    if is_one_file and url.path.endswith((".gz", ".zip", ".zst")):
        raise invalid_option("a compressed file cannot be followed or added to; `tailrace send` reads gzip")
    if kind.library and importlib.util.find_spec(kind.library[0]) is None:
        hint = f"Run pip install '.[{kind.module}]' in Tailrace's checkout, or pip install {kind.library[1]}."
        message = f"{url.scheme}: needs a library that is not installed"
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint=hint)


def _is_address(text: str) -> bool:
    found = re.fullmatch(r"(\[[\w:.%]+\]|[^\[\]:\s]*)(?::(?P<port>[0-9]{0,5}))?", text)
    return found is not None and int(found["port"] or 0) <= 65535


def _check_registry(job: Job) -> None:
    if (url := job.registry) is None:
        if job.format == "avro":
            raise invalid_option("messages in Avro need the option registry, as in registry = 'http://host:8081'")
        return
    if job.format != "avro":
        raise invalid_option("registry is only for the format avro")
    if url.scheme not in ("http", "https") or not _is_address(url.address) or not url.host or url.may_hide_a_login:
        hint = "Write it like http://user:password@host:8081. In a password, write / as %2F."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "the registry's URL is not valid", hint=hint)


def _check_options(job: Job) -> None:
    kind, options, is_source = job.kind, job.options, isinstance(job.connector, SourceConnector)
    own = (*kind.source_options, *CHANGE_OPTIONS) if is_source else (*kind.sink_options, "linger")
    known = (*own, *(() if kind.module == "postgres" else LAYOUT_OPTIONS))
    if unknown := next((name for name, _ in job.connector.options if name not in known), None):
        raise invalid_option(f'unrecognized option "{unknown}"; this {job.connector.kind} takes {", ".join(known)}')
    check_time_formats(job.layout, job.columns)
    if kind.module == "kafka":
        _check_registry(job)
    if is_source and job.format == "csv" and "format" not in options and job.url.path.lower().endswith(".xml"):
        raise invalid_option("a file of XML needs the option row, with the name of the element that is a row")
    if job.format == "log":
        logs.fields_for(job.columns, job.layout)
    missing = [name for name in own if name in ("table", "key") and name not in options]
    if job.replica:
        check_replica_options(job)
    elif kind.module == "postgres" and missing:
        other = "; or else publication, to follow all changes" * is_source
        raise invalid_option(f"this {job.connector.kind} needs the option {missing[0]}{other}")
    if not is_source:
        check_writable(options)
    if isinstance(job.stream, ChangeStream) and job.key is None:
        check_no_clash(job.stream, [CQDIFF])
    if kind.module == "kafka" and "key" in options and options["key"] not in (names := [c.name for c in job.columns]):
        raise no_such_column(options["key"], names)
    if options.get("start", "latest").lower() not in ("earliest", "latest"):
        raise invalid_option("start must be 'earliest' or 'latest'")
    if not re.fullmatch(r"[1-9][0-9]{0,8}", options.get("max_rate", "1")):
        raise invalid_option("max_rate must be a whole number of messages a second, above 0")
    for name in options.keys() & {"interval", "linger", "timeout"}:
        if parse_duration(options[name]) < (0 if name == "linger" else 1):
            raise invalid_option(f"{name} is too short")
    if (secret := job.secret_option("authorization")) and not re.fullmatch(r"[ -~]*", secret.reveal().strip()):
        raise invalid_option("authorization must be one line of ASCII")
