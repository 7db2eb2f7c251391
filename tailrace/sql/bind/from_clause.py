"""Binding a FROM clause: its tables, streams, subqueries and joins."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sqlglot import exp

from tailrace.catalog.pg_rows import is_private
from tailrace.model.changes import CQTIME, changes_of, check_no_clash, with_changes
from tailrace.model.definitions import CQDIFF, CQSEQ, DEFAULT_SCHEMA, WEIGHT, Name, Relation, Stream, View
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.system import SYSTEM_STREAMS, SYSTEM_TABLES
from tailrace.sql.bound import kinds, printing, trees
from tailrace.sql.bound.clauses import is_comma
from tailrace.sql.bound.scope import Field, Output, Scope, Source, errors_at, pick
from tailrace.sql.bound.uses import Columns, CteUse, Use, change_use, use_of
from tailrace.sql.parse.parser import parse_stored
from tailrace.sql.parse.query import emit_of
from tailrace.sql.parse.window import WindowClause
from tailrace.sql.postgres import casts, json_calls
from tailrace.sql.postgres.rewrites import mend
from tailrace.sql.postgres.sampling import sampled
from tailrace.sql.rules.liveness import check_replayable

if TYPE_CHECKING:
    from tailrace.sql.bind.binder import Binder


def relation_name(table: exp.Expr) -> Name:
    if not isinstance(table.this, exp.Identifier):
        raise SqlError(SqlState.SYNTAX_ERROR, "expected the name of a table", position=trees.position_of(table))
    return Name(table.text("db") or DEFAULT_SCHEMA, table.name)


class FromBinder:
    """Fills `scope` with what the clause brings into view."""

    def __init__(self, binder: "Binder", scope: Scope) -> None:
        self._binder = binder
        self._scope = scope

    def bind(self, first: exp.Expr, joins: list[exp.Join]) -> exp.Expr:
        """Return the bound first item. The joins are bound in place."""
        before = len(self._scope.fields)
        first = self._item(first)
        for join in joins:
            if is_comma(join):
                before = len(self._scope.fields)
            self._join(join, before)
        return first

    def relation(self, item: exp.Expr, relation: Relation, names: Sequence[str] = ()) -> exp.Expr:
        """`names` are what an inline derived stream's columns go by."""
        relation = relation.as_queried if isinstance(relation, Stream) else relation
        columns = [column for column in relation.columns if column.since <= self._binder.context.as_of]
        outputs = renamed([Output(c.name, c.name, c.type.duck, c.type) for c in columns], names, "")
        sequence = [Output(CQSEQ.name, CQSEQ.name, CQSEQ.type.duck)] if isinstance(relation, Stream) else []
        hidden = [] if CQSEQ.name in names else sequence
        private = [out for out, c in zip(outputs, columns, strict=True) if c == WEIGHT or is_private(relation, c)]
        shown = [output for output in outputs if output not in private]
        alias = self._expose(item, relation.name.name, shown, hidden + private, relation.name.schema)
        use = Use(relation, _labelled(outputs + sequence), self._binder.met(relation, trees.position_of(item)))
        if (clause := WindowClause.of(item)) and isinstance(relation, Stream):
            own = Scope(None, self._scope.sources[-1:], self._scope.sources[-1].fields)
            partition = (own.resolve(column).name for column in clause.partition)
            window = clause.for_stream(relation.time_type, self._binder.context.zone, tuple(partition))
            use = replace(use, is_live=True, window=window, has_written_window=True)
            if clause.filter:
                condition = self._binder.expression(clause.filter.copy(), own)
                use = replace(use, filter=condition)
                reads_more = condition.find(exp.Select, exp.Placeholder, exp.Window, exp.AggFunc)
                if reads_more or printing.type_of(condition) != "BOOLEAN":
                    message = "a window's WHERE must be a condition on the row alone"
                    raise SqlError(SqlState.WINDOWING_ERROR, message, position=trees.position_of(clause.filter))
        return use.put_on(trees.table(relation.stored_name, alias))

    def _item(self, item: exp.Expr) -> exp.Expr:
        if nested := item.args.get("joins"):
            item.set("joins", None)
            first = self.bind(item, nested)
            first.set("joins", nested)
            return first
        if clause := item.args.pop("sample", None):
            bind = partial(self._binder.expression, scope=Scope())
            return sampled(self._item(item), clause, self._scope, self._binder.aliases.new("sample"), bind)
        trees.refuse_clauses(item, "this", "alias", "db", "expressions", "only", "ordinality", "offset")
        inner = item.this
        if isinstance(item, exp.Lateral):
            if item.args.get("alias") and isinstance(inner, exp.Subquery | exp.Unnest):
                inner.set("alias", item.args["alias"])
            if not isinstance(inner, exp.Subquery):
                return self._function(inner if isinstance(inner, exp.Unnest) else item, inner)
            node = self._subquery(inner, inner.this, self._scope)
            alias = node.args["alias"].pop()
            return exp.Lateral(this=node, alias=alias)
        if isinstance(item, exp.Values):
            return self._subquery(item, exp.Values(expressions=item.expressions), self._scope.parent)
        if isinstance(item, exp.Subquery):
            if not isinstance(inner, exp.Table) and not (isinstance(inner, exp.Subquery) and inner.args.get("joins")):
                return self._subquery(item, inner, self._scope.parent)
            return self._parenthesised_join(item)
        if isinstance(inner, exp.Identifier):
            return self._named(item)
        if isinstance(inner, exp.Anonymous) and trees.function_name(inner) == "changes":
            return self._changes(item, inner.expressions)
        return self._function(item, inner if isinstance(item, exp.Table) else item)

    def _parenthesised_join(self, item: exp.Subquery) -> exp.Expr:
        """An alias hides the names of the join's own items."""
        sources, fields = self._scope.sources, self._scope.fields
        first_source, first_field = len(sources), len(fields)
        node = exp.Subquery(this=self._item(item.this))
        if item.alias:
            shown = [field for field in fields[first_field:] if not field.hidden]
            outputs = renamed([Output(field.name, "", "") for field in shown], item.alias_column_names, item.alias)
            fields[first_field:] = [Field(each.name, field.value) for each, field in zip(outputs, shown, strict=True)]
            del sources[first_source:]
            self._scope.add(Source(item.alias, fields[first_field:]))
        return node

    def _named(self, table: exp.Expr) -> exp.Expr:
        position, clause = trees.position_of(table), WindowClause.of(table)
        if cte := None if table.text("db") else self._scope.cte(table.name):
            if cte.body and (cte.inlined or self._binder.inlines_all or clause):
                return self._subquery(table, cte.body.copy(), cte.scope, [each.name for each in cte.outputs])
            if clause:
                message = f'recursive reference to query "{table.name}" cannot have a window'
                raise SqlError(SqlState.INVALID_RECURSION, message, position=position)
            alias = self._expose(table, table.name, cte.outputs)
            return CteUse(_labelled(cte.outputs)).put_on(trees.table(cte.label, alias))
        relation = self._binder.context.catalog.relation(relation_name(table), position)
        self._binder.may_read(relation)
        if isinstance(relation, View):
            self._binder.need(relation.oid)
            names = [column.name for column in relation.columns]
            return self._subquery(table, parse_stored(relation.derivation.text).tree, None, names, relation)
        if clause and relation in SYSTEM_TABLES:
            relation = SYSTEM_STREAMS[relation.oid]
        if clause and not isinstance(relation, Stream):
            if relation.oid < 0:
                raise not_built(f"a window over {relation.name}", position=position)
            message = f'{relation.kind} "{relation.name}" is not a stream, and so cannot have {clause.stands_for}'
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, position=position)
        return self.relation(table, relation)

    def _changes(self, item: exp.Expr, arguments: list[exp.Expr]) -> exp.Expr:
        position, context = trees.position_of(item), self._binder.context
        if len(arguments) != 1 or not isinstance(name := arguments[0], exp.Column) or name.is_star or name.db:
            raise SqlError(SqlState.SYNTAX_ERROR, "CHANGES takes the name of a table or view", position=position)
        relation = context.catalog.relation(Name(name.table or DEFAULT_SCHEMA, name.name), trees.position_of(name))
        self._binder.may_read(relation)
        self._binder.need(relation.oid)
        with errors_at(position):
            stream = changes_of(with_changes(relation), context.as_of)
            check_no_clash(stream, (CQDIFF, CQTIME, CQSEQ))
        if not item.alias:
            item.set("alias", trees.table_alias(relation.name.name))
        return self.relation(item, stream)

    def _subquery(
        self, item: exp.Expr, query: exp.Expr, outer: Scope | None, names: Sequence[str] = (), view: View | None = None
    ) -> exp.Expr:
        """`names` are those of a view's or WITH query's columns.

        With a window after it, or ISTREAM or its like in it, it is an inline derived stream.
        """
        name = item.name if isinstance(item, exp.Table) else ""
        is_stream = WindowClause.of(item) or emit_of(query)
        with self._binder.reading(view.derivation, trees.position_of(item), is_view=True) if view else nullcontext():
            if is_stream:
                inline, outputs = self._binder.inline_stream(query, outer, item.alias or name)
            else:
                query, outputs = self._binder.query(query, outer)
        if is_stream:
            node = self.relation(item, inline.stream, [*names, *(each.name for each in outputs[len(names) :])])
            change_use(node, inline=inline)
            if use_of(node).window.has_start:
                check_replayable(inline.planned.plan, trees.position_of(item))
            return node
        alias = self._expose(item, name, renamed(outputs, names, name), schema=view.name.schema if view else None)
        return exp.Subquery(this=query, alias=trees.table_alias(alias))

    def _function(self, item: exp.Expr, function: exp.Expr) -> exp.Expr:
        """A function that returns no set is a table of one row."""
        name = "unnest" if isinstance(function, exp.Unnest) else trees.function_name(function)
        if isinstance(function, exp.Unnest):
            function = exp.Explode(this=function.expressions[0], expressions=function.expressions[1:])
        if not isinstance(function, exp.Func):
            raise not_built("this in FROM", position=trees.position_of(item))
        if name in json_calls.OF_MEMBERS:
            return self._members(item, name, function.expressions)
        if trees.is_table_function(name):
            raise not_built(f"the function {name} in FROM", position=trees.position_of(item))
        rows = self._binder.expression(function, self._scope)
        is_narrowed = isinstance(rows, exp.Cast) and isinstance(rows.this, exp.Explode)
        call = rows.this if is_narrowed else rows
        items = call.this if isinstance(call, exp.Explode) else exp.Array(expressions=[call])
        node = exp.Table(this=items if trees.function_name(items) == "generate_series" else trees.call("unnest", items))
        [duck_type] = printing.describe(exp.Select(expressions=[exp.Star()], from_=exp.From(this=node.copy())))
        column_name = "value" if "elements" in name else item.alias or name
        outputs = [Output(column_name, "value", duck_type, kinds.declared(rows))]
        if ordinality := item.args.get("ordinality") or item.args.get("offset"):
            node.set("ordinality", True)
            counter_name = ordinality.name if isinstance(ordinality, exp.Identifier) else "ordinality"
            outputs.append(Output(counter_name, "n", "BIGINT"))
        alias = self._expose(item, name, outputs)
        field = self._scope.sources[-1].fields[0]
        if is_narrowed:
            field.value = trees.cast(field.value, "INTEGER")
        if "elements" in name and not item.alias_column_names:
            self._scope.fields.append(Field(item.alias, field.value, hidden=True))
        node.set("alias", trees.table_alias(alias, [output.label for output in outputs]))
        return node

    def _members(self, item: exp.Expr, name: str, arguments: list[exp.Expr]) -> exp.Expr:
        """json_each and its kin give two columns."""
        pairs, columns = json_calls.members(name, [self._binder.expression(each, self._scope) for each in arguments])
        counter = [Output("ordinality", "n", "BIGINT")] if item.args.get("ordinality") else []
        outputs = [Output(label, "pair", kind.duck, kind) for label, kind in columns.items()]
        alias = self._expose(item, name, outputs + counter)
        for field, (label, kind) in zip(self._scope.sources[-1].fields, columns.items(), strict=False):
            pair = trees.column(alias, "pair", json_calls.PAIR)
            field.value = kinds.template(f"CAST(struct_extract($1, '{label}') AS {kind.duck})", kind, pair)
        labels = trees.table_alias(alias, ["pair", *(each.label for each in counter)])
        return exp.Table(this=trees.call("unnest", pairs), ordinality=bool(counter) or None, alias=labels)

    def _expose(
        self, item: exp.Expr, name: str, outputs: list[Output], hidden: Sequence[Output] = (), schema: str | None = None
    ) -> str:
        """Bring an item's columns into view, and return its unique alias."""
        name = item.alias or name
        alias = self._binder.aliases.new(name)
        fields: list[Field] = []
        for output in (*renamed(outputs, item.alias_column_names, name), *hidden):
            value = kinds.declare(trees.column(alias, output.label, output.duck_type), output.declared)
            fields.append(Field(output.name, value, hidden=len(fields) >= len(outputs)))
        self._scope.add(Source(name, fields, None if item.alias else schema))
        self._scope.fields += fields
        return alias

    def _join(self, join: exp.Join, start: int) -> None:
        """`start` is where the left side's fields begin."""
        trees.refuse_clauses(join, "this", "on", "using", "side", "kind", "method")
        if join.kind not in ("", "INNER", "OUTER", "CROSS") or join.method not in ("", "NATURAL"):
            raise not_built(f"{join.method or join.kind} JOIN", position=trees.position_of(join))
        fields, middle = self._scope.fields, len(self._scope.fields)
        join.set("this", self._item(join.this))
        left, right = fields[start:middle], fields[middle:]
        if on := join.args.get("on"):
            join.set("on", self._binder.expression(on, Scope(self._scope.parent, self._scope.sources, left + right)))
        elif join.args.get("using") or join.method:
            fields[start:] = _merge_using(join, left, right)


