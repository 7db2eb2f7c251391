"""The grammar's types: the columns that hold each, and its usual and awkward values, as text between bars."""

import random
from dataclasses import dataclass


@dataclass(frozen=True)
class Domain:
    """Values of one SQL type. `column_share` says how often a leaf is a column and not a literal."""

    sql_type: str
    usual: str
    awkward: str = ""
    column_share: float = 0.75

    @property
    def values(self) -> list[str]:
        return _split(self.usual) + (_split(self.awkward) if self.awkward else [])

    def draw(self, rng: random.Random, awkward_share: float) -> str:
        is_awkward = self.awkward and rng.random() < awkward_share
        return rng.choice(_split(self.awkward if is_awkward else self.usual))


def _split(values: str) -> list[str]:
    """A broken bar stands for a bar within a value."""
    return [value.replace("¦", "|") for value in values.split("|")]


def _words(usual: str, awkward: str = "") -> list[Domain]:
    """Text that is an argument such as a pattern or a unit, and so is mostly written as a literal."""
    return [Domain("text", usual, awkward, column_share=0.08)]


def quoted(value: str | None) -> str:
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'"


_DOCUMENTS = (
    '{"a": 1, "p": 19.99}|{"p":1.50,"a":{"b":[1,2.0,null]},"k":"v"}|[1, 2, 3]|["a", "b", {"a": 1}]'
    '|{"a": 1.0, "p": 19.990}'
    '|{"k": "é", "b": true, "a": null}|{"p": 1234567890.123456789, "bb": 1, "a": [10, 20]}'
    '|{"a": "7", "p": "2.50"}',
    '{}|[]|null|1|1.0|"a"|true|{"a": 1, "a": 2}|{"p": 1e3, "a": -0.0}|{"p": 12345678901234567890123}|[[1, [2]], []]'
    r'|{"k": "q\"\\\n\u00e9\ud83d\ude00/"}|{ "é" : 1 , "" : 2, "a.b": 3, "0": 4 }|[1E-7, 0.10]|""',
)
_MOMENTS = (
    "2025-03-03 10:02:00|2024-02-29 23:59:59.5|2025-01-31 00:00:00|2025-12-31 12:30:45.123456|2025-06-15 08:00:00.25",
    "2025-03-09 02:30:00|2025-03-08 07:30:00|2025-11-02 01:30:00|2025-11-02 06:30:00|2025-03-30 02:30:00"
    "|2025-10-26 02:30:00|1969-12-31 23:59:59.999999|1970-01-01 00:00:00|2000-01-01 00:00:00|2021-01-03 00:00:00.0005"
    "|1900-03-01 12:00:00|2100-07-01 00:00:00|9999-12-31 23:59:59|0001-01-01 00:00:00|infinity",
)
_INTERVALS = (
    "1 day|24 hours|1 mon|30 days|90 minutes|00:00:01.5|-3 hours|1 year 2 mons 3 days 04:05:06.789|7 days|0",
    "1 mon -1 day|-1 days +02:00:00|00:00:00.000001|100000 hours|-13 mons|1 year|360 days|25:00:00|1000 years",
)

