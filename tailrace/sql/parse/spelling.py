"""Respelling tokens, where sqlglot would refuse PostgreSQL's SQL or read another dialect's meaning into it."""

from sqlglot.tokenizer_core import Token, TokenType

from tailrace.sql.bound.function_table import BUILT, OVERLOADS

# No user's name has a NUL. With it in front, sqlglot takes a function for one that it does not know.
UNKNOWN = "\0"
_OWN_FUNCTIONS = {name for name in (*OVERLOADS, *BUILT) if name.isidentifier()} - {"unnest", "text"}
_SYSTEM_SCHEMAS = ("pg_catalog", "information_schema")


def respelled(tokens: list[Token]) -> list[Token]:
    result: list[Token] = []
    texts = [_bare(token) for token in tokens] + [""] * 5
    at = 0
    while at < len(tokens):
        token, before, ahead = tokens[at], texts[at - 1] if at else "", texts[at : at + 5]
        at += 1
        if ahead[0] in _SYSTEM_SCHEMAS and ahead[1] == "." and _qualifies_built_in(before, ahead):
            at += 1
        elif ahead[:4] == ["operator", "(", "pg_catalog", "."] and ")" in texts[at:]:
            closing = texts.index(")", at)
            result += respelled(tokens[at + 3 : closing])
            at = closing + 1
        elif ahead[0] + ahead[1] in ("<<=", ">>=") and token.end + 1 == tokens[at].start:
            parts = [(TokenType.OPERATOR, "OPERATOR"), (TokenType.L_PAREN, "("), (TokenType.VAR, ahead[0] + ahead[1])]
            result += [like(token, kind, text) for kind, text in (*parts, (TokenType.R_PAREN, ")"))]
            at += 1
        elif ahead[0] in _OWN_FUNCTIONS and ahead[1] == "(":
            result.append(like(token, TokenType.VAR, UNKNOWN + ahead[0]))
        elif token.token_type is TokenType.OBJECT_IDENTIFIER:
            result.append(like(token, TokenType.VAR, UNKNOWN + token.text))
        else:
            result.append(token)
    return result


def _qualifies_built_in(before: str, ahead: list[str]) -> bool:
    """Only relations keep their schema: functions, types and collations are all built in."""
    return before in ("::", "collate") or (ahead[3] == "(" and before != "into")


def _bare(token: Token) -> str:
    is_quoted = token.token_type is TokenType.IDENTIFIER or token.token_type.name.endswith("STRING")
    return "" if is_quoted else token.text.lower()


def like(token: Token, kind: TokenType, text: str) -> Token:
    return Token(kind, text, token.line, token.col, token.start, token.end, list(token.comments))
