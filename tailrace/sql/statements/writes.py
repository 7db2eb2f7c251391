"""Planning INSERT, UPDATE, DELETE, TRUNCATE and COPY FROM."""

from dataclasses import replace

import sqlglot
from sqlglot import exp

from tailrace.catalog.catalog import Catalog
from tailrace.duck.quoting import assigned, fitted, identifier, identifiers, raising
from tailrace.formats.layouts import check_time_formats
from tailrace.formats.text import logs
from tailrace.model import types
from tailrace.model.definitions import CQSEQ, ActiveTable, Column, Relation, Stream, SystemTable, Table, View
from tailrace.model.errors import SqlError, SqlState, denied, not_built
from tailrace.model.feeds import FeedTarget, OpField
from tailrace.model.permits import Permit
from tailrace.model.types import SqlType
from tailrace.plan.views import Capture
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bind.from_clause import FromBinder, relation_name
from tailrace.sql.bind.system import at_transaction_time
from tailrace.sql.bound import kinds, printing, trees
from tailrace.sql.bound.query import columns_of
from tailrace.sql.bound.scope import Context, Field, Scope, Source, no_such_column
from tailrace.sql.bound.uses import use_of
from tailrace.sql.parse import syntax
from tailrace.sql.parse.tokens import syntax_error
from tailrace.sql.postgres import casts
from tailrace.sql.rules.archive_order import order_archives
from tailrace.sql.rules.liveness import check_one_time, mark_live, relations_in
from tailrace.sql.rules.set_order import order_sets
from tailrace.sql.statements import captures
from tailrace.sql.statements.commands import Correct, InsertIntoStream, Read, Restart, Write
from tailrace.sql.statements.conflicts import Arbiters
from tailrace.sql.statements.defaults import timed_default, timed_defaults
from tailrace.sql.statements.feeds import check_fed, check_left_out, fields_of
from tailrace.sql.statements.queries import new_binder

_ASSIGNABLE = ({"json", "jsonb"}, {"time", "interval"}, {"date", "timestamp"}, {"time", "timestamp", "timestamptz"})


def check_may_feed(relation: Relation, context: Context, only_inserts: bool = True) -> None:
    if not (context.role.may_feed(relation) if only_inserts else context.role.is_administrator):
        raise denied(f'{relation.kind} "{relation.name}"')


def has_changing_defaults(relation: Relation) -> bool:
    defaults = [sqlglot.parse_one(column.default, "duckdb") for column in relation.columns if column.default]
    return any(column.serial for column in relation.columns) or any(map(trees.has_volatile, defaults))


def plan_copy_from(statement: syntax.CopyFrom, context: Context, on_port: bool = False) -> FeedTarget:
    relation = _writable(context.catalog.relation(statement.name, kind="stream" if on_port else "relation"))
    check_may_feed(relation, context)
    fields = columns = _named_columns(relation, statement.column_names)
    check_time_formats(statement.layout, columns)
    if statement.layout.format == "log":
        fields = columns = tuple(logs.fields_for(columns, statement.layout))
    if on_port or statement.producer or statement.changes or isinstance(relation, Stream):
        check_fed(relation)
        fields = fields_of(relation, columns, statement.changes, statement.layout)
    # Replacing and deleting rows takes what UPDATE and DELETE take. A feed with less than that can only add rows.
    has_op = any(isinstance(each, OpField) for each in fields)
    check_may_feed(relation, context, only_inserts=not has_op)
    is_keyed = isinstance(relation, Table) and bool(relation.key)
    replaces = has_op or (on_port and is_keyed and context.role.is_administrator)
    permit = Permit.to_feed(context.role, relation.oid, replaces)
    timed, skips = tuple(timed_defaults(relation, columns, context).items()), statement.skip_bad_rows
    producer = statement.producer and statement.producer.of(relation)
    return FeedTarget(relation, fields, statement.layout, skips, producer, permit, timed, replaces)


