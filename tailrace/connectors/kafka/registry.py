"""Asking a schema registry that has Confluent's interface.

A schema that it does not know, or that cannot be used, is an answer, and costs the messages that name it. Any other
failure raises, so the source tries again and loses nothing.
"""

import json
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import aiohttp

from tailrace.connectors.interface import PATIENCE, ConnectorError
from tailrace.formats.avro.records import RecordReader
from tailrace.formats.avro.rows import Aliases
from tailrace.formats.avro.schema import AvroType, parse_schema
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.urls import Url

_CACHED_SCHEMAS = 200
_MOST_REFERENCES = 200
_MAX_ANSWER_BYTES = 4 << 20
_NOT_FOUND_CODES = (40401, 40402, 40403)
"""For a subject, a version and a schema."""


class Registry:
    def __init__(self, url: Url, topic: str) -> None:
        self.aliases: Aliases = {}
        """The names that older schemas' fields have in the topic's latest schema."""
        self._url = url
        self._subject = f"{topic}-value"
        self._cache: dict[int, RecordReader] = {}
        """The one that was used last comes last."""
        self._known_path: str | None = None
        """The last one for which it gave a schema."""

    async def readers(self, ids: Sequence[int]) -> dict[int, RecordReader | SqlError]:
        """Return for each id the reader of its records, or why there is none."""
        found: dict[int, RecordReader | SqlError] = {each: self._cache[each] for each in ids if each in self._cache}
        if missing := [each for each in ids if each not in found]:
            async with self._session() as session:
                await self._learn_aliases(session)
                for each in missing:
                    try:
                        found[each] = RecordReader(await self._schema(session, await self._by_id(session, each)))
                    except SqlError as error:
                        found[each] = error
        usable = {each: reader for each, reader in found.items() if isinstance(reader, RecordReader)}
        kept = [item for item in self._cache.items() if item[0] not in usable]
        self._cache = dict([*kept, *usable.items()][-_CACHED_SCHEMAS:])
        return found

    def _session(self) -> aiohttp.ClientSession:
        headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if login := self._url.login:
            headers["Authorization"] = "Basic " + b64encode(f"{login[0]}:{login[1].reveal()}".encode()).decode()
        return aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(PATIENCE))

    async def _by_id(self, session: aiohttp.ClientSession, schema_id: int) -> dict[str, Any]:
        if answer := await self._get(session, f"schemas/ids/{schema_id}"):
            return answer
        raise SqlError(SqlState.UNDEFINED_OBJECT, f"the registry has no schema with the id {schema_id}")

    async def _learn_aliases(self, session: aiohttp.ClientSession) -> None:
        """A topic need not have a subject of this name, nor the user a right to read it."""
        path = f"subjects/{quote(self._subject, safe='')}/versions/latest"
        with suppress(SqlError):
            if answer := await self._get(session, path, is_optional=True):
                self.aliases = _aliases_in(await self._schema(session, answer))

    async def _schema(self, session: aiohttp.ClientSession, answer: dict[str, Any]) -> AvroType:
        if (kind := answer.get("schemaType") or "AVRO") != "AVRO":
            raise not_built(f"a registry's schema of the type {str(kind)[:20]}")
        references: list[str] = []
        await self._add_references(session, answer, references, set())
        return parse_schema(answer["schema"], references)

    async def _add_references(
        self, session: aiohttp.ClientSession, answer: dict[str, Any], texts: list[str], seen: set[str]
    ) -> None:
        for each in answer.get("references") or ():
            path = f"subjects/{quote(each['subject'], safe='')}/versions/{int(each['version'])}"
            if path in seen:
                continue
            seen.add(path)
            if len(seen) > _MOST_REFERENCES:
                raise SqlError(SqlState.PROGRAM_LIMIT, f"the schema refers to over {_MOST_REFERENCES} others")
            if not (referred := await self._get(session, path) or await self._get(session, f"{path}?deleted=true")):
                message = (
                    f'the registry has no version {each["version"]} of "{each["subject"]}", which the schema needs'
                )
                raise SqlError(SqlState.UNDEFINED_OBJECT, message)
            await self._add_references(session, referred, texts, seen)
            texts.append(referred["schema"])

    async def _get(self, session: aiohttp.ClientSession, path: str, is_optional: bool = False) -> dict[str, Any] | None:
        """Return an answer that has a schema, or None if the registry says that there is no such thing."""
        url, body = self._url, bytearray()
        base, registry = url.target.reveal().partition("?")[0].rstrip("/"), f"the schema registry at {url.address}"
        try:
            async with session.get(f"{url.scheme}://{url.address}{base}/{path}", allow_redirects=False) as response:
                while len(body) <= _MAX_ANSWER_BYTES and (piece := await response.content.readany()):
                    body += piece
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ConnectorError(f"{registry} cannot be reached: {str(error) or 'it did not answer'}") from None
        answer = _as_object(body)
        if response.status == 200 and isinstance(answer.get("schema"), str):
            self._known_path = path
            return answer
        if is_optional and response.status < 500 and response.status != 429:
            return None
        if response.status == 404 and answer.get("error_code") in _NOT_FOUND_CODES:
            return None
        if response.status == 404 and self._known_path not in (None, path):
            # A wrong URL, or a proxy with nothing behind it, gives 404 for all paths. Then this raises.
            await self._get(session, str(self._known_path))
            return None
        advice = "check the user and password in" if response.status in (401, 403) else "it gave no schema, so check"
        raise ConnectorError(f"{registry} answered {response.status} {response.reason}; {advice} the option registry")


def _as_object(body: bytearray) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(answer := json.loads(body), dict):
            return answer
    return {}


def _aliases_in(schema: AvroType) -> Aliases:
    """Those of the fields that fill columns: the record's own, or those of a change event's row."""
    fields = schema.without_null.fields
    rows = [field for each in fields if each.name == "after" for field in each.type.without_null.fields]
    return {alias: [field.name, *field.aliases] for field in (*fields, *rows) for alias in field.aliases}
