"""Reading PostgreSQL's advanced regular expressions."""

import re
from functools import lru_cache

from tailrace.functions import characters
from tailrace.functions.characters import EVERY, Ranges, complement, named, only, union
from tailrace.functions.regex.tree import (
    END,
    START,
    Character,
    Choice,
    Group,
    Look,
    Node,
    Preference,
    Regex,
    Repeat,
    Sequence,
)
from tailrace.model.errors import SqlError, SqlState, not_built

MAX_REPEATS = 255
MAX_DEPTH = 50
# What each flag sets and clears. "." keeps a dot or [^x] from a newline, and "^" makes anchors hold at one.
FLAGS = {
    "i": ("i", ""),
    "c": ("", "i"),
    "x": ("x", ""),
    "t": ("", "x"),
    "q": ("q", ""),
    "b": ("b", ""),
    "e": ("b", ""),
    "n": (".^", ""),
    "m": (".^", ""),
    "p": (".", "^"),
    "w": ("^", "."),
    "s": ("", ".^"),
}
_CONTROLS = {"a": 7, "b": 8, "B": 92, "e": 27, "f": 12, "n": 10, "r": 13, "t": 9, "v": 11}
_HEX_DIGITS = {"u": "{4}", "U": "{8}", "x": "{1,255}"}
_SHORTHANDS = {"d": "digit", "s": "space", "w": "word"}
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_NOT_NEWLINE = complement(only(10))
_HIGHEST_ESCAPE = 0x7FFFFFFE


@lru_cache(maxsize=256)
def parse(pattern: str, flags: str = "") -> Regex:
    """`flags` are among FLAGS."""
    return _Parser(pattern).regex(flags)


def _invalid(fault: str) -> SqlError:
    return SqlError(SqlState.INVALID_REGULAR_EXPRESSION, f"invalid regular expression: {fault}")


