"""Regular expressions that come from a column. SQL checks each row's, and refuses one that RE2 might take otherwise."""

from functools import cache

from tailrace.duck.quoting import literal, raising
from tailrace.duck.templates import filled, piped
from tailrace.functions.characters import named
from tailrace.functions.regex.re2 import class_members
from tailrace.model.errors import SqlState

_ESCAPED = r"\\[[:punct:] fnrt]"
_MEMBER = rf"(?:[^-\\\[\]]|{_ESCAPED})"
_CLASS = r"\\[dsw]|\[:(?:alpha|alnum|digit|xdigit|space|blank|upper|lower|punct):\]"
_BRACKET = rf"\[(?:\^-?|-)?(?:{_MEMBER}(?:-{_MEMBER})?|{_CLASS})+-?\]"
_ATOM = rf"[^\\\[(){{*+?|^$]|{_ESCAPED}|\\[dDsSwW]|{_BRACKET}"
_COUNT = r"(?:0|[1-9]\d?)"
_GREEDY = rf"(?:[*+?]|\{{{_COUNT}(?:,{_COUNT}?)?\}})"
_OPENING = r"\((?:\?:)?"
_IGNORES_CASE = r"(?:\(\?i\))?"

TO_TEST = rf"{_IGNORES_CASE}(?:{_OPENING}|[|^$]|(?:{_ATOM}|\))(?:{_GREEDY}\??)?)*"
"""The patterns for which RE2 can tell whether they match."""
TO_LOCATE = rf"{_IGNORES_CASE}(?:{_OPENING}|[)^$]|(?:{_ATOM}){_GREEDY}?)*"
"""Those that `re2.can_locate` would pass."""
TO_SPLIT = rf"{_IGNORES_CASE}(?:{_OPENING}|\)|(?:{_ATOM}){_GREEDY}?)*"
"""The same without anchors, since DuckDB splits what is left as if it were the whole text."""

# A "]" at the start of a bracket is a member, and so the shapes above would end that bracket too soon.
_ODD_BRACKET = r"\[\^?\]"
# RE2 gives some letters three cases, as k, K and the Kelvin sign. These have two at most.
_ODD_CASE = (
    r"[^\x00-\xb4\xb6-\x{12f}\x{132}-\x{17e}\x{400}-\x{45f}\p{Lo}\pN\pP\pS\pZ]|[^\x{400}-\x{45f}]-[^\x00-\x{12f}]"
)
_IS_PLAIN_TEXT = r"NOT regexp_matches($1, '[^\x00-\x0a\x0c-\x7f]')"
_REFUSAL = raising(
    SqlState.FEATURE_NOT_SUPPORTED, "this regular expression is supported only as a constant: ", "left($2, 100)"
)


@cache
def for_re2(shape: str, ignores_case: bool, finds_all: bool) -> str:
    """Return a template for RE2's form of the pattern $2, which is to be run on the text $1."""
    doubts = [
        f"NOT regexp_full_match($2, {literal(shape)})",
        f"regexp_matches($2, '{_ODD_BRACKET}')",
        f"({ignores_case} OR starts_with($2, '(?i)')) AND "
        f"(regexp_matches($1, '{_ODD_CASE.partition('|')[0]}') OR regexp_matches($2, '{_ODD_CASE}'))",
        f"regexp_matches($2, ':(upper|lower|punct):') AND NOT ({_IS_PLAIN_TEXT})",
    ]
    if finds_all:
        # RE2 skips an empty match that follows another match.
        doubts.append("regexp_matches('', $2)")
    refusals = " ".join(f"WHEN {doubt} THEN {_REFUSAL}" for doubt in doubts)
    pattern = f"CASE WHEN $1 IS NULL THEN NULL {refusals} WHEN {_IS_PLAIN_TEXT} THEN $2 ELSE {_unicode_classes()} END"
    return f"'(?s{'i' * ignores_case})' || {pattern}"


def _unicode_classes() -> str:
    """Return a template for the pattern $2 with its classes written out, since RE2's hold only ASCII."""
    members = "$1[2:]"
    for written, meant in (
        *((r"\\", r"\x5c"), (r"\[", r"\x5b"), (r"\w", "[:alnum:]_"), (r"\s", "[:space:]")),
        ("[:alnum:]", "[:alpha:]0-9"),
        *((f"[:{name}:]", class_members(named(name))) for name in ("alpha", "space")),
    ):
        members = f"replace({members}, '{written}', '{meant}')"
    bracketed = (
        r"CASE WHEN $1 IN ('\w', '\s') THEN '[' || $1 || ']' WHEN $1 IN ('\W', '\S') THEN '[^' || lower($1) || ']' "
        "ELSE $1 END"
    )
    piece = filled(piped(bracketed, f"$1[1] || {members}"), "@piece")
    pieces = rf"regexp_extract_all($2, '(?s){_BRACKET}|\\.|.')"
    return f"coalesce(array_to_string(list_transform({pieces}, lambda @piece: {piece}), ''), $2)"
