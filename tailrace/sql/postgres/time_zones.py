"""AT TIME ZONE, and the zones that functions take."""

from sqlglot import exp

from tailrace.duck.quoting import literal, raising
from tailrace.duck.time_forms import DAYS, MICROSECONDS, MONTHS
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.times import SECOND
from tailrace.model.zones import OFFSETS
from tailrace.sql.bound import kinds, trees
from tailrace.sql.postgres import casts, written_times

_UNKNOWN = raising(SqlState.FEATURE_NOT_SUPPORTED, "a zone that is no constant must be a full name or an abbreviation")
_HAS_DAYS = raising(SqlState.INVALID_PARAMETER_VALUE, "an interval time zone must not include months or days")
_WHOLE_SECONDS = f"if({MONTHS} <> 0 OR {DAYS} <> 0, {_HAS_DAYS}, {MICROSECONDS} // {SECOND} * {SECOND})"
_ABBREVIATED = f"{list(OFFSETS.values())}[list_position({list(OFFSETS)}, lower($2))]"
_NAME = f"CASE WHEN $2 IS NULL OR contains($2, '/') THEN $2 WHEN {_ABBREVIATED} IS NULL THEN {_UNKNOWN} ELSE 'UTC' END"


def conversions(zone: exp.Expr) -> tuple[str, str, list[exp.Expr]]:
    """Return templates from the instant $1 to the zone's clock and back, and their further arguments."""
    arguments, constant = [], zone
    while isinstance(constant, exp.Paren | exp.Cast) and kinds.declared(constant) != types.INTERVAL:
        constant = constant.this
    if constant.is_string:
        found = written_times.zone_of(constant.name)
        name, shift = literal(found.name), str(found.shift or "")
    elif kinds.type_of(zone) == types.INTERVAL:
        arguments, name, shift = [zone], "'UTC'", _WHOLE_SECONDS.replace("$1", "$2")
    else:
        arguments, name, shift = [casts.converted(zone, types.TEXT)], _NAME, f"coalesce({_ABBREVIATED}, 0)"
    if not shift:
        return f"timezone({name}, $1)", f"timezone({name}, $1)", arguments
    shift = f"to_microseconds({shift})"
    return f"(timezone({name}, $1) + {shift})", f"timezone({name}, $1 - {shift})", arguments


def at_time_zone(value: exp.Expr, zone: exp.Expr) -> exp.Expr:
    source = kinds.type_of(value)
    if source == types.TIME:
        raise not_built("a time of day AT TIME ZONE", position=trees.position_of(value))
    if source and not (source.is_timestamp or source == types.DATE):
        raise SqlError(SqlState.UNDEFINED_FUNCTION, f"function timezone(text, {source}) does not exist")
    local, zoned, arguments = conversions(zone)
    if source == types.TIMESTAMP:
        return kinds.template(zoned, types.TIMESTAMPTZ, value, *arguments)
    return kinds.template(local, types.TIMESTAMP, casts.converted(value, types.TIMESTAMPTZ), *arguments)