def _word_edge(letter: str) -> Node:
    """For \\m, \\M, \\y and \\Y."""

    def between(is_word_before: bool, is_word_after: bool) -> Node:
        word = Character(named("word"))
        return Sequence((Look(word, True, not is_word_before), Look(word, False, not is_word_after)))

    if letter in "mM":
        return between(letter == "M", letter == "m")
    # Under a Look, the choice gives the pattern no preference.
    return Look(Choice((between(False, True), between(True, False))), is_behind=False, is_negated=letter == "Y")


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._text = pattern
        self._at = 0
        self._modes = set[str]()
        self._group_count = 0
        self._closed_groups = set[int]()
        self._depth = 0
        self._in_look = False

    def regex(self, flags: str) -> Regex:
        self._set_modes(flags)
        if "q" in self._modes and self._modes & set("x.^"):
            raise _invalid('the flag "q" does not go with these others')
        if not self._modes & set("qb"):
            self._prefixes()
        if "b" in self._modes:
            raise not_built('a regular expression with the flag "b" or "e"')
        if "q" in self._modes:
            return Regex(Sequence(tuple(Character(self._cased(ord(each))) for each in self._text[self._at :])), 0)
        root = self._choice()
        if self._at < len(self._text):
            raise _invalid("parentheses () not balanced")
        return Regex(root, self._group_count)

    def _set_modes(self, flags: str) -> None:
        for flag in flags:
            if flag not in FLAGS:
                raise _invalid("invalid embedded option")
            self._modes = (self._modes | set(FLAGS[flag][0])) - set(FLAGS[flag][1])

    def _prefixes(self) -> None:
        if self._take(r"\*\*\*="):
            self._modes.add("q")
            return
        self._take(r"\*\*\*:")
        if options := self._take(r"\(\?([a-zA-Z]+)\)"):
            self._set_modes(options[1])

    def _take(self, shape: str) -> re.Match[str] | None:
        if found := re.compile(shape, re.DOTALL).match(self._text, self._at):
            self._at = found.end()
        return found

    def _skip_blanks(self) -> None:
        if "x" in self._modes:
            spaces = "".join(f"{chr(first)}-{chr(last)}" for first, last in named("space"))
            self._take(rf"(?:[{spaces}]|#[^\n]*)*")

    def _peek(self) -> str:
        """Return the first character of the next token, or "" at the end."""
        self._skip_blanks()
        while self._take(r"\(\?#[^)]*\)?"):
            self._skip_blanks()
        return self._text[self._at : self._at + 1]

    def _choice(self) -> Node:
        branches = [self._branch()]
        while self._take(r"\|"):
            branches.append(self._branch())
        return Choice(tuple(branches)) if len(branches) > 1 else branches[0]

    def _branch(self) -> Node:
        items = []
        while self._peek() not in ("", "|", ")"):
            if self._quantifier():
                raise _invalid("quantifier operand invalid")
            if (item := self._constraint()) is None:
                item = self._atom()
                if quantifier := self._quantifier():
                    item = Repeat(item, *quantifier)
            items.append(item)
        return items[0] if len(items) == 1 else Sequence(tuple(items))

    def _quantifier(self) -> tuple[int, int | None, Preference | None] | None:
        first, start = self._peek(), self._at
        self._at += 1
        if first in _QUANTIFIERS:
            return *_QUANTIFIERS[first], self._preference()
        if first != "{" or (least := self._count()) is None:
            self._at = start
            return None
        is_range = self._take(",")
        most = self._count() if is_range else least
        if not self._take(r"\}") or (most is not None and most < least):
            raise _invalid("invalid repetition count(s)")
        preference = self._preference()
        return least, most, preference if is_range else None

    def _preference(self) -> Preference:
        return Preference.SHORTER if self._take(r"\?") else Preference.LONGER

    def _count(self) -> int | None:
        count = None
        self._skip_blanks()
        while digit := self._take("[0-9]"):
            if (count := 10 * (count or 0) + int(digit[0])) > MAX_REPEATS:
                raise _invalid("invalid repetition count(s)")
            self._skip_blanks()
        return count

    def _constraint(self) -> Node | None:
        if anchor := self._take(r"[$^]|\\[AZ]"):
            is_start = anchor[0] in ("^", r"\A")
            if "^" in self._modes and anchor[0] in "^$":
                return Look(Character(_NOT_NEWLINE), is_behind=is_start, is_negated=True)
            return START if is_start else END
        if edge := self._take(r"\\([mMyY])|\[\[:([<>]):\]\]"):
            return _word_edge(edge[1] or {"<": "m", ">": "M"}[edge[2]])
        if look := self._take(r"\(\?(<?)([=!])"):
            outer, self._in_look = self._in_look, True
            item, self._in_look = self._enclosed(), outer
            return Look(item, is_behind=bool(look[1]), is_negated=look[2] == "!")
        return None

    def _enclosed(self) -> Node:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise not_built(f"a regular expression with parentheses more than {MAX_DEPTH} deep")
        item = self._choice()
        if not self._take(r"\)"):
            raise _invalid("parentheses () not balanced")
        self._depth -= 1
        return item

    def _atom(self) -> Node:
        if self._take(r"\(\?:"):
            return self._enclosed()
        first = self._next()
        if first == "(" and self._in_look:
            return self._enclosed()
        if first == "(":
            number = self._group_count = self._group_count + 1
            item = self._enclosed()
            self._closed_groups.add(number)
            return Group(item, number)
        if first == "[":
            return Character(self._bracket())
        if first == ".":
            return Character(_NOT_NEWLINE if "." in self._modes else EVERY)
        found = self._escape(in_bracket=False) if first == "\\" else ord(first)
        return Character(self._cased(found) if isinstance(found, int) else found)

    def _next(self, fault: str = "invalid escape \\ sequence") -> str:
        if self._at >= len(self._text):
            raise _invalid(fault)
        self._at += 1
        return self._text[self._at - 1]

    def _cased(self, code: int) -> Ranges:
        if code > characters.LAST:
            return ()
        return characters.both_cases(code) if "i" in self._modes else only(code)

    def _escape(self, in_bracket: bool) -> int | Ranges:
        """Return the character or the class that follows a backslash."""
        letter = self._next()
        if not (letter.isascii() and letter.isalnum()):
            return ord(letter)
        if letter in _CONTROLS:
            return _CONTROLS[letter]
        if name := _SHORTHANDS.get(letter.lower()):
            return named(name) if letter.islower() else complement(named(name))
        if letter == "c":
            return ord(self._next()) & 31
        digits = self._take(f"[0-9a-fA-F]{_HEX_DIGITS[letter]}") if letter in _HEX_DIGITS else None
        if digits and int(digits[0], 16) <= _HIGHEST_ESCAPE:
            return int(digits[0], 16)
        if letter.isdigit():
            self._at -= 1
            self._refuse_back_reference(in_bracket)
            if octal := self._take("[0-3][0-7]{2}|[0-7]{1,2}"):
                return int(octal[0], 8)
        raise _invalid("invalid escape \\ sequence")

    def _refuse_back_reference(self, in_bracket: bool) -> None:
        """Several digits are a character in octal, unless that many groups have begun."""
        start, digits = self._at, self._take("[1-9][0-9]{0,254}")
        if digits and (len(digits[0]) == 1 or int(digits[0]) <= self._group_count):
            if in_bracket or self._in_look or int(digits[0]) not in self._closed_groups:
                raise _invalid("invalid backreference number")
            raise not_built("a back-reference in a regular expression")
        self._at = start

    def _bracket(self) -> Ranges:
        is_negated, members = self._take(r"\^"), list[tuple[int, int]]()
        start = self._at
        while self._at == start or not self._take(r"\]"):
            if self._at > start and self._take(r"-(?!\])"):
                raise _invalid("invalid character range")
            first = self._member()
            if not isinstance(first, int):
                members += first
            elif self._take(r"-(?!\])"):
                if not isinstance(last := self._member(), int) or last < first:
                    raise _invalid("invalid character range")
                if first <= (last := min(last, characters.LAST)):
                    members += characters.with_other_cases(first, last) if "i" in self._modes else [(first, last)]
            else:
                members += self._cased(first)
        if is_negated:
            return complement(union([*members, *(only(10) if "." in self._modes else ())]))
        return union(members)

    def _member(self) -> int | Ranges:
        """Return a character, which may bound a range, or a class."""
        unclosed = "brackets [] not balanced"
        if not (opening := self._take(r"\[([.=:])")):
            first = self._next(unclosed)
            return self._escape(in_bracket=True) if first == "\\" else ord(first)
        if not (inside := self._take(rf"(.*?)[{opening[1]}]\]")):
            raise _invalid(unclosed)
        name = inside[1]
        if opening[1] == ":":
            if name not in characters.CLASSES:
                raise _invalid("invalid character class")
            return named("alpha" if "i" in self._modes and name in ("lower", "upper") else name)
        if len(name) != 1:
            raise not_built("a named character in a regular expression") if name else _invalid("empty element")
        return ord(name) if opening[1] == "." else self._cased(ord(name))
