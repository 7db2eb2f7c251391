"""What PostgreSQL's catalogs say of a published table.

Some statements change a table's rows, or which of them are sent, and leave nothing in the stream. So a source keeps the
`Shape` that its rows were read under, and compares it with the present one.
"""

from dataclasses import dataclass

from psycopg.sql import SQL

from tailrace.catalog.records import from_plain
from tailrace.connectors.interface import ConnectorError
from tailrace.connectors.postgres.session import Session
from tailrace.formats.text.headers import named_columns
from tailrace.model.connectors import Job
from tailrace.model.definitions import Column

_FIRST_WITH_SCHEMAS = 15_00_00
# Each of these gives the tables that a publication names, the catalog row that does so, its row filter and its columns.
_BY_NAME = SQL("""
    SELECT prrelid, oid::text, 'true', NULL::int2[] FROM pg_publication_rel WHERE prpubid = p.oid
""")
_BY_NAME_OR_SCHEMA = SQL("""
    SELECT prrelid, oid::text, coalesce(pg_get_expr(prqual, prrelid), 'true'), prattrs::int2[]
    FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid IN (SELECT ancestor FROM lineage)
    -- A table's row in pg_depend changes when it moves to another schema.
    UNION ALL SELECT objid, n.oid || '/' || d.xmin, 'true', NULL FROM pg_publication_namespace n
        JOIN pg_depend d ON (classid, refclassid, refobjid) = ('pg_class'::regclass, 'pg_namespace'::regclass, pnnspid)
    WHERE pnpubid = p.oid AND objid IN (SELECT ancestor FROM lineage)
""")
# The view pg_publication_tables is of no use here: it waits for a lock on each table of the publication.
_DESCRIPTION = SQL("""
    WITH RECURSIVE root AS (
        SELECT * FROM pg_class WHERE oid = to_regclass({table})
    ), tree(oid) AS (
        SELECT oid FROM root UNION ALL
        SELECT c.oid FROM tree JOIN pg_inherits ON inhparent = tree.oid
            JOIN pg_class c ON c.oid = inhrelid AND c.relispartition
    ), leaves AS (
        SELECT * FROM pg_class WHERE oid IN (TABLE tree) AND relkind <> 'p'
    ), lineage(oid, ancestor) AS (  -- a publication may name a table, or any of its ancestors
        SELECT oid, oid FROM tree UNION SELECT oid, pg_partition_ancestors(oid)::oid FROM tree
    ), publication AS (
        SELECT p.*, xmin AS version, coalesce(to_jsonb(p) -> 'pubviaroot' = 'true', false) AS is_via_root,
            coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false) AS sends_stored
        FROM pg_publication p WHERE pubname = {publication}
    ), named AS (
        SELECT n.* FROM publication p, LATERAL (
            {by_name} UNION ALL SELECT DISTINCT ancestor, 'all', 'true', NULL::int2[] FROM lineage WHERE puballtables
        ) AS n(oid, membership, filter, numbers)
        WHERE n.oid IN (SELECT ancestor FROM lineage) AND pg_relation_is_publishable(n.oid)
    ), listed AS (  -- the tables in whose names changes are sent. Only their own filters and column lists count
        SELECT l.oid,
            CASE WHEN bool_or(filter = 'true') FILTER (WHERE n.oid = l.oid) IS FALSE
                THEN min(filter) FILTER (WHERE n.oid = l.oid) ELSE 'true' END AS filter,
            min(numbers) FILTER (WHERE n.oid = l.oid) AS numbers
        FROM lineage l JOIN named n ON n.oid = ancestor, publication GROUP BY l.oid, is_via_root
        HAVING CASE WHEN is_via_root THEN bool_and(n.oid = l.oid) ELSE l.oid IN (SELECT oid FROM leaves) END
    ), senders AS (  -- a partition's old row has its own identity, though it may be sent as the root's
        SELECT oid, relreplident FROM leaves
        UNION SELECT oid, relreplident FROM root WHERE oid IN (SELECT oid FROM listed)
    ), keys AS (
        SELECT indrelid, indisprimary, indisreplident, ARRAY(
            SELECT attname FROM pg_attribute
            WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1]) ORDER BY attnum) AS names
        FROM pg_index WHERE indrelid IN (TABLE tree)
            AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL
    )
    SELECT p.oid IS NOT NULL, json_build_object(
        'name', root.oid::regclass::text,
        'oid', root.oid::bigint,
        'is_partitioned', root.relkind = 'p',
        'has_full_identity', NOT EXISTS (SELECT FROM senders WHERE relreplident <> 'f'),
        'is_readable', has_any_column_privilege(root.oid, 'SELECT'),
        'is_published', root.oid IN (SELECT oid FROM listed)
            OR root.relkind = 'p' AND NOT EXISTS (SELECT oid FROM leaves EXCEPT SELECT oid FROM listed),
        'left_out', ARRAY(SELECT name FROM (VALUES ('INSERT', pubinsert), ('UPDATE', pubupdate), ('DELETE', pubdelete),
            ('TRUNCATE', pubtruncate)) AS statements(name, is_sent) WHERE NOT is_sent),
        'filters', ARRAY(SELECT DISTINCT filter FROM listed),
        'memberships', ARRAY(SELECT p.oid || '/' || p.version UNION SELECT membership FROM named ORDER BY 1),
        'files', (SELECT coalesce(json_object_agg(oid, relfilenode::bigint), '{{}}') FROM leaves),
        -- ATTACH PARTITION updates the rows of a table's own columns, and not those of its system columns.
        'attached', ARRAY(SELECT oid::bigint FROM leaves WHERE 1 < (
            SELECT count(DISTINCT xmin || '/' || cmin) FROM pg_attribute WHERE attrelid = oid) ORDER BY 1),
        'keys', (SELECT coalesce(json_agg(names ORDER BY indisprimary DESC, names), '[]')
            FROM keys WHERE indrelid = root.oid),
        'columns', (SELECT coalesce(json_object_agg(attname, json_build_object(
            'number', attnum,
            'type', format_type(atttypid, atttypmod),
            'version', a.xmin::text,
            'labels', ARRAY(SELECT e.oid || enumlabel FROM pg_enum e WHERE enumtypid IN (atttypid, typelem, typbasetype)
                ORDER BY 1),
            'is_sent', NOT EXISTS (SELECT FROM listed l JOIN pg_attribute own ON own.attrelid = l.oid
                WHERE own.attname = a.attname AND NOT coalesce(
                    own.attnum = ANY (numbers), own.attgenerated = '' OR own.attgenerated = 's' AND sends_stored)),
            'is_identity', NOT EXISTS (SELECT FROM senders s WHERE relreplident <> 'f' AND NOT EXISTS (
                SELECT FROM keys WHERE indrelid = s.oid AND attname = ANY (names)
                    AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident)))
            ) ORDER BY attnum), '{{}}')
            FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
            WHERE attrelid = root.oid AND attnum > 0 AND NOT attisdropped)
    ), root.relkind
    FROM (SELECT) AS one LEFT JOIN root ON true LEFT JOIN publication p ON true
""")
_NAMESAKE = SQL("""
    SELECT quote_literal(oid::regclass) FROM pg_class WHERE relkind IN ('r', 'p')
        AND lower(relname) = lower((SELECT name[cardinality(name)] FROM parse_ident({}, false) AS name)) ORDER BY oid
""")