def renamed(outputs: list[Output], names: Sequence[str], owner: str) -> list[Output]:
    if len(names) > len(outputs):
        message = f'"{owner}" has {len(outputs)} columns available but {len(names)} columns specified'
        raise SqlError(SqlState.INVALID_COLUMN_REFERENCE, message)
    first = [replace(old, name=name) for name, old in zip(names, outputs, strict=False)]
    return first + outputs[len(names) :]


def _labelled(outputs: list[Output]) -> Columns:
    return tuple((output.label, output.duck_type) for output in outputs)


def _merge_using(join: exp.Join, left: list[Field], right: list[Field]) -> list[Field]:
    """a JOIN b USING (x) -> a JOIN b ON a.x = b.x, with one x in view, first"""
    on_right = {field.name for field in right if not field.hidden}
    names = join.args.get("using") or [trees.name(f.name) for f in left if f.name in on_right and not f.hidden]
    merged, conditions = [], []
    for name in names:
        ours, theirs = pick(left, name).value, pick(right, name).value
        conditions.append(mend(exp.EQ(this=ours.copy(), expression=theirs.copy())))
        merged.append(Field(name.name, _merged_column(ours, theirs, join.side)))
    join.set("using", None)
    join.set("method", None)
    join.set("on", exp.and_(*conditions, copy=False) if conditions else exp.true())
    used = {field.name for field in merged}
    return merged + [field for field in left + right if field.name not in used]


def _merged_column(ours: exp.Expr, theirs: exp.Expr, side: str) -> exp.Expr:
    """It has the type that is common to both. An inner join takes it from a side that has that type already."""
    either = mend(exp.Coalesce(this=ours.copy(), expressions=[theirs.copy()]))
    left, right = kinds.type_of(ours), kinds.type_of(theirs)
    if side == "FULL":
        return either
    if left == right or (common := kinds.type_of(either)) is None:
        return theirs if side == "RIGHT" else ours
    common = common.unlimited
    chosen = theirs if side == "RIGHT" or (not side and left != common and right == common) else ours
    return casts.as_written(chosen.copy(), common)
