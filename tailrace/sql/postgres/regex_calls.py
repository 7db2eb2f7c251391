"""Calls that take a regular expression. RE2 runs those that it is sure to get right, and our kernel the others."""

import re
from enum import Enum, auto
from functools import partial

from sqlglot import exp

from tailrace.duck.quoting import literal, raising
from tailrace.duck.templates import piped
from tailrace.functions.regex import re2, tree
from tailrace.functions.regex.programs import compiled
from tailrace.functions.regex.syntax import FLAGS, parse
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Mark
from tailrace.sql.postgres.arguments import Arguments, Builder
from tailrace.sql.postgres.text_arguments import checked, is_constant, is_text, text_of

_TEXT, _INTEGER, _TEXTS = types.TEXT, types.INTEGER, types.TEXT.as_array
_MOST_GROUPS_IN_DUCKDB = 9
_REPLACEMENT_PART = r"\\[1-9&\\]|\\|[^\\]+"
# These take the parts of a replacement, and the first spells them for RE2.
_REWRITTEN = r"list_transform({}, lambda @part: CASE @part WHEN '\&' THEN '\0' WHEN '\' THEN '\\' ELSE @part END)"
_EXPANDED = (
    r"list_transform({}, lambda @part: CASE WHEN @part = '\&' THEN @match[2] WHEN @part IN ('\', '\\') THEN '\' "
    r"WHEN @part[1] = '\' THEN coalesce(@match[ascii(@part[2]) - 46], '') ELSE @part END)"
)
# A match that is empty splits nothing at either end of the text, or right after another.
_SPLIT = piped(
    "list_filter($1, lambda @match: @match[2] IS NULL OR @match[1] <> '' OR @match[2] <> '')",
    "list_transform(CASE WHEN $1[-2][2] = '' AND $1[-1][1] = '' THEN $1[:-2] ELSE $1 END, lambda @match: @match[1])",
)


class _Purpose(Enum):
    TEST = auto()
    LOCATE = auto()
    SPLIT = auto()


class _Search:
    """A text, and what to look for in it."""

    def __init__(self, name: str, text: exp.Expr, pattern: exp.Expr, flags: exp.Expr | None = None) -> None:
        self.text, self._pattern = text, pattern
        if flags is not None and not is_constant(flags):
            raise not_built("a flag that is not a constant", position=trees.position_of(flags))
        given = "" if flags is None else text_of(flags)
        if unknown := next((each for each in given or "" if each not in (*FLAGS, "g")), None):
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'invalid regular expression option: "{unknown}"')
        self.is_global, self._flags = "g" in (given or ""), (given or "").replace("g", "")
        if self.is_global and name not in ("regexp_replace", "regexp_matches"):
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'{name}() does not support the "global" option')
        self._source = text_of(pattern) if is_constant(pattern) else None
        if given is None or (self._source is None and is_constant(pattern)):
            # With a NULL for the pattern or flags, the result is that for a NULL text.
            self.text, self._source = kinds.template("CASE WHEN false THEN $1 END", _TEXT, text), ""
        self._regex = None if self._source is None else parse(self._source, self._flags)

    @property
    def group_count(self) -> int:
        """Only a constant pattern has one."""
        assert self._regex is not None
        return self._regex.group_count

    def for_re2(self, purpose: _Purpose, finds_all: bool = False) -> exp.Expr | None:
        """Return the pattern in RE2's syntax, if it is a constant and RE2 serves the purpose."""
        if self._regex is None:
            return None
        root = self._regex.root
        is_right = re2.can_test(root) if purpose is _Purpose.TEST else re2.can_locate(root)
        # DuckDB splits what is left as if it were the whole text.
        has_anchor = purpose is _Purpose.SPLIT and tree.START in tree.walk(root)
        if not is_right or has_anchor or (finds_all and tree.may_be_empty(root)):
            return None
        return exp.Literal.string(re2.spelled(root))

    def pieces(self, limit: exp.Expr | int, start: exp.Expr | None = None) -> exp.Expr:
        """Return the call of `functions.regex.matching.pieces`."""
        if self._source is not None:
            compiled(self._source, self._flags)
        pattern = self._pattern if self._source is None else exp.Literal.string(self._source)
        texts = self.text, pattern, exp.Literal.string(self._flags)
        numbers = start or exp.Literal.number(1), exp.Literal.number(limit) if isinstance(limit, int) else limit
        return trees.template("tailrace_regex_pieces($1, $2, $3, $4, $5)", *texts, *numbers)


