"""What the server says about the stream or table that rows are sent to."""

import asyncio
import json
import re
import shlex
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass

from tailrace.cli.address import Address
from tailrace.cli.arguments import FILE_FLAGS
from tailrace.duck.quoting import literal
from tailrace.model import types
from tailrace.model.errors import StartupError
from tailrace.model.types import SqlType


@dataclass(frozen=True)
class Target:
    """`time_column` is None for a table, and for a stream that stamps its rows."""

    columns: dict[str, SqlType]
    time_column: str | None
    has_slack: bool
    flags: dict[str, str] | None
    """Its option `send_flags`. Only a stream that has it gets files as `--create` reads them."""


def copy_line(address: Address, name: str, options: Mapping[str, str]) -> str:
    """Return a first line for the ingress port."""
    login = {option: value for option, value in (("user", address.user), ("password", address.password)) if value}
    given = ", ".join(f"{option} {literal(value)}" for option, value in {**options, **login}.items())
    return f"COPY {name} FROM STDIN ({given})"


def describe(address: Address, name: str) -> Target | None:
    """Return None if the server will not say. Whatever is tried next then meets the same fault, and reports it."""

    async def ask() -> bytes:
        reader, writer = await address.ingress()
        with closing(writer):
            # A server that would take the question for a row does not know this option either.
            writer.write(f"{copy_line(address, name, {'short_rows': 'false'})}\n\\describe\n\\.\n".encode())
            answer = await reader.readline()
            await reader.readline()
            return answer

    with suppress(OSError):
        if (answer := asyncio.run(ask())).startswith(b"{") and answer.endswith(b"\n"):
            facts = json.loads(answer)
            columns = {column: types.named(re.sub(r"\(.*\)", "", kind)) for column, kind in facts["columns"].items()}
            flags = None if facts.get("send_flags") is None else parsed_flags(facts["send_flags"])
            return Target(columns, facts.get("time_column"), facts.get("has_slack", False), flags)
    return None


def written_flags(flags: Mapping[str, str]) -> str:
    """
    >>> written_flags({"time_column": "day,hour", "header": "true"})
    '--time-column day,hour --header true'
    """
    return shlex.join(word for name, value in flags.items() for word in (f"--{name.replace('_', '-')}", value))


def parsed_flags(text: str) -> dict[str, str]:
    with suppress(ValueError):
        words = shlex.split(text)
        names = [each.removeprefix("--").replace("-", "_") for each in words[::2]]
        if {*names} <= {*FILE_FLAGS}:
            return dict(zip(names, words[1::2], strict=True))
    raise StartupError(f"the stream's send_flags must be reading flags, each with a value, but are {text!r}")
