"""Calls of functions and uses of operators: choosing from `function_table`, and settling the operands' types."""

from sqlglot import exp

from tailrace.duck import time_forms
from tailrace.duck.templates import piped
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.types import SqlType
from tailrace.sql.bound import by_value, kinds, printing, trees
from tailrace.sql.bound.function_table import OVERLOADS, Overload
from tailrace.sql.bound.notes import StandIn, untyped_parameter
from tailrace.sql.postgres import casts, time_operators
from tailrace.sql.postgres.unifying import compare, unify

_COMPARISONS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_PATTERNS: dict[type, str] = {exp.Like: "LIKE", exp.ILike: "ILIKE"}
# These are PostgreSQL's alone.
_OWN_OPERATORS: dict[type, str] = {
    exp.ArrayContainsAll: "@>",
    exp.ArrayContainedBy: "<@",
    exp.ArrayOverlaps: "&&",
    exp.JSONExtract: "->",
    exp.JSONExtractScalar: "->>",
    exp.JSONBExtract: "#>",
    exp.JSONBExtractScalar: "#>>",
    exp.JSONBDeleteAtPath: "#-",
    exp.JSONBContainsTopKey: "?",
    exp.JSONBContainsAnyTopKeys: "?|",
    exp.JSONBContainsAllTopKeys: "?&",
}
# DuckDB has these for numbers and text.
_SHARED_OPERATORS: dict[type, str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.DPipe: "||",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.BitwiseLeftShift: "<<",
    exp.BitwiseRightShift: ">>",
}
_CALLS = (exp.Func, exp.Like, exp.ILike)
_OVERLOADED = ("inet", "cidr", "jsonb")
# DuckDB takes no NULL in these places, so while a statement is described, a parameter there is given a value.
_NEEDS_VALUE: dict[tuple[type, str], SqlType] = {
    **dict.fromkeys([(exp.Round, "decimals"), (exp.Trunc, "decimals"), (exp.Ntile, "this")], types.INTEGER),
    **dict.fromkeys([(exp.Lag, "offset"), (exp.Lead, "offset"), (exp.NthValue, "offset")], types.INTEGER),
    **dict.fromkeys([(exp.PercentileCont, "this"), (exp.PercentileDisc, "this")], types.DOUBLE),
    **dict.fromkeys([(exp.WindowSpec, "start"), (exp.WindowSpec, "end")], types.BIGINT),
}
_GUESSES = (types.TEXT, types.DOUBLE, types.INTEGER, types.TIMESTAMPTZ, types.INTERVAL, types.BOOLEAN)


def call(name: str, arguments: list[exp.Expr], position: int | None = None) -> exp.Expr:
    if (found := _resolved(name, arguments)) is not None:
        return found
    given = [str(kinds.type_of(each) or "unknown") for each in arguments]
    message = f"function {name}({', '.join(given)}) does not exist"
    if not name.isidentifier():
        message = f"operator does not exist: {f' {name} '.join(given)}"
    raise SqlError(SqlState.UNDEFINED_FUNCTION, message, hint="A cast may help.", position=position)


def bind_operands(node: exp.Expr) -> exp.Expr:
    """Settle a node whose children are bound."""
    name, position = trees.function_name(node), node.meta.get("start", -1) + 1 or None
    _give_stand_ins(node)
    if isinstance(node, exp.Anonymous) and name in OVERLOADS:
        return call(name, node.expressions, position)
    if isinstance(node, exp.Explode) and not kinds.declared(node):
        return call("unnest", [node.this, *node.expressions], position)
    if isinstance(node, exp.Binary) and (over_array := _quantified(node)) is not None:
        return over_array
    symbol = node.text("operator") if isinstance(node, exp.Operator) else _OWN_OPERATORS.get(type(node))
    if symbol:
        return call(symbol, [node.this, _key(node.expression)], trees.position_of(node))
    if symbol := _SHARED_OPERATORS.get(type(node)):
        return _arithmetic(node, symbol)
    if isinstance(node, exp.Nullif):
        return _null_if(node)
    if type(node) in _COMPARISONS or isinstance(node, exp.NullSafeEQ | exp.NullSafeNEQ):
        compare([node.this, node.expression])
    elif isinstance(node, exp.In | exp.Between):
        operands = [node.this, *node.expressions, *(node.args.get(key) for key in ("low", "high", "query"))]
        compare([each for each in operands if each is not None])
    elif isinstance(node, exp.Array) or kinds.alternatives(node):
        unify(kinds.alternatives(node) or node.expressions, node.key.upper())
        if isinstance(node, exp.Case) and node.this is not None:
            compare([node.this, *(each.this for each in node.args["ifs"])])
        elif isinstance(node, exp.Case):
            for each in node.args["ifs"]:
                expect(each.this, types.BOOLEAN)
    elif isinstance(node, exp.And | exp.Or | exp.Not):
        for child in list(node.iter_expressions()):
            expect(child, types.BOOLEAN)
    elif isinstance(node, _CALLS) and not isinstance(node, exp.Cast | exp.If) and name != "all":
        _check_arguments(node, name or node.key)
    return node


