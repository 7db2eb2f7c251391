"""LIKE, ILIKE, SIMILAR TO, ~ and ~*."""

from sqlglot import exp

from tailrace.duck.quoting import raising
from tailrace.functions.regex.similar import as_regex, characters_of
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.sql.bound import kinds, trees
from tailrace.sql.postgres import calls, regex_calls
from tailrace.sql.postgres.padded_text import padded
from tailrace.sql.postgres.text_arguments import checked, is_constant, text_of

Operator = exp.Like | exp.ILike | exp.SimilarTo | exp.RegexpLike | exp.RegexpILike | exp.Escape
_SYMBOLS: dict[type, str] = {exp.Like: "~~", exp.ILike: "~~*", exp.RegexpILike: "~*"}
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
        return kinds.template("tailrace_similar_as_regex($1, $2)", types.TEXT, pattern, exp.Literal.string(escape))
    written = text_of(pattern)
    return pattern if written is None else exp.Literal.string(as_regex(written, escape))


def _one_character(escape: str) -> str:
    if len(escape) > 1:
        raise SqlError(SqlState.INVALID_ESCAPE, "invalid escape string", hint="It must be empty or one character.")
    return escape


def _like(text: exp.Expr, pattern: exp.Expr, escape: str, ignores_case: bool) -> exp.Expr:
    """DuckDB has no escape unless it is given one, and is faster without."""
    is_cut_short = False
    if is_constant(pattern) and (written := text_of(pattern)) is not None:
        characters = characters_of(written, escape)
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
    """x ~ ANY (ARRAY[a, b]) -> x ~ a OR x ~ b. The patterns of any other array are tried in a lambda."""
    right, is_negated = node.expression, bool(node.args.get("negate"))
    is_all = not isinstance(right, exp.Any)
    items = kinds.bare(right.expressions[0] if isinstance(right, exp.Anonymous) else right.this)
    if isinstance(items, exp.Query):
        raise not_built("a regular expression with ANY or ALL of a query", position=trees.position_of(node))
    is_listed = isinstance(items, exp.Array) and items.expressions and not items.find(exp.Select)
    if is_listed and not trees.has_volatile(node.this):
        tests = [type(node)(this=node.this.copy(), expression=each, negate=is_negated) for each in items.expressions]
        return exp.Paren(this=(exp.and_ if is_all else exp.or_)(*map(mend_pattern, tests), copy=False))
    operands = checked(_SYMBOLS.get(type(node), "~"), [node.this, items], [types.TEXT, types.TEXT.as_array], 2)
    flags = "i" * isinstance(node, exp.RegexpILike)
    test = f"len(tailrace_regex_pieces($1, @item, '{flags}', 1, 1)) {'=' if is_negated else '>'} 1"
    return kinds.template(calls.quantified(test, is_all), types.BOOLEAN, *operands)