@dataclass(frozen=True)
class FarColumn:
    """`version` changes whenever the column is altered. `labels` are those of its enum, each after its oid."""

    number: int
    type: str
    version: str
    labels: list[str]
    is_sent: bool
    is_identity: bool
    """An UPDATE or DELETE says what it was."""


@dataclass(frozen=True)
class Shape:
    name: str
    """Spelled so that it is safe in a statement."""
    oid: int
    is_partitioned: bool
    has_full_identity: bool
    """Each UPDATE and DELETE has the whole old row."""
    is_readable: bool
    is_published: bool
    left_out: list[str]
    """The statements whose changes the publication does not send."""
    filters: list[str]
    memberships: list[str]
    """The catalog rows that put it in the publication. If one is gone, it may have been out for a while."""
    files: dict[int, int]
    """For the table, or each of its partitions. A rewrite or TRUNCATE changes it."""
    attached: list[int]
    """The partitions that may have had rows when they became ones."""
    keys: list[list[str]]
    """The sets of columns that are unique at all times."""
    columns: dict[str, FarColumn]

    @property
    def relations(self) -> list[int]:
        """Those under whose oids its changes may come."""
        return sorted({self.oid, *self.files})


async def describe(session: Session, version: int, publication: str, table: str) -> Shape:
    by_name = _BY_NAME_OR_SCHEMA if version >= _FIRST_WITH_SCHEMAS else _BY_NAME
    query = _DESCRIPTION.format(table=table, publication=publication, by_name=by_name)
    [(has_publication, plain, kind)] = await session.rows(query)
    quoted = await _quoted(session, publication) if not (has_publication and plain["is_published"]) else ""
    if kind is None:
        namesake = await session.value(_NAMESAKE.format(table))
        advice = (
            f"try table = {namesake}" if namesake else "give its name, and its schema if need be, in the option table"
        )
        raise ConnectorError(f"PostgreSQL has no table {table}; {advice}")
    if kind not in "rp":
        raise ConnectorError(f"{table} is no table, so PostgreSQL cannot publish it; poll it with the option key")
    if not has_publication:
        raise ConnectorError(
            f"publication {quoted} does not exist; "
            f"in PostgreSQL, run CREATE PUBLICATION {quoted} FOR TABLE {plain['name']}"
        )
    shape = from_plain(Shape, plain)
    if not shape.is_published:
        raise ConnectorError(
            f"publication {quoted} lacks the table {shape.name}; "
            f"in PostgreSQL, run ALTER PUBLICATION {quoted} ADD TABLE {shape.name}"
        )
    if len(shape.filters) > 1:
        raise ConnectorError(
            f"the partitions of {shape.name} have different row filters; "
            f"in PostgreSQL, run ALTER PUBLICATION {quoted} SET (publish_via_partition_root = true)"
        )
    return shape