def matches(text: exp.Expr, pattern: exp.Expr, flags: exp.Expr | None = None) -> exp.Expr:
    """text ~ pattern"""
    search = _Search("regexp_like", text, pattern, flags)
    if (spelled := search.for_re2(_Purpose.TEST)) is None:
        return kinds.template("len($1) > 1", types.BOOLEAN, search.pieces(1))
    result = kinds.template("regexp_matches($1, $2)", types.BOOLEAN, search.text, spelled)
    return Mark.CANNOT_FAIL.put_on(result)


def captured(text: exp.Expr, pattern: exp.Expr) -> exp.Expr:
    """substring(text FROM pattern)"""
    search = _Search("substring", text, pattern)
    if (spelled := search.for_re2(_Purpose.LOCATE)) is None:
        return kinds.template("$1[1][2:3][-1]", _TEXT, search.pieces(1))
    template = f"CASE WHEN regexp_matches($1, $2) THEN regexp_extract($1, $2, {min(1, search.group_count)}) END"
    return kinds.template(template, _TEXT, search.text, spelled)


def _at_least(least: int, name: str, value: exp.Expr | None, default: int) -> exp.Expr:
    error = raising(SqlState.INVALID_PARAMETER_VALUE, f'invalid value for parameter "{name}": ', "$1")
    if value is None:
        return exp.Literal.number(default)
    return trees.template(f"CASE WHEN $1 < {least} THEN {error} ELSE $1 END", value)


def _optional(arguments: Arguments, count: int) -> list[exp.Expr | None]:
    return [*arguments, *[None] * (count - len(arguments))]


def _like(arguments: Arguments) -> exp.Expr:
    return matches(*checked("regexp_like", arguments, [_TEXT] * 3, 2))


def _all_groups(search: _Search, limit: int) -> exp.Expr:
    """Return a list with an array for each match: its groups, or with none, itself."""
    groups = "@match[least(len(@match), 3):]"
    return trees.template(f"list_transform($1[:-2], lambda @match: {groups})", search.pieces(limit))


def _match(arguments: Arguments) -> exp.Expr:
    search = _Search("regexp_match", *checked("regexp_match", arguments, [_TEXT] * 3, 2))
    if (spelled := search.for_re2(_Purpose.LOCATE)) is None or (count := search.group_count) > _MOST_GROUPS_IN_DUCKDB:
        return kinds.template("$1[1]", _TEXTS, _all_groups(search, 1))
    groups = ", ".join(f"regexp_extract($1, $2, {number})" for number in range(min(1, count), count + 1))
    return kinds.template(f"CASE WHEN regexp_matches($1, $2) THEN [{groups}] END", _TEXTS, search.text, spelled)


def _matches(arguments: Arguments) -> exp.Expr:
    search = _Search("regexp_matches", *checked("regexp_matches", arguments, [_TEXT] * 3, 2))
    return kinds.declare(exp.Explode(this=_all_groups(search, 0 if search.is_global else 1)), _TEXTS)


def _split(name: str, arguments: Arguments) -> exp.Expr:
    search = _Search(name, *checked(name, arguments, [_TEXT] * 3, 2))
    if (spelled := search.for_re2(_Purpose.SPLIT, finds_all=True)) is None:
        parts = trees.template(_SPLIT, search.pieces(0))
    else:
        parts = trees.template("regexp_split_to_array($1, $2)", search.text, spelled)
    return kinds.declare(parts, _TEXTS) if name.endswith("array") else kinds.declare(exp.Explode(this=parts), _TEXT)


def _count(arguments: Arguments) -> exp.Expr:
    text, pattern, *more = checked("regexp_count", arguments, [_TEXT, _TEXT, _INTEGER, _TEXT], 2)
    start, flags = _optional(more, 2)
    search = _Search("regexp_count", text, pattern, flags)
    if start is not None or (spelled := search.for_re2(_Purpose.LOCATE, finds_all=True)) is None:
        return kinds.template("CAST(len($1) - 1 AS INTEGER)", _INTEGER, search.pieces(0, start))
    return kinds.template("CAST(len(regexp_extract_all($1, $2)) AS INTEGER)", _INTEGER, search.text, spelled)


def _substr(arguments: Arguments) -> exp.Expr:
    text, pattern, *more = checked("regexp_substr", arguments, [_TEXT, _TEXT, _INTEGER, _INTEGER, _TEXT, _INTEGER], 2)
    start, nth, flags, group = _optional(more, 4)
    search = _Search("regexp_substr", text, pattern, flags)
    # A pattern with no groups is its own first group.
    place = "CASE WHEN $3 = 1 AND len($1[1]) = 2 THEN 2 ELSE $3 + 2 END"
    values = search.pieces(0, start), _at_least(1, "n", nth, 1), _at_least(0, "subexpr", group, 0)
    return kinds.template(f"$1[$2][{place}]", _TEXT, *values)


