"""CREATE and ALTER of sources and sinks."""

from tailrace.model.definitions import ConnectorName
from tailrace.model.secrets import Secret
from tailrace.sql.parse.syntax import AlterConnector, CreateConnector
from tailrace.sql.parse.tokens import Tokens


def parse_create_connector(
    tokens: Tokens, name: ConnectorName, if_not_exists: bool, is_source: bool
) -> CreateConnector:
    form = "SOURCE name FROM 'url' INTO stream" if is_source else "SINK name FROM stream TO 'url'"
    hint = f"Write CREATE {form}."

    def url() -> Secret:
        if not (tokens.is_string() or tokens.peek() == "CAST"):
            raise tokens.unexpected(hint)
        return Secret(tokens.constant())

    tokens.expect("FROM", hint=hint)
    if is_source:
        address = url()
        tokens.expect("INTO", hint=hint)
    stream = tokens.name()
    if not is_source:
        tokens.expect("TO", hint=hint)
        address = url()
    options = _options(tokens) if tokens.accept("WITH") else {}
    return CreateConnector(name, if_not_exists, is_source, stream, address, options)


def parse_alter_connector(tokens: Tokens, kind: str) -> AlterConnector:
    written = tokens.name()
    name = ConnectorName(written.schema, written.name)
    if action := tokens.accept_one("PAUSE", "RESUME"):
        return AlterConnector(kind, name, action == "PAUSE", {})
    if tokens.accept("RESET"):
        return AlterConnector(kind, name, None, dict.fromkeys(tokens.parenthesised(tokens.identifier)))
    tokens.expect("SET", hint="Expected PAUSE, RESUME, SET (url = '...', option = value) or RESET (option).")
    return AlterConnector(kind, name, None, {**_options(tokens)})


def _options(tokens: Tokens) -> dict[str, Secret]:
    def option() -> tuple[str, Secret]:
        name = tokens.identifier()
        tokens.accept("=")
        is_word = tokens.peek().isidentifier() and tokens.peek() != "CAST"
        return name, Secret(tokens.identifier() if is_word else tokens.constant())

    return dict(tokens.parenthesised(option))