TYPES = {
    "smallint": [Domain("smallint", "0|1|2|-1|3|7|-5|100", "32767|-32768|255")],
    "integer": [
        Domain("integer", "0|1|2|-1|3|10|-7|20|-30|1999|100000", "2147483647|-2147483648|46341|16777217"),
        Domain("integer", "1|2|3|5|12|-4|60", "0|1000000"),
    ],
    "bigint": [
        Domain(
            "bigint",
            "0|1|-1|3|10|250|-999|1740996120|3000000000",
            "9223372036854775807|-9223372036854775808|9007199254740993|1000000000000000",
        )
    ],
    "numeric": [
        Domain(
            "numeric",
            "0|1|1.0|1.00|19.99|-2.5|0.5|1.5|0.075|100|3|-0.01|1234.5678|0.333333333333",
            "0.000|0.0000000001|1234567890.123456789|99999999999999999999|0.12345678901234567890123|9999.9995|10000|NaN"
            "|-12345678901234567890.123456789012345678|Infinity",
        ),
        Domain("numeric", "1.10|1.1|2|0.25|-7.125|42.00|0.2|1000000", "0|0.005|-0.5|2147483647.5"),
        Domain("numeric(12, 2)", "19.99|0.10|1.00|-2.50|100.00|0.05|1234.56|3.00", "0|9999999999.99|-0.01|0.50"),
        Domain(
            "numeric(38, 18)",
            "1|0.1|-2.5|1850.123456789012345678|0.000021",
            "0|0.000000000000000001|99999999999999999999.999999999999999999",
        ),
        Domain("numeric(5, 4)", "0.0825|0.2|0.05|1|-0.125", "0|9.9999|0.0001"),
        Domain("numeric(20, 0)", "1|7|-3|1000", "0|18446744073709551615"),
    ],
    "real": [Domain("real", "0|1|0.1|-2.5|1.5|19.99|100", "NaN|Infinity|-0|3.4e38|1e-38|16777216|1234567|1e-5")],
    "double": [
        Domain(
            "double precision",
            "0|1|0.1|-2.5|0.5|1.5|19.99|100|0.30000000000000004|-1234.5678",
            "NaN|Infinity|-Infinity|-0|1e308|5e-324|1e15|1e-5|1e22|9007199254740992|123456789012345.67|2147483647.5",
        ),
        Domain("double precision", "2|3|0.25|-1|2.675|1e6|0.001|1740996120.5", "0|0.49999999999999994"),
    ],
    "text": [
        Domain(
            "text",
            "a|abc|Hello World|250ms|a,b,,c|foo_bar-baz 42|  padded  |héllo wörld|ABC|user@example.com|10.5%",
            "|ß|İstanbul|ǆ ǅ|ΟΔΟΣ|日本語 テキスト|😀 ok|e\u0301|\u00a0x\u00a0"
            "|a\nb|\ttab|it's|a\\b|\"q\"|NULL| |o'neil mc-2x|٣٤",
        ),
        Domain("text", "a|b|abc|Abc|ab |x y|é", "|Straße|z|{a}"),
    ],
    "varchar": [Domain("varchar(8)", "a|abc|ab |Hello|é1", "|12345678| a")],
    "char": [Domain("char(5)", "a|abc|ab |Hello|é1", "| a")],
    "boolean": [Domain("boolean", "true|false", column_share=0.9)],
    "date": [
        Domain(
            "date",
            "2025-03-03|2024-02-29|2025-01-31|2025-12-31|2025-03-09|2025-11-02",
            "1970-01-01|1969-12-31|2000-01-01|2021-01-03|2024-12-30|1900-02-28|0001-01-01|9999-12-31|infinity",
        )
    ],
    "time": [Domain("time", "10:02:00|00:00:00|12:30:45.5|23:00:00", "23:59:59.999999|24:00:00|00:00:00.000001")],
    "timestamp": [Domain("timestamp", *_MOMENTS)] * 2,
    "timestamptz": [
        Domain("timestamptz", *_MOMENTS),
        Domain(
            "timestamptz",
            "2025-03-03 10:02:00+00|2025-03-03 15:32:00+05:30|2025-07-31 23:30:00-07",
            "2025-03-09 06:59:59+00|2025-11-02 05:30:00+00|2025-11-02 06:30:00+00|2025-10-26 00:30:00+00",
        ),
    ],
    "interval": [Domain("interval", *_INTERVALS)] * 2,
    "json": [Domain("json", *_DOCUMENTS)],
    "jsonb": [Domain("jsonb", *_DOCUMENTS)] * 2,
    "integers": [Domain("integer[]", "{1,2,3}|{3,1}|{1}|{2,2,0,-7}", "{}|{NULL}|{1,NULL,3}|{2147483647}")],
    "numerics": [Domain("numeric[]", "{1.0,2.50}|{1,2.5}|{19.99}|{0.5,1.00,-3}", "{}|{NULL,1}|{0.0000000001}")],
    "texts": [Domain("text[]", "{a,b}|{abc}|{k,a,p}|{é,A}", r'{}|{a,NULL}|{"","x y","NULL"}|{"a,b","q\"","\\"}')],
    "uuid": [
        Domain(
            "uuid",
            "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|123e4567-e89b-12d3-a456-426614174000",
            "00000000-0000-0000-0000-000000000000|ffffffff-ffff-ffff-ffff-ffffffffffff",
        )
    ],
    "bytea": [Domain("bytea", r"\x616263|\xdeadbeef|\x01", r"\x|\x00ff5c27|\xc3a9")],
    "inet": [
        Domain("inet", "10.1.2.3|10.0.0.0/8|192.168.1.5/24|2001:db8::1", "0.0.0.0/0|255.255.255.255|::ffff:1.2.3.4")
    ],
    # Arguments.
    "count": [Domain("integer", "1|2|3|4", "0|-1|-2|7|12|31", column_share=0.2)],
    "code": [Domain("integer", "65|97|233|8364", "0|10|128512|55296", column_share=0.5)],
    "stride": [Domain("interval", "15 minutes|1 hour|1 day|7 days", "0.5 seconds|1 mon|0", column_share=0.05)],
    "needle": _words("a|,| |b|l|ab|o|é", "|xy|.|ß|\\|%"),
    "like": _words("a%|%b%|_b_|%o W%|H%d|%É%|ab|%c", r"|%|_|%\%|a\_%|%!%|ab_|%ss%|a_b"),
    "similar": _words("a%|%[0-9]+%|_b_|[a-z]*|(a¦abc)+", r"|%\d{2}%|a.c|%\%"),
    "regex": _words(
        r"a|^a|\d+|\w+|[a-z]+|\s+|(\w+)@(\w+)|[[:alpha:]]+|l+o|,|^\s*|c$|[^a-z]|(\d+)\.(\d+)|\d+(m¦ms¦s)|a¦ab¦abc",
        r"|\yb|\mW|\W|.|a*|(a)(x)?|.*?l|\d{2,3}|[[:upper:]]|(?i)abc|^.$|\S+$|(l)\1|a(?=b)|\b|(",
    ),
    "replacement": _words(r"|X|<\1>|-", r"\&\&|\2\1|$1|\\"),
    "key": _words("a|p|k|b", "|é|a.b|0|missing"),
    "path": [Domain("text[]", "{a}|{p}|{a,b}|{a,b,1}|{0}", "{}|{a,-1}|{-1}|{2,a}|{x,y}", column_share=0.08)],
    "zone": _words("UTC|America/New_York|Europe/Berlin|Asia/Kolkata", "Australia/Lord_Howe|EST|Asia/Kathmandu|CET"),
    "unit": _words("second|minute|hour|day|week|month|quarter|year", "milliseconds|decade|century|DAY"),
    "field": _words("year|month|day|hour|minute|second|epoch", "dow|doy|week|quarter|milliseconds|decade"),
    "time_format": [
        Domain(
            "text",
            "YYYY-MM-DD|HH24:MI:SS|YYYY-MM-DD HH24:MI:SS.MS|Mon DD, YYYY|HH12:MI AM|YYYY-MM|Dy DD Mon",
            'Day|FMMonth FMDD|IYYY-IW|YYYY-MM-DD"T"HH24:MI:SS.US|Q|DDD|TZ|YY',
            column_share=0,
        )
    ],
    "number_format": [Domain("text", "FM999,999.00|999.99|0000|FM990.0", "S999|9,999,999", column_share=0)],
    # Text that a feed might bring, to be cast.
    "integer_text": [Domain("text", "7|-12|0|1999", " 42 |+5|007|1.5|1e3||abc|0x10|1_000|3000000000")],
    "number_text": [
        Domain("text", "7|19.99|-0.50|1.005|1e3", " 1.5 |.5|5.|+1|1E-2|NaN|inf||1,5|1e400|1_0|0.1234567890123")
    ],
    "boolean_text": [Domain("text", "true|f|yes|0|1|off", " TRUE |on|n|tr|2|")],
    "uuid_text": [Domain("text", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11|a0eebc999c0b4ef8bb6d6bb9bd380a11", "a0eebc99|")],
    "json_text": [Domain("text", _DOCUMENTS[0], _DOCUMENTS[1] + "|{a: 1}|[1,]|NaN||01")],
    "time_text": [Domain("text", "10:02|10:02:03.5|23:59:59", "1:2:3|10:02 PM|24:00|25:00|10:02:03.1234565|10:02+02|")],
    "interval_text": [
        Domain("text", _INTERVALS[0], "1.5 days|1.5 months|P1DT2H|2 weeks ago|1h 30m|10|1-2|250 ms|soon")
    ],
    "moment_text": [
        Domain(
            "text",
            "2025-03-03|2025-03-03 10:02:03|2025-03-03T10:02:03.5Z|2025-03-03T10:02Z|2025-03-03 23:02:03-05:00",
            "2025-03-03 10:02:03.1234567|2025-12-31 23:59:59.9999995|2025-02-30|20250303|03/04/2025|March 3, 2025"
            "|2025-03-03 24:00:00| 2025-3-3 1:2 |2025-03-09 02:30 America/New_York|2025-03-03 10:02:03+0530|epoch|",
        )
    ],
}

UNIONS = {"int4": ["smallint", "integer", "integer"], "int": ["smallint", "integer", "integer", "bigint"]}
UNIONS["exact"] = ["integer", "bigint", "smallint", "numeric", "numeric", "numeric"]
UNIONS["float"] = ["real", "double", "double"]
UNIONS["number"] = UNIONS["exact"] + UNIONS["float"]
UNIONS["string"] = ["text"] * 6 + ["varchar", "char"]
UNIONS["instant"] = ["timestamp", "timestamptz"]
UNIONS["moment"] = ["date", *UNIONS["instant"]]
UNIONS["array"] = ["integers", "numerics", "texts"]
# Those with min and max.
UNIONS["measured"] = [*UNIONS["number"], *UNIONS["moment"], "text", "char", "time", "interval", "inet"]
UNIONS["scalar"] = [*UNIONS["measured"], "text", "varchar", "boolean", "uuid", "bytea", "jsonb"]
UNIONS["ordered"] = UNIONS["scalar"] + UNIONS["array"]
UNIONS["any"] = [*UNIONS["ordered"], "json"]
# Those whose equal values can be spelled differently.
UNIONS["spelled"] = ["numeric", "numeric", "interval", "double", "jsonb", "char", "numerics"]

COLUMNS = {
    f"{kind}_{number}": domain
    for kind, domains in TYPES.items()
    for number, domain in enumerate(domains, 1)
    if domain.column_share
}
ZONES = ["UTC", "UTC", "America/New_York", "Europe/Berlin", "Asia/Kolkata"]
