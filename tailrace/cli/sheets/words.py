"""What the words in people's files usually mean. Names are compared as `plain_name` spells them."""

import re

MISSING_MARKERS = (
    *(
        "",
        "na",
        "n/a",
        "n.a.",
        "nan",
        "nat",
        "null",
        "none",
        "nil",
        "missing",
        "<na>",
        "(null)",
        "\\n",
        "nd",
        "n/d",
        "mm",
    ),
    *(
        "?",
        "-",
        "--",
        "---",
        "\u2013",
        "\u2014",
        ".",
        "..",
        "...",
        ":",
        "#n/a",
        "#na",
        "#div/0!",
        "#value!",
        "#ref!",
        "#num!",
    ),
)
"""They stand for NULL among numbers and times. Among words they are words."""
TOTAL_LABEL = (
    r"(?i)^\W*(?:(?:grand|sub|overall|closing|opening|ending)\W?)?"
    r"(?:total(?:s|e|es|t)?|totaal|sum(?:me|ma|a)?|somme|(?:zwischen|gesamt|end)summe|(?:ins)?gesamt|razem|average|mean"
    r"|balance|(?:end|anfangs)?saldo|итого|всего|合计|合計|总计|総計|합계)(?:$|[^\pL\pN_])"
    r"|\s(?:(?:sub)?total|ergebnis|summe|gesamt)\W*$"
)
"""A spreadsheet's subtotals have the word last, as in `North Total`."""
_TIME = re.compile(
    r"time(?!s($|_))|(?<!candi)(?<!man)date|epoch|stamp|datum|zeit|fecha|tijd|unix|yymm|(ed|s)(at|on|ms|utc)$"
    r"|(^|_)(t|ts|dt|at|on|when|utc|day|month|period|created|updated|modified|published|start|end|tag|jour|heure|hora)($|_)"
)
_QUANTITY = re.compile(
    r"(?<!val)(?<!pa)id$|amount|price|volume|balance|phone|bytes|salary|revenue|population|duration|elapsed|latency"
    r"|(up|life|run|response|wait|cpu|lead|travel)_?time|timeout|(^|_)per_"
    r"|(^|_)(id|no|nr|num|number|code|key|ref|seq|version|account|count|qty|size|length|total|cap|zip)$"
)
_DOCUMENT = re.compile(r"^(order|invoice|customer|user|ticket|serial|sku|batch|lot|value|cost)$")
_SIDE = re.compile(
    r"birth|born|dob|load(?<!download)(?<!upload)|ingest|import|export|extract|fetch|scrap|insert|updat|modif|expir|due|valid|since|etl"
)


def is_named_as_time(name: str) -> bool:
    return bool(_TIME.search(name)) and not is_named_as_quantity(name)


def is_named_as_quantity(name: str) -> bool:
    """An id, an amount or a duration is no time, however its digits look.

    >>> [is_named_as_quantity(each) for each in ("order_id", "response_time", "paid", "order_time")]
    [True, True, False, False]
    """
    if re.search(r"(_at|_on|_ts|date|stamp)$", name):
        return False
    return bool(_QUANTITY.search(name) or _DOCUMENT.search(name)) and not re.search(r"(price|balance)_time$", name)


def is_side_time(name: str) -> bool:
    """Such a time says something about a row, rather than when its event was."""
    return bool(_SIDE.search(name))
