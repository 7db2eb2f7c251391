"""try_cast, which gives NULL where a cast would fail. An error in its argument is still an error."""

from sqlglot import exp

from tailrace.duck import text_forms
from tailrace.duck.quoting import identifier
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, printing, trees
from tailrace.sql.bound.notes import Mark, untyped_parameter
from tailrace.sql.postgres import casts

_TRIED = identifier("#tried")


def try_cast(node: exp.Expr, target: SqlType) -> exp.Expr:
    if isinstance(kinds.bare(node), exp.Null) and kinds.is_untyped(node) and not untyped_parameter(kinds.bare(node)):
        return casts.converted(node, target)
    node = casts.typed(node)
    source = kinds.type_of(node)
    if target.is_text or source is None:
        return casts.converted(node, target, explicit=True)
    if source.is_text:
        return _safe(kinds.cast(_safe(trees.template(text_forms.reader(target), node)), target))
    cast = casts.converted(kinds.cast(trees.raw(_TRIED), source), target, explicit=True)
    # TRY catches any error but those of error(), which it does not allow.
    body = f"TRY({printing.to_sql(cast).replace('error(', 'nullif(NULL, ')})"
    if target.array:
        body = f"CASE WHEN list_count({body}) = list_count({_TRIED}) THEN {body} END"
    tried = _safe(trees.call("invoke", _safe(trees.raw(f"lambda {_TRIED}: {body}")), node))
    return kinds.declare(tried, kinds.declared(cast))


def _safe(node: exp.Expr) -> exp.Expr:
    return Mark.CANNOT_FAIL.put_on(node)
