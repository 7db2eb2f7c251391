"""The options that say how rows are written: those of COPY, of the ports' first lines, and of sources and sinks."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace.formats.text import logs
from tailrace.formats.values.spellings import SEPARATORS
from tailrace.formats.values.time_formats import EPOCHS, NAMED_FORMATS, parse_formatted
from tailrace.formats.values.times import TIME_TYPES
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.feeds import CSV, JSON_LINES, POSTGRES_TEXT, TextLayout
from tailrace.model.types import INTERVAL, TIME, TIMESTAMP

READING_OPTIONS = ("encoding", "decimal", "datestyle", "time_format", "thousands", "missing", "short_rows")
LAYOUT_OPTIONS = ("format", "header", "delimiter", "quote", "null", "row", "pattern", *READING_OPTIONS)
_HANDLING = {
    "decimal_handling": ("precise", "string", "double"),
    "binary_handling": ("bytes", "base64", "base64-url-safe", "hex"),
}
"""The values are those of Debezium's settings of the same names."""
_ENVELOPE_OPTIONS = ("source_table", *_HANDLING)
CHANGE_OPTIONS = ("op", "envelope", *_ENVELOPE_OPTIONS)
"""How a record says what it does to a table."""
_BOOLEANS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}
_FORMATS = {
    "csv": CSV,
    "text": POSTGRES_TEXT,
    "json": JSON_LINES,
    "avro": TextLayout(quote=None, format="avro"),
    "binary": replace(POSTGRES_TEXT, format="binary"),
    "log": TextLayout(quote=None, format="log"),
    "xml": TextLayout(quote=None, format="xml"),
}
_MEANT = {
    **dict.fromkeys(("jsonl", "ndjson"), "; FORMAT json reads JSON Lines too"),
    "tsv": "; FORMAT csv reads tabs too",
}
_WRITTEN_FORMATS = ("csv", "text", "json", "binary")
_NOT_FOR = {
    "text": ("quote",),
    "json": ("header", "delimiter", "quote", "null", "decimal"),
    "avro": ("header", "delimiter", "quote", "null", "decimal", "encoding"),
    "binary": LAYOUT_OPTIONS[1:],
    "log": ("header", "delimiter", "quote"),
    "xml": ("header", "delimiter", "quote", "null"),
}
_ONLY_FOR = {"row": "xml", "pattern": "log"}
_DATE_ORDERS = {"mdy": "MDY", "us": "MDY", "dmy": "DMY", "european": "DMY", "german": "DMY", "ymd": "YMD"}
# The others keep state between characters, or are no character sets at all.
_CODECS = r"utf-8|utf-16(-[lb]e)?|ascii|iso8859-\d+|cp\d+|koi8-.|mac-\w+|shift_jis|euc_(jp|kr)|gbk|gb18030|big5"
_COLUMN_NAME = r'\s*(?:"(?P<quoted>(?:[^"]|"")+)"|(?P<plain>[^%=;"]*[^%=;"\s]))\s*='
_TIME_FORMAT_ENTRY = re.compile(rf"(?:{_COLUMN_NAME})?(?P<format>[^;]*)(?:;\s*|$)")


def layout_of(options: Mapping[str, str], default_format: str, finds_delimiter: bool = False) -> TextLayout:
    default_format = implied_format(options, default_format)
    if (layout := _FORMATS.get(name := options.get("format", default_format).lower())) is None:
        raise invalid_option(f'format "{name}" not recognized' + _MEANT.get(name, ""))
    if clash := options.keys() & _NOT_FOR.get(name, ()):
        raise invalid_option(f"{min(clash).upper()} is not available with FORMAT {name}")
    for option, owner in _ONLY_FOR.items():
        if option in options and name != owner:
            raise invalid_option(f"{option.upper()} is only for FORMAT {owner}")
    must_match = finds_delimiter and options.get("header", "").lower() == "match"
    if (header := must_match or _BOOLEANS.get(options.get("header", "false").lower())) is None:
        raise invalid_option("HEADER requires a Boolean value" + ", or MATCH" * finds_delimiter)
    time_formats = _time_formats(options["time_format"]) if "time_format" in options else {}
    layout = replace(
        layout,
        delimiter=options.get("delimiter", layout.delimiter).replace("\\t", "\t"),
        quote=options.get("quote", layout.quote),
        null=options.get("null", layout.null),
        header=header,
        must_match=must_match,
        encoding=codec_of(options.get("encoding", "utf8")),
        decimal=options.get("decimal", "."),
        date_order=_date_order(options["datestyle"]) if "datestyle" in options else None,
        time_format=time_formats.pop(None, None),
        time_formats=tuple((name, each) for name, each in time_formats.items() if name),
        pattern=options.get("pattern"),
        row=_row_name(options.get("row")) if name == "xml" else None,
        finds_encoding=name == "xml" and "encoding" not in options,
    )
    layout = _with_envelope(layout, options)
    if layout.pattern is not None:
        logs.field_names(layout)
    marks = [layout.delimiter] if layout.quote is None else [layout.delimiter, layout.quote]
    if not all(len(mark) == 1 and mark.isascii() and not mark.isalnum() and mark not in "\r\n\\" for mark in marks):
        raise invalid_option("DELIMITER and QUOTE must each be one ASCII character, and no letter, digit or backslash")
    if layout.delimiter == layout.quote or any(mark in layout.null for mark in (*marks, "\r", "\n")):
        raise invalid_option("DELIMITER, QUOTE and NULL must not share a character")
    if layout.decimal not in (".", ","):
        raise invalid_option("DECIMAL must be '.' or ','")
    is_free = name == "csv" and "delimiter" not in options and not {*";\t|"} & {*layout.null, layout.quote}
    return _with_spellings(replace(layout, finds_delimiter=finds_delimiter and is_free), options)


