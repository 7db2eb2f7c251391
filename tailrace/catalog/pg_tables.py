"""The columns of pg_catalog and information_schema, as far as clients read them.

A column is `name`, `name:type` or `name:type=value`, and keeps the type of the one before. The value is what a row has
unless it says otherwise, and is else NULL, or 0 for an oid, or false. Columns that start with an underscore are ours.
"""

from typing import Any

from tailrace.model import types
from tailrace.model.definitions import Column, Name, SystemTable

OWNER, CATALOG_SCHEMA, PUBLIC_SCHEMA, INFORMATION_SCHEMA = 10, 11, 2200, 13000

# With the oids that PostgreSQL gives them, where clients know those.
_PG_CATALOG = {
    ("pg_namespace", 2615): "oid:oid nspname:name nspowner:oid=10 nspacl:text[]",
    ("pg_class", 1259): """oid:oid relname:name relnamespace:oid reltype reloftype relowner:oid=10 relam:oid relfilenode
        reltablespace relpages:int4=0 reltuples:float4=-1 relallvisible:int4=0 reltoastrelid:oid relhasindex:bool
        relisshared relpersistence:char=p relkind:char relnatts:int2=0 relchecks:int2=0 relhasrules:bool relhastriggers
        relhassubclass relrowsecurity relforcerowsecurity relispopulated:bool=t relreplident:char=d relispartition:bool
        relrewrite:oid relacl:text[] reloptions relpartbound:text _name _query""",
    ("pg_attribute", 1249): """attrelid:oid attname:name atttypid:oid attstattarget:int4=-1 attlen:int2 attnum
        attndims:int4=0 attcacheoff:int4=-1 atttypmod:int4 attbyval:bool attalign:char=i attstorage:char
        attcompression:char= attnotnull:bool atthasdef atthasmissing attidentity:char= attgenerated:char=
        attisdropped:bool attislocal:bool=t attinhcount:int4=0 attcollation:oid attacl:text[] attoptions attfdwoptions
        _sequence:text""",
    ("pg_attrdef", 2604): "oid:oid adrelid adnum:int2 adbin:text",
    ("pg_type", 1247): """oid:oid typname:name typnamespace:oid=11 typowner:oid=10 typlen:int2 typbyval:bool
        typtype:char=b typcategory:char typispreferred:bool typisdefined:bool=t typdelim:char=, typrelid:oid typelem
        typarray typinput:regproc typoutput typreceive typsend typalign:char=i typstorage:char=p typnotnull:bool
        typbasetype:oid typtypmod:int4=-1 typndims:int4=0 typcollation:oid typdefault:text typacl:text[] _name:text""",
    ("pg_proc", 1255): """oid:oid proname:name pronamespace:oid=11 proowner:oid=10 prolang:oid=14 prokind:char=f
        prosecdef:bool proisstrict proretset provolatile:char=v proparallel:char=u pronargs:int2 prorettype:oid
        proargtypes:oidvector proallargtypes:oid[] proargmodes:char[] proargnames:text[] prosrc:text probin
        proconfig:text[] proacl _arguments:text _result""",
    ("pg_constraint", 2606): """oid:oid conname:name connamespace:oid contype:char condeferrable:bool condeferred
        convalidated:bool=t conrelid:oid contypid conindid conparentid confrelid confupdtype:char confdeltype
        confmatchtype conislocal:bool=t coninhcount:int4=0 connoinherit:bool conperiod conkey:int2[] confkey
        conbin:text _definition""",
    ("pg_index", 2610): """indexrelid:oid indrelid indnatts:int2 indnkeyatts indisunique:bool=t indnullsnotdistinct:bool
        indisprimary indisexclusion indimmediate:bool=t indisclustered:bool indisvalid:bool=t indisready:bool=t
        indislive:bool=t indisreplident:bool indkey:int2vector indcollation:oidvector indclass indoption:int2vector
        indexprs:text indpred _definition _columns:text[]""",
    ("pg_database", 1262): """oid:oid=1 datname:name datdba:oid=10 encoding:int4=6 datlocprovider:char=c
        datistemplate:bool datallowconn:bool=t datconnlimit:int4=-1 dattablespace:oid=1663 datcollate:text=C
        datctype:text=C daticulocale:text datlocale daticurules datacl:text[]""",
    ("pg_roles", 12000): """rolname:name rolsuper:bool rolinherit:bool=t rolcreaterole:bool rolcreatedb rolcanlogin
        rolreplication rolconnlimit:int4=-1 rolpassword:text=******** rolvaliduntil:timestamptz rolbypassrls:bool
        rolconfig:text[] oid:oid""",
    ("pg_user", 12001): "usename:name usesysid:oid usecreatedb:bool usesuper passwd:text=********",
    ("pg_am", 2601): "oid:oid amname:name amhandler:regproc amtype:char",
    ("pg_description", 2609): "objoid:oid classoid:oid=1259 objsubid:int4=0 description:text",
    ("pg_tablespace", 1213): "oid:oid spcname:name spcowner:oid=10 spcacl:text[] spcoptions",
    ("pg_collation", 3456): "oid:oid collname:name collnamespace:oid=11 collprovider:char=d collencoding:int4=-1",
    ("pg_language", 2612): "oid:oid lanname:name",
    ("pg_settings", 12002): "name:text setting unit category short_desc context vartype source",
    ("pg_cursors", 12003): "name:text statement is_holdable:bool is_binary is_scrollable",
    ("pg_prepared_statements", 12004): "name:text statement",
    ("pg_tables", 12005): "schemaname:name tablename tableowner tablespace hasindexes:bool hasrules hastriggers",
    ("pg_views", 12006): "schemaname:name viewname viewowner definition:text",
    ("pg_indexes", 12007): "schemaname:name tablename indexname tablespace indexdef:text",
    ("pg_stat_activity", 12009): """datid:oid=1 datname:name pid:int4 leader_pid usesysid:oid usename:name
        application_name:text client_addr:inet client_hostname:text client_port:int4 backend_start:timestamptz
        xact_start query_start state_change wait_event_type:text wait_event state backend_xid:int8 backend_xmin
        query_id query:text backend_type""",
    # The rest never have a row.
    ("pg_matviews", 12008): """schemaname:name matviewname matviewowner tablespace hasindexes:bool ispopulated=t
        definition:text""",
    ("pg_auth_members", 1261): "roleid:oid member grantor admin_option:bool",
    ("pg_depend", 2608): "classid:oid objid objsubid:int4 refclassid:oid refobjid refobjsubid:int4 deptype:char",
    ("pg_enum", 3501): "oid:oid enumtypid enumsortorder:float4 enumlabel:name",
    ("pg_extension", 3079): "oid:oid extname:name extowner:oid extnamespace extversion:text",
    ("pg_foreign_table", 3118): "ftrelid:oid ftserver ftoptions:text[]",
    ("pg_inherits", 2611): "inhrelid:oid inhparent inhseqno:int4 inhdetachpending:bool",
    ("pg_opclass", 2616): "oid:oid opcmethod opcname:name opcnamespace:oid opcintype opcdefault:bool",
    ("pg_partitioned_table", 3350): "partrelid:oid partstrat:char partnatts:int2",
    ("pg_policy", 3256): """oid:oid polname:name polrelid:oid polcmd:char polpermissive:bool polroles:oid[]
        polqual:text polwithcheck""",
    ("pg_publication", 6104): "oid:oid pubname:name pubowner:oid puballtables:bool",
    ("pg_publication_namespace", 6237): "oid:oid pnpubid pnnspid",
    ("pg_publication_rel", 6106): "oid:oid prpubid prrelid prqual:text prattrs:int2vector",
    ("pg_range", 3541): "rngtypid:oid rngsubtype rngmultitypid",
    ("pg_rewrite", 2618): "oid:oid rulename:name ev_class:oid ev_type:char ev_enabled",
    ("pg_sequence", 2224): "seqrelid:oid seqtypid seqstart:int8 seqincrement seqmax seqmin seqcache seqcycle:bool",
    ("pg_shdescription", 2396): "objoid:oid classoid description:text",
    ("pg_statistic_ext", 3381): "oid:oid stxrelid stxname:name stxnamespace:oid stxstattarget:int4 stxkind:char[]",
    ("pg_trigger", 2620): "oid:oid tgrelid tgname:name tgenabled:char tgisinternal:bool tgconstraint:oid tgparentid",
}
_OF_TABLE = "table_catalog:name table_schema table_name"
_OF_CONSTRAINT = "constraint_catalog:name constraint_schema constraint_name"
_INFORMATION_SCHEMA = {
    "schemata": "catalog_name:name schema_name schema_owner",
    "tables": f"{_OF_TABLE} table_type:varchar is_insertable_into",
    "views": f"{_OF_TABLE} view_definition:varchar is_updatable:varchar=NO",
    "columns": f"""{_OF_TABLE} column_name ordinal_position:int4 column_default:varchar is_nullable data_type
        character_maximum_length:int4 numeric_precision numeric_precision_radix numeric_scale datetime_precision
        collation_name:name domain_name udt_catalog udt_schema:name=pg_catalog udt_name:name is_identity:varchar=NO
        is_generated:varchar generation_expression""",
    "table_constraints": f"{_OF_CONSTRAINT} {_OF_TABLE} constraint_type:varchar",
    "key_column_usage": f"{_OF_CONSTRAINT} {_OF_TABLE} column_name ordinal_position:int4",
    "constraint_column_usage": f"{_OF_TABLE} column_name {_OF_CONSTRAINT}",
    "referential_constraints": f"{_OF_CONSTRAINT} unique_constraint_catalog unique_constraint_schema "
    "unique_constraint_name",
    "routines": "routine_catalog:name routine_schema routine_name routine_type:varchar=FUNCTION data_type:varchar",
    "sequences": "sequence_catalog:name sequence_schema sequence_name",
}

PG_TABLES: dict[Name, SystemTable] = {}
USUAL_VALUES: dict[SystemTable, dict[str, Any]] = {}


def _add(name: Name, oid: int, listing: str) -> None:
    columns, usual, sql_type = [], dict[str, Any](), types.TEXT
    for entry in listing.split():
        head, has_value, value = entry.partition("=")
        column, _, type_name = head.partition(":")
        sql_type = types.named(type_name) if type_name else sql_type
        columns.append(Column(column, sql_type))
        if sql_type == types.BOOLEAN:
            usual[column] = value == "t"
        elif sql_type.is_oid or has_value:
            usual[column] = value if sql_type.is_text else int(value or 0)
    # Users' relations have positive oids, and `tcq_` tables the first negative ones.
    PG_TABLES[name] = SystemTable(-oid, name, tuple(columns))
    USUAL_VALUES[PG_TABLES[name]] = usual


for (_name, _oid), _listing in _PG_CATALOG.items():
    _add(Name("pg_catalog", _name), _oid, _listing)
for _oid, (_name, _listing) in enumerate(_INFORMATION_SCHEMA.items(), INFORMATION_SCHEMA + 1):
    _add(Name("information_schema", _name), _oid, _listing)