def plan_truncate(statement: syntax.Truncate, catalog: Catalog) -> Write | Restart:
    tables = tuple(_writable(catalog.relation(name)) for name in statement.names)
    if streams := [table for table in tables if isinstance(table, Stream)]:
        if len(streams) < len(tables):
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, "one TRUNCATE cannot have both streams and tables")
        return Restart(streams, statement.cascade)
    deletes = {table: f"DELETE FROM {identifier(table.stored_name)}" for table in tables}
    captured = tuple(captures.plain(table, sql, [], -1) for table, sql in deletes.items())
    edits = tuple(each for table in deletes for each in captures.edited_ticks(table))
    return Write("; ".join(deletes.values()), "TRUNCATE TABLE", tables, captures=captured, truncates=True, edits=edits)


def plan_modify(statement: syntax.Modify, context: Context) -> Write | InsertIntoStream | Correct:
    tree = statement.tree.copy()
    table = tree.this.this if isinstance(tree.this, exp.Schema) else tree.this
    if not isinstance(table, exp.Table):
        raise syntax_error("expected the name of a table")
    relation = _writable(context.catalog.relation(relation_name(table), trees.position_of(table)))
    conflict = tree.args.get("conflict")
    check_may_feed(relation, context, isinstance(tree, exp.Insert) and not (conflict and conflict.expressions))
    if isinstance(relation, Stream) and not (relation.archived or isinstance(tree, exp.Insert)):
        message = f'cannot {tree.key} rows of stream "{relation.name}"'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint="A stream with no archive is append-only.")
    change = _Change(tree, table, relation, new_binder(context))
    return change.insert() if isinstance(tree, exp.Insert) else change.update_or_delete()