def _instr(arguments: Arguments) -> exp.Expr:
    wanted = [_TEXT, _TEXT, _INTEGER, _INTEGER, _INTEGER, _TEXT, _INTEGER]
    text, pattern, *more = checked("regexp_instr", arguments, wanted, 2)
    start, nth, at_end, flags, group = _optional(more, 5)
    if group is not None and group != exp.Literal.number(0):
        raise not_built("regexp_instr of a subexpression", position=trees.position_of(group))
    search = _Search("regexp_instr", text, pattern, flags)
    through = "list_sum(list_transform($1[:$2], lambda @match: length(@match[1]) + length(@match[2])))"
    error = raising(SqlState.INVALID_PARAMETER_VALUE, 'invalid value for parameter "endoption": ', "$3")
    template = (
        f"CAST(CASE WHEN $1 IS NULL OR $2 + $3 IS NULL THEN NULL WHEN $3 > 1 THEN {error} WHEN len($1) <= $2 THEN 0 "
        f"ELSE 1 + {through} - (1 - $3) * length($1[$2][2]) END AS INTEGER)"
    )
    values = search.pieces(0, start), _at_least(1, "n", nth, 1), _at_least(0, "endoption", at_end, 0)
    return kinds.template(template, _INTEGER, *values)


def _replace(arguments: Arguments) -> exp.Expr:
    has_start = len(arguments) > 4 or (len(arguments) == 4 and not is_text(arguments[3]))
    wanted = [_TEXT] * 3 + ([_INTEGER, _INTEGER, _TEXT] if has_start else [_TEXT])
    text, pattern, replacement, *more = checked("regexp_replace", arguments, wanted, 3)
    start, nth, flags = _optional(more, 3) if has_start else [None, None, *_optional(more, 1)]
    search = _Search("regexp_replace", text, pattern, flags)
    written = text_of(replacement) if is_constant(replacement) else None
    if start is None and (spelled := search.for_re2(_Purpose.LOCATE, search.is_global)) is not None:
        if written is None or "\\" in written:
            # RE2 takes no reference to a group that is not there, and PostgreSQL takes it for empty.
            spelled = trees.template(f"$1 || '{'()' * _MOST_GROUPS_IN_DUCKDB}'", spelled)
            replacement = trees.template(_by_parts(_REWRITTEN, "$1"), replacement)
        template = f"regexp_replace($1, $2, $3, {literal('g' * search.is_global)})"
        return kinds.template(template, _TEXT, search.text, spelled, replacement)
    which = _at_least(0, "n", nth, 0 if search.is_global else 1)
    new, texts = (_by_parts(_EXPANDED, "$3"), [replacement]) if written is None else _expanded(written)
    chosen = f"CASE WHEN @match[2] IS NULL THEN '' WHEN $2 IN (0, @n) THEN {new} ELSE @match[2] END"
    template = f"array_to_string(list_transform($1, lambda @match, @n: @match[1] || {chosen}), '')"
    template = f"CASE WHEN $3 IS NOT NULL THEN {template} END" if written is None else template
    return kinds.template(template, _TEXT, search.pieces(which.copy(), start), which, *texts)


def _by_parts(template: str, replacement: str) -> str:
    parts = template.format(f"regexp_extract_all({replacement}, '{_REPLACEMENT_PART}')")
    return f"CASE WHEN contains({replacement}, '\\') THEN array_to_string({parts}, '') ELSE {replacement} END"


def _expanded(replacement: str) -> tuple[str, Arguments]:
    """Return what _EXPANDED comes to for a constant, and its arguments from $3 on."""
    items, texts = ["''"], Arguments()
    for part in re.findall(_REPLACEMENT_PART, replacement):
        if part[0] == "\\" and part[-1] != "\\":
            items.append(f"@match[{2 + int(part[1].replace('&', '0'))}]")
        else:
            texts.append(exp.Literal.string("\\" if part[0] == "\\" else part))
            items.append(f"${2 + len(texts)}")
    return f"concat({', '.join(items)})", texts


BUILDERS: dict[str, Builder] = {
    "regexp_like": _like,
    "regexp_match": _match,
    "regexp_matches": _matches,
    "regexp_count": _count,
    "regexp_substr": _substr,
    "regexp_instr": _instr,
    "regexp_replace": _replace,
    **{name: partial(_split, name) for name in ("regexp_split_to_array", "regexp_split_to_table")},
}
