"""LIKE, ILIKE, SIMILAR TO, ~ and ~*."""

import re

from sqlglot import exp

from tailrace.duck.quoting import raising
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.sql.bound import kinds, trees
from tailrace.sql.postgres import regex_calls
from tailrace.sql.postgres.padded_text import padded
from tailrace.sql.postgres.text_arguments import checked, is_constant, text_of

Operator = exp.Like | exp.ILike | exp.SimilarTo | exp.RegexpLike | exp.RegexpILike | exp.Escape
_SYMBOLS: dict[type, str] = {exp.Like: "~~", exp.ILike: "~~*", exp.RegexpILike: "~*"}
_SIMILAR_PARTS = {"%": ".*", "_": ".", "(": "(?:", "\\": r"\\", ".": r"\.", "^": r"\^", "$": r"\$"}
_SIMILAR_SEPARATORS = ("){1,1}?(", "){1,1}(?:")
# For a pattern in a column. A bracket that this does not find whole, and an escaped quote, are left to be refused.
_SIMILAR_TO_REGEX = (
    r"""'^(?:' || CASE WHEN $1 = '' THEN '' ELSE array_to_string(list_transform(regexp_extract_all($1, """
    r"""'(?s)\\.|\[(?:\[:\w+:\]|\\[^"]|[^\\\[\]])*\]|.'), lambda @part: CASE WHEN @part = '%' THEN '.*' """
    r"""WHEN @part = '_' THEN '.' WHEN @part = '(' THEN '(?:' WHEN @part IN ('.', '^', '$') THEN '\' || @part """
    r"""WHEN @part IN ('[', '\', '\"') THEN '\Q' ELSE @part END), '') END || ')$'"""
)
_ENDS_IN_ESCAPE = raising(SqlState.INVALID_ESCAPE, "LIKE pattern must not end with escape character")


def mend_pattern(whole: exp.Expr) -> exp.Expr:
    """`whole` is one of these operators, with any ESCAPE."""
    if isinstance(whole.parent, exp.Escape) and whole.arg_key == "this":
        return whole
    node, escape = (whole.this, text_of(whole.expression)) if isinstance(whole, exp.Escape) else (whole, "\\")
    is_like, right = isinstance(node, exp.Like | exp.ILike), node.expression
    if isinstance(right, exp.Any | exp.All) or trees.function_name(right) == "all":
        if node is not whole or isinstance(node, exp.SimilarTo):
            raise not_built("this pattern with ANY or ALL", position=trees.position_of(whole))
        node.set("this", padded(node.this))
        return node if is_like else _any_of(node)
    if isinstance(right, exp.DPipe) and isinstance(node, exp.RegexpLike | exp.RegexpILike):
        # PostgreSQL takes a ~ b || c for (a ~ b) || c.
        raise not_built("|| right after ~", "Put the pattern in parentheses.", trees.position_of(right))
    text, pattern = checked(_SYMBOLS.get(type(node), "~"), [padded(node.this), right], [types.TEXT] * 2, 2)
    if escape is None:
        pattern, escape = kinds.cast(exp.Null(), types.TEXT), "\\"
    if is_like:
        result = _like(text, pattern, _one_character(escape), isinstance(node, exp.ILike))
    else:
        pattern = similar_as_regex(pattern, escape) if isinstance(node, exp.SimilarTo) else pattern
        result = regex_calls.matches(text, pattern, exp.Literal.string("i" * isinstance(node, exp.RegexpILike)))
    return exp.Paren(this=exp.Not(this=exp.Paren(this=result))) if node.args.get("negate") else result


def similar_as_regex(pattern: exp.Expr, escape: str) -> exp.Expr:
    escape = _one_character(escape)
    if not is_constant(pattern):
        if escape != "\\":
            raise not_built("ESCAPE with a pattern that is not a constant", position=trees.position_of(pattern))
        return kinds.template(_SIMILAR_TO_REGEX, types.TEXT, pattern)
    written = text_of(pattern)
    return pattern if written is None else exp.Literal.string(_similar(written, escape))