class _Change:
    def __init__(self, tree: exp.Expr, table: exp.Table, relation: Relation, binder: Binder) -> None:
        self._tree = tree
        self._relation = relation
        self._binder = binder
        self._outer = binder.with_clause(tree, None)
        self._scope = Scope(self._outer)
        self._names = [name.name for name in tree.this.expressions] or table.alias_column_names
        if alias := table.args.get("alias"):
            alias.set("columns", None)
        trees.refuse_clauses(table, "this", "db", "catalog", "alias", "only")
        self._target = FromBinder(binder, self._scope).relation(table, relation)
        self._bound: list[exp.Expr] = [self._timed(clause)] if (clause := tree.args.get("with_")) else []
        self._with = "".join(f"{printing.to_sql(each)} " for each in self._bound)
        conflict = tree.args.get("conflict")
        self._arbiters = Arbiters.of(relation, self._conflict_keys(conflict)) if conflict else None

    def insert(self) -> Write | InsertIntoStream:
        tree, relation = self._tree, self._relation
        trees.refuse_clauses(tree, "this", "expression", "with_", "default", "conflict", "returning")
        columns, source = self._rows(_named_columns(relation, self._names))
        if not isinstance(relation, Stream):
            return self._insert_into_table(columns, source)
        if not columns or tree.args.get("conflict") or tree.args.get("returning"):
            raise not_built("on a stream, INSERT with DEFAULT VALUES, ON CONFLICT or RETURNING")
        check_left_out(relation, columns)
        names = [column.name for column in columns]
        values = ", ".join(assigned(f"given.{identifier(column.name)}", column) for column in columns)
        sql = f"{self._with}SELECT {values} FROM ({source}) AS given ({identifiers(names)})"
        return InsertIntoStream(relation, Read(sql, columns, self._relations_read()))

    def _insert_into_table(self, columns: tuple[Column, ...], source: str) -> Write:
        clause, arbiters, target = self._tree.args.get("conflict"), self._arbiters, printing.to_sql(self._target)
        change, only, before = dict[str, str](), "", None
        if clause:
            trees.refuse_clauses(clause, "action", "conflict_keys", "expressions", "where")
            change, only = self._conflict_update(clause)
        if arbiters and change and len(arbiters.keys) == 1:
            before = arbiters.before(target, self._target.alias, columns, source, change, only)
        if not (arbiters and arbiters.are_by_value):
            source = self._once_for_each_key(source, columns)
            rows = f"({identifiers(column.name for column in columns)}) {source}" if columns else "DEFAULT VALUES"
            sql = f"INSERT INTO {target} {rows}{self._on_conflict(change, only)}"
        elif change:
            sql = arbiters.updating(target, self._target.alias, columns, source, _set_list(change), only)
        else:
            sql = arbiters.skipping(target, columns, source)
        return self._write(sql, "INSERT 0 {}", 0 if change else 1, before)

    def update_or_delete(self) -> Write | Correct:
        tree, target = self._tree, printing.to_sql(self._target)
        trees.refuse_clauses(tree, "this", "expressions", "with_", "from_", "using", "where", "returning")
        own = Scope(self._outer, list(self._scope.sources), list(self._scope.fields))
        others = [tree.args["from_"].this] if tree.args.get("from_") else tree.args.get("using") or []
        bound = [self._timed(FromBinder(self._binder, self._scope).bind(other, [])) for other in others]
        self._bound += bound
        sources, values = ", ".join(map(printing.to_sql, bound)), {}
        if isinstance(tree, exp.Update):
            values = self._assignments(tree.expressions, self._scope)
        where = self._where(tree, self._scope)
        if isinstance(self._relation, Stream):
            self._scope = own
            return self._correct(self._relation, values, sources, where)
        if not values:
            sql = f"DELETE FROM {target}{f' USING {sources}' if bound else ''}{where}"
        elif bound:
            sql = self._update_once(values, f"{target}, {sources}{where}")
        else:
            sql = f"UPDATE {target} SET {_set_list(values)}{where}"
        self._scope, alias = own, self._target.alias
        once, rows = (
            f"DISTINCT ON ({identifier(alias)}.rowid) " * bool(bound),
            ", ".join(filter(None, (target, sources))),
        )
        before = f"SELECT {once}{captures.old_and_new(self._relation, alias, values)} FROM {rows}{where}"
        # A condition that rests on chance could pick any rows.
        picked = None if any(map(trees.has_volatile, self._bound)) else rows + where
        write = self._write(sql, f"{tree.key.upper()} {{}}", 0 if values else -1, before if values else None)
        return replace(write, edits=captures.edited_ticks(self._relation, picked, alias, self._with))

    def _correct(self, stream: Stream, values: dict[str, str], sources: str, where: str) -> Correct:
        if sources and captures.hides_rowid(stream):
            raise not_built('FROM or USING in a change to a stream that has a column "rowid"')
        alias, old = identifier(self._target.alias), (*stream.columns, CQSEQ)
        changed = tuple(column for column in stream.columns if identifier(column.name) in values)
        if any(column.name == stream.time_column for column in changed):
            raise stream.fixed_time_error()
        selected = [f"{alias}.{identifier(column.name)}" for column in old]
        selected += [assigned(values[identifier(column.name)], column) for column in changed]
        # The names of the old and new values must differ.
        named = ", ".join(f"{value} AS {identifier(f'#{number}')}" for number, value in enumerate(selected))
        once, rows = f"DISTINCT ON ({alias}.rowid) " * bool(sources), printing.to_sql(self._target)
        sql = f"{self._with}SELECT {once}{named} FROM {', '.join(filter(None, (rows, sources)))}{where}"
        columns, projections = self._returning()
        reads, returned = (stream, *self._relations_read()), ", ".join(map(printing.to_sql, projections))
        returning = Read(f"{self._with}SELECT {returned}", columns, reads) if columns else None
        return Correct(stream, Read(sql, (*old, *changed), reads), returning, self._target.alias)

    def _update_once(self, values: dict[str, str], matches: str) -> str:
        """For UPDATE ... FROM. DuckDB would count and return a row once for each of its `matches`."""
        if captures.hides_rowid(self._relation):
            raise not_built('UPDATE ... FROM on a table that has a column "rowid"')
        row, match = f"{identifier(self._target.alias)}.rowid", identifier("#match")
        computed = {name: value for name, value in values.items() if value != "DEFAULT"}
        selected = ", ".join([f"{row} AS rowid", *(f"{value} AS {name}" for name, value in computed.items())])
        assignments = _set_list(values | {name: f"{match}.{name}" for name in computed})
        first = f"(SELECT DISTINCT ON ({row}) {selected} FROM {matches}) AS {match}"
        return f"UPDATE {printing.to_sql(self._target)} SET {assignments} FROM {first} WHERE {row} = {match}.rowid"

    def _rows(self, columns: tuple[Column, ...]) -> tuple[tuple[Column, ...], str]:
        """Return the columns that an INSERT fills, and the query for them."""
        source = self._tree.expression
        if source is None:
            if not self._tree.args.get("default"):
                raise syntax_error("INSERT needs VALUES or a query")
            timed = timed_defaults(self._relation, (), self._binder.context)
            return tuple(timed), f"VALUES ({', '.join(timed.values())})"
        if isinstance(source, exp.Values) and not any(source.args.get(key) for key in ("order", "limit", "offset")):
            widths = {len(row.expressions) for row in source.expressions}
            if len(widths) > 1:
                raise syntax_error("VALUES lists must all be the same length")
            columns = self._first(columns, widths.pop())
            timed = timed_defaults(self._relation, columns, self._binder.context)
            rows = ([*map(self._value, row.expressions, columns), *timed.values()] for row in source.expressions)
            return (*columns, *timed), "VALUES " + ", ".join(f"({', '.join(row)})" for row in rows)
        query, outputs = self._binder.query(source, self._outer)
        self._bound.append(query := self._timed(query))
        columns, values = self._first(columns, len(outputs)), []
        for index, (output, given, column) in enumerate(zip(outputs, columns_of(outputs), columns, strict=True)):
            if isinstance(query, exp.Select) and kinds.is_untyped(constant := query.expressions[index].this):
                casts.replace(constant, (given := column).type)
            value = _as_stored(kinds.column("given", output.label, given.type), column)
            values.append(fitted(printing.to_sql(value), column))
        order_sets(query := query.copy())
        order_archives(query)
        timed = timed_defaults(self._relation, columns, self._binder.context)
        values += timed.values()
        return (*columns, *timed), f"SELECT {', '.join(values)} FROM ({printing.to_sql(query)}) AS given"

    def _first(self, columns: tuple[Column, ...], count: int) -> tuple[Column, ...]:
        if count > len(columns):
            raise syntax_error("INSERT has more expressions than target columns")
        if count < len(columns) and self._names:
            raise syntax_error("INSERT has more target columns than expressions")
        return columns[:count]

    def _value(self, node: exp.Expr, column: Column, scope: Scope | None = None) -> str:
        if isinstance(node, exp.Var | exp.Column) and node.name.upper() == "DEFAULT" and not node.text("table"):
            # The rows may come from a subquery, in which DEFAULT means nothing.
            if self._arbiters:
                return timed_default(column, self._binder.context) or captures.default_of(self._relation, column)
            if not isinstance(self._relation, Stream):
                return timed_default(column, self._binder.context) or "DEFAULT"
            return f"CAST({column.default or 'NULL'} AS {column.type.duck})"
        self._bound.append(value := _as_stored(self._expression(node, scope or Scope(self._outer)), column))
        is_short = node.is_string and not column.type.array and len(node.name) <= (column.type.max_characters or 0)
        return printing.to_sql(value) if is_short else fitted(printing.to_sql(value), column)

    def _assignments(self, nodes: list[exp.Expr], scope: Scope) -> dict[str, str]:
        """Return the SQL of each value, by its column's quoted name."""
        if not all(isinstance(node, exp.EQ) and isinstance(node.this, exp.Column) for node in nodes):
            raise not_built("SET of anything but single columns")
        columns = _named_columns(self._relation, [node.this.name for node in nodes])
        values = [self._value(node.expression, column, scope) for node, column in zip(nodes, columns, strict=True)]
        return {identifier(column.name): value for column, value in zip(columns, values, strict=True)}

    def _once_for_each_key(self, source: str, columns: tuple[Column, ...]) -> str:
        """Of two rows that would update the same one, DuckDB drops the second in silence."""
        clause, names = self._tree.args.get("conflict"), [column.name for column in columns]
        keys = self._conflict_keys(clause) if clause and clause.expressions else []
        if not (keys and self._arbiters) or not set(keys) <= set(names):
            return source
        twice = raising(SqlState.CARDINALITY_VIOLATION, "ON CONFLICT DO UPDATE command cannot affect row a second time")
        has_key = " AND ".join(f"{identifier(key)} IS NOT NULL" for key in keys)
        is_repeated = f"{has_key} AND count(*) OVER (PARTITION BY {identifiers(keys)}) > 1"
        rows = f"SELECT *, row_number() OVER () AS {identifier('#n')} FROM ({source}) AS given ({identifiers(names)})"
        checked = f"QUALIFY CASE WHEN {is_repeated} THEN {twice} ELSE true END ORDER BY {identifier('#n')}"
        return f"SELECT {identifiers(names)} FROM ({rows}) {checked}"

    def _conflict_keys(self, clause: exp.Expr) -> list[str]:
        keys = clause.args.get("conflict_keys") or []
        return [(key.this if isinstance(key, exp.Ordered) else key).name for key in keys]

    def _on_conflict(self, change: dict[str, str], only: str) -> str:
        if not (clause := self._tree.args.get("conflict")):
            return ""
        names = self._conflict_keys(clause)
        keys = f" ({identifiers(column.name for column in _named_columns(self._relation, names))})" if names else ""
        if not change:
            return f" ON CONFLICT{keys} DO NOTHING"
        return f" ON CONFLICT{keys} DO UPDATE SET {_set_list(change)}{only and ' WHERE '}{only}"

    def _conflict_update(self, clause: exp.Expr) -> tuple[dict[str, str], str]:
        """Return the values of its SET, and its condition."""
        if not clause.expressions:
            return {}, ""
        proposed = [Field(c.name, kinds.column("excluded", c.name, c.type)) for c in self._relation.columns]
        scope = Scope(self._outer, [*self._scope.sources, Source("excluded", proposed)], self._scope.fields)
        return self._assignments(clause.expressions, scope), self._where(clause, scope).removeprefix(" WHERE ")

    def _where(self, node: exp.Expr, scope: Scope) -> str:
        if not (where := node.args.get("where")):
            return ""
        self._bound.append(casts.converted(self._expression(where.this, scope), types.BOOLEAN))
        return f" {printing.to_sql(exp.Where(this=self._bound[-1].copy()))}"

    def _write(self, sql: str, tag: str, sign: int, before: str | None) -> Write:
        """`sign` is 1 if it only inserts, -1 if it only deletes, and otherwise 0."""
        columns, projections = self._returning()
        for column in (column for projection in projections for column in projection.find_all(exp.Column)):
            # DuckDB knows no alias in RETURNING.
            column.set("table", None)
        returned, captured = list(map(printing.to_sql, projections)), list[Capture]()
        if sign:
            captured = [captures.plain(self._relation, self._with + sql, returned, sign)]
        elif before and not captures.hides_rowid(self._relation):
            captured = [captures.updating(self._relation, self._with + before, returned)]
        sql = self._with + sql + (f" RETURNING {', '.join(returned)}" if returned else "")
        is_insert, targets = isinstance(self._tree, exp.Insert), (self._relation,)
        only_inserts = is_insert and not self._tree.args.get("conflict")
        defaults_change = (is_insert or " = DEFAULT" in sql) and has_changing_defaults(self._relation)
        is_repeatable = not (defaults_change or any(map(trees.has_volatile, self._bound)))
        return Write(sql, tag, targets, self._relations_read(), columns, only_inserts, is_repeatable, tuple(captured))

    def _returning(self) -> tuple[tuple[Column, ...] | None, list[exp.Expr]]:
        if not (returning := self._tree.args.get("returning")):
            return None, []
        projections, outputs = self._binder.projections(returning.expressions, self._scope)
        self._bound += (projections := [self._timed(each) for each in projections])
        found = printing.types_of([projection.this for projection in projections])
        columns = tuple(
            Column(o.name, kinds.visible_type(p.this, t) or types.from_duck(t))
            for o, p, t in zip(outputs, projections, found, strict=True)
        )
        self._binder.may_read(self._relation)
        return columns, projections

    def _expression(self, node: exp.Expr, scope: Scope) -> exp.Expr:
        return self._timed(self._binder.expression(node, scope))

    def _timed(self, bound: exp.Expr) -> exp.Expr:
        return at_transaction_time(bound, self._binder.context)

    def _relations_read(self) -> tuple[Relation, ...]:
        for node in self._bound:
            if live := mark_live(node, needs_stream=False):
                message = f"{self._tree.key.upper()} cannot read a live stream"
                hint = "CREATE ACTIVE TABLE or CREATE STREAM ... AS keeps a continuous query running."
                raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint=hint, position=use_of(live[0]).position)
            check_one_time(node)
        return tuple(relation for node in self._bound for relation in relations_in(node))