def _with_spellings(layout: TextLayout, options: Mapping[str, str]) -> TextLayout:
    thousands = options.get("thousands")
    if thousands is not None and thousands not in SEPARATORS:
        raise invalid_option("THOUSANDS must be a comma, a point, an apostrophe or a space")
    if thousands == layout.decimal:
        raise invalid_option(f"THOUSANDS '{thousands}' needs DECIMAL '{'.' if thousands == ',' else ','}'")
    if (short_rows := _BOOLEANS.get(options.get("short_rows", "false").lower())) is None:
        raise invalid_option("SHORT_ROWS requires a Boolean value")
    if short_rows and layout.format not in ("csv", "text"):
        raise invalid_option(f"SHORT_ROWS is not available with FORMAT {layout.format}")
    missing = [each.strip().lower() for each in options["missing"].split(",")] if "missing" in options else []
    return replace(layout, thousands=thousands, missing=tuple(missing), short_rows=short_rows)


def implied_format(options: Mapping[str, str], usual: str) -> str:
    """Return the format to take if FORMAT is not given. Some other options say which it is."""
    return next((name for option, name in {"envelope": "json", **_ONLY_FOR}.items() if option in options), usual)


def _with_envelope(layout: TextLayout, options: Mapping[str, str]) -> TextLayout:
    given = {name: options[name].lower() for name in CHANGE_OPTIONS if name in options}
    if "envelope" not in given and (stray := given.keys() & _ENVELOPE_OPTIONS):
        raise invalid_option(f"{min(stray).upper()} is for ENVELOPE 'debezium'")
    for name, choices in _HANDLING.items():
        if name in given and given[name] not in choices:
            raise invalid_option(f"{name.upper()} must be one of {', '.join(choices)}")
    if "envelope" not in given:
        return layout
    if given["envelope"] != "debezium":
        raise invalid_option(f'envelope "{options["envelope"]}" not recognized; the only one is debezium')
    if "op" in given:
        raise invalid_option("OP is not available with ENVELOPE, since each event has its op")
    if layout.format not in ("json", "avro"):
        raise invalid_option("ENVELOPE needs FORMAT json or avro")
    if given.get("source_table") == "":
        raise invalid_option("SOURCE_TABLE needs a name, such as 'orders', 'public.orders' or 'orders_*'")
    return replace(
        layout,
        envelope="debezium",
        source_table=given.get("source_table"),
        decimal_handling=given.get("decimal_handling"),
        binary_handling=given.get("binary_handling"),
    )


def options_for(name: str, options: Mapping[str, str]) -> dict[str, str]:
    """Return those that apply to one format, of options that are given for files of several."""
    foreign = {*_NOT_FOR.get(name, ()), *(option for option, owner in _ONLY_FOR.items() if owner != name)}
    return {option: value for option, value in options.items() if option not in foreign} | {"format": name}


def check_time_formats(layout: TextLayout, columns: Sequence[Column]) -> None:
    """Raise unless each name in TIME_FORMAT is that of a column which can have its format."""
    for name, time_format in layout.time_formats:
        named = [each for each in columns if each.name == name] or [
            e for e in columns if e.name.lower() == name.lower()
        ]
        if not named:
            raise SqlError(SqlState.UNDEFINED_COLUMN, f'TIME_FORMAT names "{name}", which is no column of the rows')
        kind, is_pattern = named[0].type, time_format not in NAMED_FORMATS
        if kind not in (*TIME_TYPES, INTERVAL):
            raise invalid_option(f'TIME_FORMAT names column "{name}", whose type is {kind}')
        if kind in (TIME, INTERVAL) and not (time_format in EPOCHS or (is_pattern and kind == TIME)):
            raise invalid_option(f'the TIME_FORMAT of {kind} column "{name}" cannot be {time_format}')
        if is_pattern and kind != TIME:
            _check_for_year(time_format)