def _similar(pattern: str, escape: str) -> str:
    """
    >>> print(_similar('%#"[a_]+#"._', "#"))
    ^(?:.*){1,1}?([a_]+){1,1}(?:\\..)$
    """
    parts, separators = [], iter(_SIMILAR_SEPARATORS)
    depth, bracket = 0, ""
    for is_escaped, character in _characters(pattern, escape):
        if is_escaped and character == '"' and not depth:
            if (part := next(separators, None)) is None:
                message = "SQL regular expression may not contain more than two escape-double-quote separators"
                raise SqlError(SqlState.INVALID_USE_OF_ESCAPE, message)
        elif is_escaped:
            part = f"\\{character}" if character else ""
        elif depth:
            part = r"\\" if character == "\\" else character
            depth += (character == "[") - (character == "]" and bracket not in ("[", "[^"))
        else:
            part, depth, bracket = _SIMILAR_PARTS.get(character, character), int(character == "["), ""
        bracket = (bracket + part)[:3]
        parts.append(part)
    return f"^(?:{''.join(parts)})$"


def _characters(pattern: str, escape: str) -> list[tuple[str, str]]:
    """Return each with the escape before it, if any. An escape at the end is before nothing."""
    found = re.findall(f"({re.escape(escape)})(.?)|(.)" if escape else "()()(.)", pattern, re.DOTALL)
    return [(before, escaped or plain) for before, escaped, plain in found]


def _one_character(escape: str) -> str:
    if len(escape) > 1:
        raise SqlError(SqlState.INVALID_ESCAPE, "invalid escape string", hint="It must be empty or one character.")
    return escape


def _like(text: exp.Expr, pattern: exp.Expr, escape: str, ignores_case: bool) -> exp.Expr:
    """DuckDB has no escape unless it is given one, and is faster without."""
    is_cut_short = False
    if is_constant(pattern) and (written := text_of(pattern)) is not None:
        characters = _characters(written, escape)
        is_cut_short = bool(characters) and not characters[-1][1]
        spelled = "".join(
            f"\\{each}" if each == "\\" or (before and each in ("%", "_")) else each for before, each in characters
        )
        pattern, escape = exp.Literal.string(spelled + "_%" * is_cut_short), "\\" * ("\\" in spelled)
    elif not escape.isascii() or escape.isalpha() or escape in ("%", "_"):
        raise not_built("this ESCAPE with a pattern that is not a constant", position=trees.position_of(pattern))
    if ignores_case:
        text, pattern = exp.Lower(this=text), exp.Lower(this=pattern)
    result: exp.Expr = exp.Like(this=text, expression=pattern)
    if escape:
        result = exp.Escape(this=result, expression=exp.Literal.string(escape))
    if is_cut_short:
        # It is an error only once a text gets as far as that escape.
        return kinds.template(f"CASE WHEN $1 THEN {_ENDS_IN_ESCAPE} ELSE $1 END", types.BOOLEAN, result)
    return kinds.declare(result, types.BOOLEAN)


def _any_of(node: exp.Expr) -> exp.Expr:
    """x ~ ANY (ARRAY[a, b]) -> x ~ a OR x ~ b"""
    right = node.expression
    items = kinds.bare(right.expressions[0] if isinstance(right, exp.Anonymous) else right.this)
    is_listed = isinstance(items, exp.Array) and items.expressions and not items.find(exp.Select)
    if not is_listed or trees.has_volatile(node.this) or isinstance(node.parent, exp.Not):
        raise not_built("this regular expression with ANY or ALL", position=trees.position_of(node))
    tests = [mend_pattern(type(node)(this=node.this.copy(), expression=each)) for each in items.expressions]
    return exp.Paren(this=(exp.or_ if isinstance(right, exp.Any) else exp.and_)(*tests, copy=False))