def _null_if(node: exp.Nullif) -> exp.Expr:
    """The result has the type that the two are compared in, and the first one's scale."""
    unify([node.this, node.expression], "operator")
    own, other = map(kinds.evident_type, (node.this, node.expression))
    if own and own.is_integer and other and other.is_numeric:
        node.set("this", casts.as_written(node.this, types.NUMERIC))
    if not by_value.has_key(node.this):
        by_value.replace_by_key(node.expression)
        return node
    is_equal = exp.EQ(this=by_value.key(node.this.copy()), expression=by_value.key(node.expression))
    return kinds.declare(exp.Case(ifs=[exp.If(this=is_equal, true=exp.Null())], default=node.this), own)


def _give_stand_ins(node: exp.Expr) -> None:
    for child in list(node.iter_expressions()):
        wanted = _NEEDS_VALUE.get((type(node), child.arg_key or ""))
        inner = child.this if isinstance(child, exp.Cast) else child
        if wanted and StandIn.of(inner):
            is_range = node.text("kind").upper() == "RANGE"
            casts.converted(inner.copy(), types.INTERVAL if is_range else wanted)
            child.replace(exp.Literal.string("1 s") if is_range else exp.Literal.number(1))


def expect(node: exp.Expr, sql_type: SqlType) -> None:
    """Give an untyped constant the one type that its place allows."""
    if kinds.is_untyped(node) and (untyped_parameter(node) or node.is_string):
        casts.replace(node, sql_type)


def _resolved(name: str, arguments: list[exp.Expr]) -> exp.Expr | None:
    given = [kinds.type_of(each) for each in arguments]
    for overload in OVERLOADS.get(name, ()):
        if name == "||" and "array" in overload.arguments and not any(each and each.array for each in given):
            continue
        if "numeric[]" in overload.arguments and not any(each and each.name == "numeric" for each in given):
            continue
        if "bpchar[]" in overload.arguments and next(filter(None, given), types.TEXT).name != "character":
            continue
        if len(overload.arguments) == len(given) and (wanted := _wanted(overload, given)):
            values = [
                each if target is None or (source and _fits(source, target)) else casts.converted(each, target)
                for each, source, target in zip(arguments, given, wanted, strict=False)
            ]
            node = trees.template(overload.template, *values)
            return kinds.declare(exp.Explode(this=node) if overload.is_set else node, wanted[-1])
    return None


def _wanted(overload: Overload, given: list[SqlType | None]) -> list[SqlType | None] | None:
    """Return the types of the arguments and of the result, if the overload can take these."""
    pairs = list(zip(overload.arguments, given, strict=True))
    named: dict[str, SqlType | None] = {"any": None}
    if "array" in overload.arguments:
        arrays = [each.as_array for name, each in pairs if name == "array" and each and each.duck.endswith("]")]
        elements = [each.as_array for name, each in pairs if name == "element" and each]
        if not arrays and (not elements or any(name == "array" and each for name, each in pairs)):
            return None
        widest = next((a for a in arrays + elements if all(casts.widens(b, a) for b in arrays + elements)), None)
        if widest is None:
            return None
        named |= {"array": widest.unlimited, "element": widest.unlimited.element}
    wanted = [named[name] if name in named else types.named(name) for name in (*overload.arguments, overload.result)]
    for source, target in zip(given, wanted, strict=False):
        if source and target and not casts.widens(source.as_array if source.duck.endswith("]") else source, target):
            return None
    return wanted


def _fits(source: SqlType, target: SqlType) -> bool:
    return source.duck == target.duck and "character" not in (source.name, target.name)


def _key(node: exp.Expr) -> exp.Expr:
    """sqlglot makes a path of a constant key or index."""
    if not isinstance(node, exp.JSONPath):
        return node
    key = node.expressions[-1].this
    return exp.Literal.number(key) if isinstance(key, int) else exp.Literal.string(key or "")