def check_writable(options: Mapping[str, str]) -> None:
    if (name := options.get("format", "csv").lower()) in _FORMATS and name not in _WRITTEN_FORMATS:
        raise not_built(f"writing FORMAT {name}")
    if clash := options.keys() & CHANGE_OPTIONS:
        raise invalid_option(f"{min(clash).upper()} is for rows that are sent to a table")
    given = options.keys() & READING_OPTIONS
    if clash := given - ({"encoding"} if codec_of(options.get("encoding", "utf8")) == "utf-8" else set()):
        raise invalid_option(f"{min(clash).upper()} is for reading: rows are written in UTF-8, as PostgreSQL does")


def codec_of(encoding: str) -> str:
    """It takes PostgreSQL's names and Python's."""
    try:
        name = codecs.lookup(re.sub("(?i)^win(?=\\d)", "cp", encoding)).name.removesuffix("-sig")
    except (LookupError, ValueError):
        name = ""
    if not re.fullmatch(_CODECS, name):
        raise invalid_option(f'encoding "{encoding}" not recognized; some are UTF8, UTF-16, LATIN1 and WIN1252')
    return name


def invalid_option(message: str) -> SqlError:
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, message)


def _row_name(name: str | None) -> str:
    if name is None:
        raise invalid_option("FORMAT xml needs the option ROW, with the name of the element that is a row")
    if not re.fullmatch(r"[^\W\d][\w.:-]{0,200}", name):
        raise invalid_option("ROW must be the name of an element, such as 'quote', with no brackets or path")
    return name


def _date_order(style: str) -> str:
    if (order := _DATE_ORDERS.get(style.lower().rpartition(",")[2].strip())) is None:
        raise invalid_option("DATESTYLE must be 'MDY', 'DMY' or 'YMD'")
    return order


def _time_formats(option: str) -> dict[str | None, str]:
    """Return each column's format, and under None that of the others.

    >>> _time_formats("epoch_ms; born = %d.%m.%Y")
    {None: 'epoch_ms', 'born': '%d.%m.%Y'}
    """
    found = [each for each in _TIME_FORMAT_ENTRY.finditer(option) if each[0].strip("; ")]
    entries = [(each["plain"] or (each["quoted"] or "").replace('""', '"'), each["format"].strip()) for each in found]
    if not any(name for name, _ in entries):
        # A lone pattern may have a semicolon of its own.
        entries = [("", option)]
    formats = {name or None: _time_format(time_format) for name, time_format in entries}
    if len(formats) < len(entries):
        raise invalid_option("TIME_FORMAT has two formats for the same column; write it like 'epoch_ms; born=%d.%m.%Y'")
    if (general := formats.get(None)) is not None and general not in NAMED_FORMATS:
        _check_for_year(general)
    return formats


def _check_for_year(pattern: str) -> None:
    if not re.search("%[YyGc]", pattern):
        names = ", ".join(NAMED_FORMATS)
        raise invalid_option(f"TIME_FORMAT must be {names}, or a strptime pattern with a year, as %Y is")


def _time_format(pattern: str) -> str:
    if pattern.lower() in NAMED_FORMATS:
        return pattern.lower()
    if "%" not in pattern:
        _check_for_year(pattern)
    if "%Z" in pattern or "%z" in pattern.removesuffix("%z"):
        raise invalid_option("TIME_FORMAT can have a zone only as %z at its end; zones' names are read without it")
    directives = [each for each in re.findall("%.", pattern) if each not in ("%%", "%-")]
    if twice := next((each for each in directives if directives.count(each) > 1), None):
        advice = "%m is the month and %M the minute, and semicolons part the columns' formats"
        raise invalid_option(f"TIME_FORMAT has {twice} twice in one pattern; {advice}")
    if re.match(rf"(?i)({'|'.join(NAMED_FORMATS)})\s*,", pattern):
        raise invalid_option("TIME_FORMAT needs semicolons between its entries, as in 'epoch_ms; born=%d.%m.%Y'")
    try:
        parse_formatted(pa.array([""]), TIMESTAMP, pattern, CSV)
    except SqlError as error:
        raise invalid_option(f"TIME_FORMAT is no valid pattern: {error.message}") from None
    return pattern
