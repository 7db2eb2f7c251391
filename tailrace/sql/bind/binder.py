"""Resolves every name in a query against the catalog, and leaves a tree that DuckDB reads as PostgreSQL would."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sqlglot import exp

from tailrace.model.definitions import Derivation, Relation, Stream
from tailrace.model.errors import SqlError, SqlState, denied, not_built
from tailrace.model.permits import Permit
from tailrace.model.types import BIGINT, BOOLEAN, NUMERIC, TIMESTAMP, SqlType
from tailrace.plan.plans import Bound
from tailrace.sql.bind import common_types, query_clauses
from tailrace.sql.bind.from_clause import FromBinder, renamed
from tailrace.sql.bind.functions import bind_call
from tailrace.sql.bind.query_clauses import TAIL, output_index
from tailrace.sql.bind.system import bind_oid_cast, bind_session_call
from tailrace.sql.bound import by_value, kinds, nesting, printing, rising, trees
from tailrace.sql.bound.notes import BoundCall, Mark, Types, known_types
from tailrace.sql.bound.query import BoundQuery
from tailrace.sql.bound.scope import Context, Cte, Field, Labels, Output, Scope, errors_at, output_name
from tailrace.sql.bound.uses import InlineStream, stream_tables
from tailrace.sql.parse.parameters import unknown_parameter
from tailrace.sql.parse.query import PatternClause, emit_of
from tailrace.sql.parse.syntax import Select
from tailrace.sql.parse.tokens import Tokens, syntax_error
from tailrace.sql.postgres import casts
from tailrace.sql.postgres.calls import expect
from tailrace.sql.postgres.rewrites import mend
from tailrace.sql.postgres.shields import shield_select, shield_shown
from tailrace.sql.rules.estimates import shed_call

MAX_QUERIES = 2000
_SELECT_CLAUSES = ("expressions", "distinct", "from_", "joins", "where", "group", "having", "windows", *TAIL)
_PLAIN_COLLATIONS = ("default", "C", "POSIX", "ucs_basic")
_BOUND_FUNCTIONS = {bound.value: bound for bound in Bound}
_END_AGGREGATES = ("advance_agg", "wtime")


MakeStream = Callable[[BoundQuery, str, "Binder"], InlineStream]
BindPattern = Callable[[PatternClause, exp.Select, Scope, "Binder"], list[Output]]


class Binder:
    """For one statement. `make_stream` plans a bound subquery as an inline derived stream.

    `bind_pattern` takes the place of `select` for one with EVENT or MATCH_RECOGNIZE.
    """

    def __init__(self, context: Context, make_stream: MakeStream, bind_pattern: BindPattern) -> None:
        self.context = context
        self.aliases = Labels("excluded")
        self.needs: set[int] = set()
        self.names: set[int] = set()
        """Of all that it needs, what its own text names."""
        self._granted: set[int] = set()
        self.inlines_all = False
        """An inline derived stream is planned apart, so it cannot refer to a WITH query outside it."""
        self.is_for_circuit = False
        """A circuit joins and runs subqueries itself, so it needs no shields against the way that DuckDB does."""
        self.make_stream = make_stream
        self._bind_pattern = bind_pattern
        self._time_type: SqlType | None = None
        self._stored_at: list[int | None] = []
        self._in_view = False
        self._query_count = 0
        self.uses_session = False
        self.settings_made: list[tuple[str, str, bool]] = []
        """For each set_config: the name, the value, and whether it is for the transaction alone."""

    def bounded(self, tree: exp.Expr, outputs: list[Output], select: Select) -> BoundQuery:
        time_type, needs = self._time_type or TIMESTAMP, tuple(sorted(self.needs))
        permit = Permit.to_read(self.context.role, self._granted)
        return BoundQuery(tree, outputs, select.text, emit_of(select.tree), time_type, needs, permit)

    def may_read(self, relation: Relation) -> None:
        """Whoever may read a view need not be allowed what it reads."""
        if self._in_view:
            return
        if not self.context.role.may_read(relation):
            raise denied(f'{relation.kind} "{relation.name}"')
        self._granted.add(relation.oid)

    def need(self, oid: int) -> None:
        self.needs.add(oid)
        if not self._stored_at:
            self.names.add(oid)

    def met(self, relation: Relation, position: int | None) -> int | None:
        """Note a use of a relation, and return its place in the user's text. Bounds take the first stream's type."""
        if relation.oid > 0:
            self.need(relation.oid)
        if isinstance(relation, Stream):
            self._time_type = self._time_type or relation.time_type
        return self._stored_at[0] if self._stored_at else position

    @contextmanager
    def reading(self, derivation: Derivation, position: int | None, is_view: bool = False) -> Iterator[None]:
        """Bind the stored text of a view or function, which the user named at `position`."""
        context, self.context = self.context, replace(self.context, as_of=derivation.as_of)
        self._stored_at.append(position)
        was_in_view, self._in_view = self._in_view, self._in_view or is_view
        try:
            with errors_at(position):
                yield
        finally:
            self.context = context
            self._stored_at.pop()
            self._in_view = was_in_view

    def inline_stream(self, node: exp.Expr, outer: Scope | None, name: str) -> tuple[InlineStream, list[Output]]:
        """Plan a subquery as an inline derived stream. Also return its columns as the user named them."""
        before, self._time_type, self.inlines_all = (self._time_type, self.inlines_all), None, True
        written = Select(node, name)
        with self._for_ticks():
            tree, outputs = self.query(node.copy(), outer)
        query = self.bounded(tree, outputs, written)
        self._time_type, self.inlines_all = before
        planned = self.make_stream(replace(query, tree=tree.copy()), name, self)
        return replace(planned, written=tree, emit=query.emit), outputs

    def query(self, node: exp.Expr, outer: Scope | None = None) -> tuple[exp.Expr, list[Output]]:
        """Return the query as a Select or a SetOperation, and its columns."""
        self._query_count += 1
        if self._query_count > MAX_QUERIES:
            raise SqlError(SqlState.TOO_COMPLEX, f"with its views put in, the statement has over {MAX_QUERIES} queries")
        while isinstance(node, exp.Subquery) and not any(node.args.get(key) for key in TAIL):
            node = node.this
        rows = node.expressions if isinstance(node, exp.Values) else None
        if isinstance(node, exp.Subquery | exp.Values):
            node = query_clauses.as_select(node)
        if not isinstance(node, exp.Select | exp.SetOperation):
            raise not_built(f"{node.key.upper()} inside a query", position=trees.position_of(node))
        outer = self.with_clause(node, outer)
        if isinstance(node, exp.SetOperation):
            outputs = self._set_operation(node, outer)
        elif rows is not None:
            outputs = self._values(node, rows, Scope(outer))
        elif pattern := PatternClause.take_from(node):
            with self._for_ticks():
                outputs = self._bind_pattern(pattern, node, Scope(outer), self)
        else:
            outputs = self.select(node, Scope(outer))
        written, node = node, self._limit(node, Scope(outer))
        query_clauses.drop_unused_ctes(node)
        described = []
        for index, (output, duck_type) in enumerate(zip(outputs, printing.describe(node), strict=True)):
            if isinstance(node, exp.Select) and node is written:
                declared = kinds.visible_type(value := node.expressions[index].this, duck_type)
                replace(known_types(value), described=duck_type).put_on(value)
            else:
                declared = output.declared if output.declared and output.declared.duck == duck_type else None
            described.append(Output(output.name, output.label, duck_type, declared))
        return node, described

    def expression(self, node: exp.Expr, scope: Scope) -> exp.Expr:
        if (answered := bind_session_call(node, self, scope)) is not None:
            return answered
        if isinstance(node, exp.Column):
            if node.is_star:
                raise not_built("a whole row as a value", position=trees.position_of(node))
            return scope.resolve(node)
        if isinstance(node, exp.Collate):
            if node.expression.name not in _PLAIN_COLLATIONS:
                raise not_built(f'the collation "{node.expression.name}"', position=trees.position_of(node.expression))
            return self.expression(node.this, scope)
        if isinstance(node, exp.Star) and not isinstance(node.parent, exp.Func):
            raise syntax_error('syntax error at or near "*"', trees.position_of(node))
        if isinstance(node, exp.Query) and emit_of(node):
            hint = "Put the subquery in FROM."
            raise SqlError(SqlState.WINDOWING_ERROR, "a subquery in an expression cannot be a stream", hint=hint)
        if isinstance(node, exp.Parameter) and scope.resolves(name := f"${node.name}"):
            return scope.resolve(exp.column(name))
        if (called := bind_call(node, self, scope)) is not None:
            return called
        if isinstance(node, exp.Query | exp.Values):
            query, outputs = self.query(node, scope)
            if isinstance(node.parent, exp.In | exp.Any | exp.All) and common_types.has_numeric(outputs):
                query = common_types.kept_apart(query, self.aliases)
            query = exp.Subquery(this=query) if isinstance(node, exp.Subquery) else query
            shield_shown(query, node)
            is_value = isinstance(node, exp.Subquery) and len(outputs) == 1
            return Types(None, outputs[0].duck_type if is_value else None, outputs[0].declared).put_on(query)
        if isinstance(node, exp.Parameter | exp.Placeholder):
            return unknown_parameter(node, self.context.parameters)
        if isinstance(node, exp.Dot) and isinstance(node.this, exp.Paren):
            if kinds.evident_type(row := self.expression(node.this, scope)) == NUMERIC:
                raise SqlError(SqlState.WRONG_OBJECT_TYPE, "a numeric has no fields", position=trees.position_of(node))
            return trees.template("struct_extract($1, $2)", row, exp.Literal.string(node.name))
        if isinstance(node, exp.Table | exp.Dot | exp.Lambda | exp.Columns | exp.PositionalColumn):
            raise not_built(f"the expression {node.sql('postgres')}", position=trees.position_of(node))
        if (name := trees.function_name(node)) in _BOUND_FUNCTIONS or name in (*_END_AGGREGATES, "window_shed"):
            return self._window_bound(node, name, scope)
        if isinstance(node, exp.DataType | exp.JSONPath):
            return node
        if type(node) is exp.Cast:
            casts.push_into_array(node)
        exp.replace_children(node, lambda child: self.expression(child, scope))
        is_rising = self.is_for_circuit and rising.keeps_rising(node)
        node = nesting.counted(node, lambda each: bind_oid_cast(each, self) or mend(each))
        return Mark.RISES.put_on(node) if is_rising else node

    def body(self, text: str, arguments: list[exp.Expr], named: Sequence[Field] = ()) -> exp.Expr:
        """Bind the text of a function's expression, in which $1 is the first of the bound `arguments`."""
        numbered = [Field(f"${number}", value) for number, value in enumerate(arguments, 1)]
        return self.expression(Tokens.of(text).tree(exp.Condition), Scope(fields=[*named, *numbered]))

    def projections(self, nodes: list[exp.Expr], scope: Scope) -> tuple[list[exp.Expr], list[Output]]:
        """Bind a select list. The outputs' types are left empty."""
        fields: list[Field] = []
        for node in nodes:
            if isinstance(node, exp.Star) or (isinstance(node, exp.Column) and node.is_star):
                trees.refuse_clauses(node if isinstance(node, exp.Star) else node.this)
                found = scope.source(node).fields if isinstance(node, exp.Column) else scope.fields
                fields += [Field(field.name, field.value.copy()) for field in found if not field.hidden]
            else:
                fields.append(Field(output_name(node) or "?column?", self.expression(node.unalias(), scope)))
        if not fields:
            raise syntax_error("the query has no columns")
        labels = Labels()
        outputs = [Output(f.name, labels.new(f.name), "", kinds.declared(f.value)) for f in fields]
        return [trees.aliased(f.value, output.label) for f, output in zip(fields, outputs, strict=True)], outputs

    def with_clause(self, node: exp.Expr, outer: Scope | None) -> Scope | None:
        """Return `outer` with the node's CTEs in view. Those that read a stream are inlined."""
        if not (clause := node.args.get("with_")):
            return outer
        trees.refuse_clauses(clause, "expressions", "recursive")
        kept = []
        for cte in clause.expressions:
            name, names, written = cte.alias, cte.alias_column_names, cte.this.copy()
            label, inner = self.aliases.new(name), outer
            recursive = clause.recursive and any(table.name == name for table in written.find_all(exp.Table))
            if recursive and isinstance(union := written.unnest(), exp.Union):
                first = renamed(common_types.as_recursive(self.query(union.this.copy(), outer)[1]), names, name)
                inner = Scope(outer, ctes={name: Cte(label, first)})
            body, outputs = self.query(cte.this, inner)
            if inner is not outer:
                outputs = common_types.settle_recursive(body, outputs)
            # A volatile one must be computed once for all of its uses.
            is_repeatable = bool(emit_of(written)) or not any(map(trees.is_volatile, body.walk()))
            inline = bool(stream_tables(body)) and not recursive and is_repeatable
            if recursive and Mark.STANDS_ALONE.is_on(clause):
                written = None
            elif recursive:
                written = query_clauses.select_from_recursive(cte.args["alias"], written)
            known = Cte(label, renamed(outputs, names, name), written, outer, inline)
            outer = Scope(outer, ctes={name: known})
            inline = inline or (self.inlines_all and written is not None)
            if not inline:
                kept.append(exp.CTE(this=body, alias=trees.table_alias(label)))
        node.set("with_", exp.With(expressions=kept, recursive=clause.recursive) if kept else None)
        return outer

    def select(self, select: exp.Select, scope: Scope) -> list[Output]:
        trees.refuse_clauses(select, *_SELECT_CLAUSES)
        if from_clause := select.args.get("from_"):
            from_clause.set("this", FromBinder(self, scope).bind(from_clause.this, select.args.get("joins") or []))
        query_clauses.inline_named_windows(select)
        if not select.expressions and isinstance(select.parent, exp.Exists):
            select.append("expressions", exp.true())
        projections, outputs = self.projections(select.expressions, scope)
        select.set("expressions", projections)
        for clause in (select.args.get("where"), select.args.get("having")):
            if clause:
                exp.replace_children(clause, lambda child: self.expression(child, scope))
                expect(clause.this, BOOLEAN)
        if group := select.args.get("group"):
            exp.replace_children(group, lambda key: self._group_key(key, projections, outputs, scope))
        if (distinct := select.args.get("distinct")) and (keys := distinct.args.get("on")):
            exp.replace_children(keys, lambda key: self._sort_key(key, projections, outputs, scope))
        for ordered in select.args["order"].expressions if select.args.get("order") else []:
            ordered.set("this", self._sort_key(ordered.this, projections, outputs, scope))
            if distinct and not distinct.args.get("on") and not ordered.this.is_int:
                message = "for SELECT DISTINCT, ORDER BY expressions must appear in select list"
                raise SqlError(SqlState.INVALID_COLUMN_REFERENCE, message)
        # Plans that keep groups go by DuckDB's types, and so would take a bpchar for text.
        by_value.group_by_keys(select, by_value.has_padding)
        query_clauses.force_aggregation(select)
        if not self.is_for_circuit:
            shield_select(select)
        return outputs

    @contextmanager
    def _for_ticks(self) -> Iterator[None]:
        """Bind what DuckDB evaluates as it is written, even inside a view."""
        before, self.is_for_circuit = self.is_for_circuit, False
        try:
            yield
        finally:
            self.is_for_circuit = before

    def _values(self, select: exp.Select, rows: list[exp.Expr], scope: Scope) -> list[Output]:
        if len({len(row.expressions) for row in rows}) > 1:
            raise syntax_error("VALUES lists must all be the same length")
        names = [f"column{number + 1}" for number in range(len(rows[0].expressions))]
        alias = self.aliases.new("values")
        rows = [self.expression(row, scope) for row in rows]
        select.set("from_", exp.From(this=exp.Values(expressions=rows, alias=trees.table_alias(alias, names))))
        for index, name in enumerate(names):
            column = kinds.declare(exp.column(name, alias, quoted=True), common_types.unify_values(rows, index))
            select.append("expressions", trees.aliased(column, name))
        return self._order_by_outputs(select, [Output(name, name, "") for name in names])

    def _set_operation(self, node: exp.SetOperation, outer: Scope | None) -> list[Output]:
        trees.refuse_clauses(node, "this", "expression", "distinct", *TAIL)
        bound = {key: self.query(node.args[key], outer) for key in ("this", "expression")}
        sides = [outputs for _, outputs in bound.values()]
        for key, (query, _) in bound.items():
            query = common_types.kept_apart(query, self.aliases) if common_types.makes_floats(*sides) else query
            node.set(key, exp.Subquery(this=query) if isinstance(node.args[key], exp.Subquery) else query)
        if len(sides[0]) != len(sides[1]):
            raise syntax_error(f"each {node.key.upper()} query must have the same number of columns")
        outputs = []
        for index, (left, right) in enumerate(zip(*sides, strict=True)):
            outputs.append(replace(left, declared=common_types.unify_columns(node, index, (left, right))))
        return self._order_by_outputs(node, outputs)

    def _order_by_outputs(self, node: exp.Expr, outputs: list[Output]) -> list[Output]:
        for ordered in node.args["order"].expressions if node.args.get("order") else []:
            if (index := output_index(ordered.this, outputs, None)) is None:
                message = "only the names and numbers of result columns can be used in this ORDER BY"
                raise SqlError(SqlState.INVALID_COLUMN_REFERENCE, message, position=trees.position_of(ordered))
            ordered.set("this", trees.ordinal(index))
        return outputs

    def _sort_key(self, key: exp.Expr, projections: list[exp.Expr], outputs: list[Output], scope: Scope) -> exp.Expr:
        """A key that is in the select list becomes its number there."""
        if (index := output_index(key, outputs, projections)) is None:
            key = self.expression(key, scope)
            index = next((i for i, projection in enumerate(projections) if projection.this == key), None)
        return key if index is None else trees.ordinal(index)

    def _group_key(self, key: exp.Expr, projections: list[exp.Expr], outputs: list[Output], scope: Scope) -> exp.Expr:
        """Unlike in ORDER BY, an input column's name wins over an output's."""
        if isinstance(key, exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple):
            exp.replace_children(key, lambda each: self._group_key(each, projections, outputs, scope))
            return key
        key = kinds.bare(key)
        is_input = isinstance(key, exp.Column) and scope.has(key.name)
        if is_input or (index := output_index(key, outputs, projections)) is None:
            return self.expression(key, scope)
        value: exp.Expr = projections[index].this
        is_constant = not value.find(exp.Column, exp.Placeholder)
        return trees.ordinal(index) if is_constant or value.find(exp.Select) else value.copy()

    def _limit(self, node: exp.Expr, scope: Scope) -> exp.Expr:
        keeps_ties = False
        if limit := node.args.get("limit"):
            options = limit.args.get("limit_options")
            if options and options.args.get("percent"):
                raise not_built("FETCH FIRST with PERCENT", position=trees.position_of(limit))
            if (keeps_ties := bool(options and options.args.get("with_ties"))) and not node.args.get("order"):
                raise syntax_error("WITH TIES cannot be specified without ORDER BY clause", trees.position_of(limit))
            count = limit.expression or limit.args.get("count") or exp.Literal.number(1)
            unlimited = isinstance(count, exp.Null) or (not count.is_string and count.name.lower() == "all")
            node.set("limit", None if unlimited else exp.Limit(expression=self.expression(count, scope)))
        if offset := node.args.get("offset"):
            offset.set("expression", self.expression(offset.expression, scope))
        for key, state in (("limit", SqlState.INVALID_LIMIT), ("offset", SqlState.INVALID_OFFSET)):
            if clause := node.args.get(key):
                if isinstance(clause.expression, exp.Neg) and clause.expression.this.is_int:
                    raise SqlError(state, f"{key.upper()} must not be negative")
                if kinds.evident_type(clause.expression) == NUMERIC:
                    casts.replace(clause.expression, BIGINT)
                expect(clause.expression, BIGINT)
        return query_clauses.with_ties(node, self.aliases) if keeps_ties and node.args.get("limit") else node

    def _window_bound(self, call: exp.Expr, name: str, scope: Scope) -> exp.Expr:
        position, is_aggregate = trees.position_of(call), name in _END_AGGREGATES
        if len(call.expressions) != is_aggregate:
            usage = {"advance_agg": "advance_agg(cqtime_column)", "wtime": "wtime(*)"}.get(name, f"{name}()")
            message = f"function {name} does not take these arguments"
            raise SqlError(SqlState.UNDEFINED_FUNCTION, message, hint=f"Write {usage}.", position=position)
        if trees.whole_call(call) is not call:
            raise SqlError(SqlState.WINDOWING_ERROR, f"{name} takes no FILTER or OVER", position=position)
        for argument in call.expressions:
            if not isinstance(argument, exp.Star) and argument.name != "qtime":
                self.expression(argument, scope)

        def placeholder(bound: Bound) -> exp.Expr:
            node = Types(given=(self._time_type or TIMESTAMP).duck).put_on(exp.Placeholder(this=bound.value))
            return BoundCall(name, position, is_aggregate).put_on(node)

        if name == "window_shed":
            return shed_call(placeholder(Bound.START), placeholder(Bound.END))
        return placeholder(_BOUND_FUNCTIONS.get(name, Bound.END))
