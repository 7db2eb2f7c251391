"""The time zones that a written time can name."""

from tailrace.model.errors import SqlError
from tailrace.model.times import HOUR, find_zone

# As in PostgreSQL's default set. IST is left out: to PostgreSQL it is Israel's, and to most senders India's.
_BY_HOURS = {
    -10: "hst",
    -9: "akst",
    -8: "pst akdt",
    -7: "mst pdt",
    -6: "cst mdt",
    -5: "est cdt",
    -4: "ast edt",
    -3.5: "nst",
    -3: "adt brt",
    -2.5: "ndt",
    -2: "brst",
    0: "utc ut gmt z zulu wet",
    1: "bst cet met mez wat",
    2: "cest mest mesz eet sast",
    3: "eest eat idt msk",
    5: "pkt",
    5.75: "npt",
    7: "ict",
    8: "hkt sgt myt pht awst",
    9: "jst kst",
    9.5: "acst",
    10: "aest",
    10.5: "acdt",
    11: "aedt",
    12: "nzst",
    13: "nzdt",
}
OFFSETS = {name: round(hours * HOUR) for hours, names in _BY_HOURS.items() for name in names.split()}


def named_zone(name: str) -> str | None:
    try:
        return find_zone(name)
    except SqlError:
        return None