def _set_list(values: dict[str, str]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


def _as_stored(value: exp.Expr, column: Column) -> exp.Expr:
    source = None if kinds.is_untyped(value) else kinds.evident_type(value) or kinds.type_of(value)
    if source and not _is_assignable(source, column.type):
        message = f'column "{column.name}" is of type {column.type} but expression is of type {source}'
        raise SqlError(SqlState.DATATYPE_MISMATCH, message, hint="Cast it.", position=trees.position_of(value))
    return casts.converted(value, column.type)


def _is_assignable(source: SqlType, target: SqlType) -> bool:
    """Does PostgreSQL convert between these to store a value?"""
    if source.array and target.array:
        return _is_assignable(source.element, target.element)
    if target.is_text or casts.widens(source, target) or casts.widens(target, source):
        return True
    return source.array == target.array and any({source.name, target.name} <= each for each in _ASSIGNABLE)


def _writable(relation: Relation) -> Relation:
    if isinstance(relation, View):
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'cannot write to view "{relation.name}"')
    derived = isinstance(relation, Stream) and relation.derivation is not None
    if derived or isinstance(relation, SystemTable) or (isinstance(relation, ActiveTable) and relation.replace):
        reason = "The server keeps it." if isinstance(relation, SystemTable) else "Its query alone fills it."
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'cannot write to {relation.kind} "{relation.name}"', hint=reason)
    return relation


def _named_columns(relation: Relation, names: list[str]) -> tuple[Column, ...]:
    allowed = relation.sent_columns if isinstance(relation, Stream) else relation.columns
    by_name = {column.name: column for column in allowed}
    for index, name in enumerate(names):
        if name in names[:index]:
            raise SqlError(SqlState.DUPLICATE_COLUMN, f'column "{name}" specified more than once')
        if name not in by_name and any(column.name == name for column in relation.columns):
            raise SqlError(SqlState.GENERATED_ALWAYS, f'cannot give a value for column "{name}": the server makes it')
        if name not in by_name:
            raise no_such_column(name, by_name)
    return tuple(by_name[name] for name in names) or allowed
