"""CREATE ROLE, ALTER ROLE, GRANT and REVOKE."""

from typing import Any

from tailrace.model.definitions import RoleName
from tailrace.model.errors import SqlError
from tailrace.sql.parse.syntax import DefineRole, Grant
from tailrace.sql.parse.tokens import Tokens, syntax_error

READ_ALL = "pg_read_all_data"
_PLANNED_PRIVILEGES = ("UPDATE", "DELETE", "TRUNCATE", "ALL", "USAGE", "CONNECT", "CREATE", "EXECUTE")
_FLAGS = {"LOGIN": "may_log_in", "SUPERUSER": "is_administrator"}


def parse_role(tokens: Tokens, is_new: bool, is_user: bool = False) -> DefineRole:
    changes: dict[str, Any] = {"may_log_in": is_user} if is_new else {}
    name = RoleName(tokens.identifier())
    tokens.accept("WITH")
    try:
        while not tokens.done:
            if (flag := tokens.peek().removeprefix("NO")) in _FLAGS:
                changes[_FLAGS[flag]] = tokens.take().text.upper() == flag
            elif tokens.accept("IN", "ROLE", READ_ALL.upper()):
                changes["reads_all"] = True
            elif tokens.accept("PASSWORD") or tokens.accept("ENCRYPTED", "PASSWORD"):
                changes["password"] = None if tokens.accept("NULL") else tokens.constant()
            else:
                raise tokens.unexpected()
    except SqlError as error:
        # The usual message would quote what may be the password.
        hint = f"Expected PASSWORD 'text', [NO]LOGIN, [NO]SUPERUSER or IN ROLE {READ_ALL}."
        raise syntax_error("syntax error in a role's options", error.position, hint) from None
    return DefineRole(name, is_new, changes)


def parse_grant(tokens: Tokens, gives: bool) -> Grant:
    def privilege() -> str:
        tokens.refuse("the privilege {}", *_PLANNED_PRIVILEGES)
        return tokens.expect_one("SELECT", "INSERT", READ_ALL.upper(), hint=f"Expected SELECT, INSERT or {READ_ALL}.")

    privileges, names, schema = tokens.separated(privilege), [], None
    if privileges != [READ_ALL.upper()]:
        tokens.expect("ON")
        if tokens.accept("ALL", "TABLES", "IN", "SCHEMA"):
            schema = tokens.identifier()
        else:
            if tokens.peek(1) not in ("TO", "FROM", ",", "."):
                tokens.accept_one("TABLE", "STREAM")
            names = tokens.separated(tokens.name)
    tokens.expect("TO" if gives else "FROM")
    tokens.refuse("a privilege for {}", "PUBLIC")
    return Grant(gives, privileges, names, schema, [RoleName(each) for each in tokens.separated(tokens.identifier)])
