"""Checking the sources that follow a publication, and finding those that do so together."""

import secrets
from dataclasses import replace

from tailrace.catalog.catalog import Catalog
from tailrace.formats.layouts import invalid_option
from tailrace.model.connectors import KINDS, Job, plain_options, replica_of
from tailrace.model.definitions import Connector, Relation, SourceConnector, Table
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.urls import Url


def with_replica(source: SourceConnector, target: Relation, catalog: Catalog) -> SourceConnector:
    """Give it the replica of the sources that have its URL and publication, or a new one, or none."""
    others, publication = [each for each in catalog if isinstance(each, SourceConnector)], _publication(source)
    for rival in others:
        if rival.stream == source.stream and (rival.replica or publication is not None):
            message = (
                f'"{target.name}" has the source "{rival.name}", and a copy of a published table can have only one'
            )
            raise SqlError(SqlState.OBJECT_IN_USE, message, hint="Give each its own table, and a view their UNION ALL.")
    if publication is None:
        return source
    if not isinstance(target, Table):
        hint = "Follow it into a table. CHANGES(table) is then a stream of its changes."
        raise not_built("following a publication into a stream", hint)
    same = (each.replica for each in others if (each.url, _publication(each)) == (source.url, publication))
    return replace(source, replica=next(same, None) or secrets.token_hex(6))


def sharing_replica(connector: Connector, catalog: Catalog) -> list[SourceConnector]:
    replica, sources = replica_of(connector), (each for each in catalog if isinstance(each, SourceConnector))
    return [each for each in sources if replica and each.replica == replica and each.oid != connector.oid]


def check_same_publication(old: Connector, new: Connector) -> None:
    if _publication(old) != _publication(new):
        message = f'source "{old.name}" cannot change its publication'
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint="Drop it, and create another source.")


def check_replica_options(job: Job) -> None:
    if others := job.options.keys() - {"table", "publication"}:
        raise invalid_option(f"a source that follows a publication has no option {min(others)}")


def _publication(connector: Connector) -> str | None:
    is_postgres = KINDS[Url.parse(connector.url).scheme].module == "postgres"
    return plain_options(connector).get("publication") if is_postgres else None
