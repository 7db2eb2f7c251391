"""What PostgreSQL's system catalogs say about a table or view. Any role may read them."""

from collections.abc import Sequence
from dataclasses import dataclass

from psycopg.sql import SQL

from tailrace.connectors.interface import ConnectorError
from tailrace.connectors.postgres.session import Session
from tailrace.formats.text.headers import named_columns
from tailrace.model.definitions import Column

_NAMES = SQL("""
    SELECT attname::text FROM pg_attribute
    WHERE attrelid = {}::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
""")
_PRESENT_NAME = SQL("""
    SELECT c.oid::regclass::text FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE c.oid = {}::oid AND attname = {}
        AND has_schema_privilege(relnamespace, 'USAGE') AND has_column_privilege(c.oid, attnum, 'SELECT')
""")
_SORTS_AS_TIME = SQL("""
    SELECT typcategory IN ('D', 'N') FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = {}::text::regclass AND attname = {}
""")
_DESCRIPTION = SQL("""
    WITH RECURSIVE root AS (
        SELECT oid, relkind, relpersistence FROM pg_class WHERE oid = {table}::text::regclass
    ), parts(oid) AS (  -- the relation, its partitions, and what its views read
        SELECT oid FROM root
        UNION
        SELECT below.oid FROM parts, LATERAL (
            SELECT inhrelid FROM pg_inherits WHERE inhparent = parts.oid
            UNION ALL
            SELECT refobjid FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
            WHERE ev_class = parts.oid AND ev_type = '1' AND refclassid = 'pg_class'::regclass
        ) AS below(oid)
    ), written(oid) AS (  -- rows also reach a partition through its parents
        SELECT oid FROM parts UNION SELECT inhparent FROM written JOIN pg_inherits ON inhrelid = written.oid
    ), keys AS (  -- a view's key may be any column beneath it
        SELECT attrelid, attnum FROM written JOIN pg_attribute ON attrelid = written.oid, root
        WHERE attnum > 0 AND (attname = {key} OR root.relkind = 'v')
    ), sequences AS (  -- those of defaults, and of identity columns
        SELECT DISTINCT s.oid FROM keys, LATERAL (
            SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
            WHERE (adrelid, adnum) = (attrelid, attnum) AND refclassid = 'pg_class'::regclass
            UNION ALL
            SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass
                AND (refobjid, refobjsubid) = (attrelid, attnum)
        ) AS used(oid) JOIN pg_class s ON s.oid = used.oid AND s.relkind = 'S'
    )
    SELECT
        root.relkind::text,
        root.relkind IN ('r', 'p', 'm') AND has_table_privilege(root.oid, 'SELECT'),
        typcategory = 'D' OR (atthasdef AND NOT EXISTS (TABLE sequences)),
        ARRAY(TABLE written UNION TABLE sequences ORDER BY 1)::bigint[],
        (SELECT oid FROM pg_database WHERE datname = current_database()) || '/' || root.oid,
        (SELECT sum(hashtext(pg_relation_filenode(oid)::text))::text FROM parts),
        (SELECT string_agg(pg_relation_filenode(oid)::text, ',' ORDER BY oid) FROM sequences),
        (SELECT sum(hashtext(a.xmin::text))::text FROM pg_attribute a WHERE a.attrelid = root.oid AND a.attnum > 0),
        format_type(atttypid, atttypmod),
        root.relpersistence::text,
        (SELECT string_agg(a.atttypid::text, ',' ORDER BY a.attnum) FROM pg_attribute a
            WHERE a.attrelid = root.oid AND a.attnum > 0 AND NOT a.attisdropped)
    FROM root JOIN pg_attribute ON attrelid = root.oid AND attname = {key} JOIN pg_type t ON t.oid = atttypid
""")


@dataclass(frozen=True)
class Storage:
    """Opaque texts, which change when the table is replaced or rewritten, and not when its rows change."""

    table: str
    """It differs for a table that was made anew or restored, and stays the same on a physical replica."""
    files: str | None
    """TRUNCATE, VACUUM FULL, CLUSTER, a rewriting ALTER TABLE and a new partition change it."""
    sequences: str | None
    """RESTART changes it, and so does a change of type. It is None if no sequence gives the keys."""
    columns: str
    """Adding or altering a column changes it."""
    key_type: str
    persistence: str
    """SET UNLOGGED changes it, and gives the table and its sequences new files."""
    row_type: str
    """Whole rows can be compared only while it stays the same."""

    @property
    def database(self) -> str:
        return self.table.rpartition("/")[0]


@dataclass(frozen=True)
class Description:
    """A source's table, at one moment."""

    name: str
    """As `spelled` gives it."""
    kind: str
    """As pg_class.relkind."""
    has_xmin: bool
    """True if each row says which transaction wrote it. A view's do not."""
    key_may_be_start_time: bool
    """True if a transaction may have its key before it takes any lock, as with now()."""
    written: list[int]
    """The tables and sequences that a transaction locks when it adds a row."""
    storage: Storage


async def spelled(session: Session, table: str) -> str:
    """PostgreSQL reads the name, and spells it so that it is safe in a statement."""
    return str(await session.value(SQL("SELECT {}::regclass::text").format(table)))


async def present_name(session: Session, storage: Storage, key: str) -> str | None:
    """Return what a table of this database is called now, if it is still there and its key can be read."""
    name: str | None = await session.value(_PRESENT_NAME.format(storage.table.rpartition("/")[2], key))
    return name


async def far_names(session: Session, table: str, columns: Sequence[Column]) -> dict[Column, str]:
    """Return the table's name for each of the stream's columns that it has."""
    names = [name for (name,) in await session.rows(_NAMES.format(table))]
    return {column: name for name, column in zip(names, named_columns(names, columns), strict=True) if column}


async def sorts_as_time(session: Session, table: str, column: str) -> bool:
    """Times and numbers do. A time that is kept as text may not."""
    return bool(await session.value(_SORTS_AS_TIME.format(table, column)))


async def cluster_id(session: Session) -> str:
    """Clusters that were set up alike give their tables the same OIDs. Only this tells them apart."""
    if not await session.value(SQL("SELECT has_function_privilege('pg_control_system()', 'EXECUTE')")):
        return ""
    return str(await session.value(SQL("SELECT system_identifier FROM pg_control_system()")))


async def describe(session: Session, cluster: str, table: str, key: str) -> Description:
    if not (rows := await session.rows(_DESCRIPTION.format(table=table, key=key))):
        raise ConnectorError(f'the table has no column "{key}"')
    kind, has_xmin, key_may_be_start_time, written, oids, *storage = rows[0]
    return Description(table, kind, has_xmin, key_may_be_start_time, written, Storage(f"{cluster}/{oids}", *storage))