def _quantified(node: exp.Binary) -> exp.Expr | None:
    """x = ANY (array), and the like. Over a subquery, DuckDB's own is right."""
    right, symbol = node.expression, (_COMPARISONS | _PATTERNS).get(type(node))
    is_all = isinstance(right, exp.All) or trees.function_name(right) == "all"
    if symbol is None or not (is_all or isinstance(right, exp.Any)):
        return None
    items = right.expressions[0] if isinstance(right, exp.Anonymous) else right.this
    if isinstance(items, exp.Query):
        compare([node.this, right])
        return node
    items, value = kinds.bare(items), node.this
    if kinds.is_untyped(items):
        items = casts.converted(items, (kinds.type_of(value) or types.TEXT).unlimited.as_array)
    elif kinds.is_untyped(value) and (array := kinds.type_of(items)):
        value = casts.converted(value, array.element.unlimited)
    elif isinstance(items, exp.Array) and all(map(kinds.is_untyped, items.expressions)):
        value = unify([value, *items.expressions], "operator")[0]
    given = [kinds.type_of(value), kinds.type_of(items)]
    if (
        given[0]
        and given[1]
        and any(each and each.name == "numeric" for each in given)
        and symbol in _COMPARISONS.values()
    ):
        common = types.DOUBLE if given[0].is_float or given[1].element.is_float else types.NUMERIC
        value, items = casts.converted(value, common), casts.converted(items, common.as_array)
    value, items = by_value.key(value), by_value.key(items)
    negation = "NOT " if node.args.get("negate") else ""
    escape = " ESCAPE '\\'" if type(node) in _PATTERNS else ""
    return kinds.template(quantified(f"$1 {negation}{symbol} @item{escape}", is_all), types.BOOLEAN, value, items)


def quantified(test: str, is_all: bool) -> str:
    """Return a template for whether the test holds for any @item of the array $2, or for all."""
    decisive, other = ("false", "true") if is_all else ("true", "false")
    verdict = f"CASE WHEN list_contains($1, {decisive}) THEN {decisive} WHEN list_count($1) = len($1) THEN {other} END"
    return piped(f"list_transform($2, lambda @item: {test})", verdict)


def _arithmetic(node: exp.Expr, symbol: str) -> exp.Expr:
    sides = [node.this, node.expression]
    if symbol != "||" and all(map(_is_plain_number, sides)):
        return node
    given = [kinds.type_of(each) for each in sides]
    if symbol != "||" and any(each in time_forms.KINDS for each in given):
        return time_operators.arithmetic(node, symbol, given)
    may_be_overloaded = any(each and (each.array or each.name in _OVERLOADED) for each in given)
    if may_be_overloaded and (found := _resolved(symbol, sides)) is not None:
        return found
    if symbol == "||":
        # Beside text, a bytea is written out like any other value. An untyped constant beside it is a bytea.
        is_text = (
            kind and kind.is_text and not kinds.is_untyped(each) for each, kind in zip(sides, given, strict=True)
        )
        if types.BYTEA in given and not any(is_text):
            # DuckDB would give the result no type beside a NULL.
            return kinds.template("CAST($1 || $2 AS BLOB)", types.BYTEA, *unify(sides, "operator"))
        texts = [
            each if kind is None or kind.is_text else casts.converted(each, types.TEXT)
            for each, kind in zip(sides, given, strict=True)
        ]
        return kinds.declare(exp.DPipe(this=texts[0], expression=texts[1]), types.TEXT)
    if any(each and (kinds.is_address(each) or each.duck == "JSON") for each in given):
        return call(symbol, sides, trees.position_of(node))
    for side, own, other in zip(sides, given, reversed(given), strict=True):
        if own is None and other and kinds.is_untyped(side):
            side.replace(exp.Null()).replace(casts.as_written(side, other.unlimited))
        elif own == types.SMALLINT and other == types.INTEGER:
            # DuckDB would make a small constant a smallint too.
            casts.replace(side, types.INTEGER)
    return node


def _is_plain_number(node: exp.Expr) -> bool:
    """Long sums are common, and asking DuckDB for the type of each part would be slow."""
    found = kinds.evident_type(node)
    return found is not None and (found.is_float or found.is_numeric or found in (types.INTEGER, types.BIGINT))


def _check_arguments(node: exp.Expr, name: str) -> None:
    """For a function of DuckDB's, which would take an address for the text that holds it."""
    arguments = list(node.iter_expressions())
    if not isinstance(node, exp.AggFunc) or isinstance(node, exp.GroupConcat):
        for found in map(kinds.hidden_type, arguments):
            if kinds.is_address(found):
                raise SqlError(SqlState.UNDEFINED_FUNCTION, f"function {name}({found}) does not exist")
    if isinstance(node, exp.Lag | exp.Lead) and node.args.get("default"):
        unify([node.this, node.args["default"]], name)
    for argument in [each for each in node.iter_expressions() if untyped_parameter(each)]:
        siblings = filter(None, (kinds.type_of(each) for each in arguments if each is not argument))
        for guess in (*(each.unlimited for each in siblings if isinstance(node, exp.GenerateSeries)), *_GUESSES):
            trial = argument.replace(trees.cast(exp.Null(), guess.duck))
            try:
                printing.type_of(node)
            except SqlError:
                trial.replace(argument)
            else:
                trial.replace(casts.converted(argument, guess))
                break