def far_names(job: Job, shape: Shape) -> dict[Column, str]:
    """Return the far table's name for each column of the source's that it has."""
    names = list(shape.columns)
    return {column: name for name, column in zip(names, named_columns(names, job.columns), strict=True) if column}


def check_kept_columns(job: Job, old: Shape, new: Shape) -> None:
    """Whether the table here still fits after such a change is for its user to say."""
    own, names = job.stream.name, far_names(job, new)
    for column, name in far_names(job, old).items():
        if column not in names:
            change = "was dropped or renamed"
        elif (before := old.columns[name].type) != (now := new.columns[names[column]].type) and _is_rewritten(old, new):
            change = f"has changed from {before} to {now}"
        else:
            continue
        raise ConnectorError(
            f'column "{name}" of {new.name} {change}; if {own} still fits, run TRUNCATE {own} here to copy it again, '
            f"and otherwise make {own} and its source anew"
        )


def why_copy_again(job: Job, old: Shape, new: Shape) -> str | None:
    """Say how the table's rows may have changed with no word in the stream."""
    if old.oid != new.oid:
        return "it is another table now"
    if not set(old.memberships) <= set(new.memberships) or old.filters != new.filters:
        return "its publication was changed"
    if new.is_partitioned and _is_rewritten(old, new):
        return "a partition was dropped, detached, emptied or rewritten"
    if set(new.attached) - old.files.keys():
        return "a partition was attached"
    old_names = far_names(job, old)
    for column, name in far_names(job, new).items():
        if column not in old_names:
            return f'it has gained the column "{name}"'
        before, now = old.columns[old_names[column]], new.columns[name]
        if before.number != now.number or (before.version != now.version and _is_rewritten(old, new)):
            return f'its column "{name}" was replaced or rewritten'
        if before.type == now.type and not set(before.labels) <= set(now.labels):
            return f'a label in its column "{name}" was renamed'
    return None


def _is_rewritten(old: Shape, new: Shape) -> bool:
    return not old.files.items() <= new.files.items()


async def _quoted(session: Session, name: str) -> str:
    return str(await session.value(SQL("SELECT quote_ident({})").format(name)))
