"""Functions of inet and cidr."""

from tailrace.duck import networks
from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.model.errors import SqlState
from tailrace.sql.bound.overloads.shorthand import strict, swapped

_BAD_MASK = raising(SqlState.INVALID_PARAMETER_VALUE, "invalid mask length")
_NEW_MASK = strict(f"coalesce({networks.SET_MASK_LENGTH}, {_BAD_MASK})")

LINES = {
    "family(inet) integer": networks.FAMILY,
    "host(inet) text": networks.HOST,
    "masklen(inet) integer": networks.MASK_LENGTH,
    "network(inet) cidr": networks.TO_NETWORK,
    "broadcast(inet) inet": networks.BROADCAST,
    "netmask(inet) inet": networks.NETMASK,
    "hostmask(inet) inet": networks.HOSTMASK,
    "set_masklen(cidr, integer) cidr": piped(_NEW_MASK, networks.TO_NETWORK),
    "set_masklen(inet, integer) inet": _NEW_MASK,
    "inet_same_family(inet, inet) boolean": "$1[1] = $2[1]",
    "<<(inet, inet) boolean": networks.within(">"),
    "<<=(inet, inet) boolean": networks.within(">="),
    ">>(inet, inet) boolean": swapped(networks.within(">")),
    ">>=(inet, inet) boolean": swapped(networks.within(">=")),
    "&&(inet, inet) boolean": f"({networks.within('>=')}) OR ({swapped(networks.within('>='))})",
    "+(inet, bigint) inet": networks.PLUS,
    "+(bigint, inet) inet": swapped(networks.PLUS),
    "-(inet, inet) bigint": networks.DIFFERENCE,
    "-(inet, bigint) inet": filled(networks.PLUS, "$1", "-$2"),
    "&(inet, inet) inet": networks.bitwise("&"),
    "|(inet, inet) inet": networks.bitwise("|"),
}
BUILT: tuple[str, ...] = ()
