"""Reads signatures.txt, and draws typed expressions from it."""

import itertools
import math
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.differential.values import TYPES, UNIONS, quoted

_SLOT = re.compile(r"\{(\w+)\}")
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")
_LINE = re.compile(r"(?:T in (?P<each>[\w ]+) -> )?(?P<result>\w+)(?: ~(?P<tolerance>\w+))?: (?P<templates>.*)")
_NOT_TYPES = ("aggregate", "over", "query")
# A whole query shares its planning with no other.
_WEIGHTS = {"query": 0.3, "aggregate": 1.5}
_BARE_NUMBERS = {"integer": r"-?\d+", "numeric": r"-?\d+\.\d+"}
_CONSTANT_SHARE, _NULL_SHARE, _AWKWARD_SHARE = 0.08, 0.03, 0.2


@dataclass(frozen=True)
class Form:
    topic: str
    result: str
    template: str
    tolerance: str | None
    weight: float
    name: str
    """The template as findings are grouped by it: with {T} left as it is."""


@dataclass(frozen=True)
class Expression:
    """A leaf has no form, and its `text` is a column's name or a literal."""

    kind: str
    form: Form | None = None
    arguments: tuple["Expression", ...] = ()
    text: str = ""
    is_column: bool = False

    @cached_property
    def sql(self) -> str:
        if self.form is None:
            return self.text
        arguments = iter(self.arguments)
        return _SLOT.sub(lambda _: next(arguments).operand, self.form.template)

    @property
    def operand(self) -> str:
        is_call = self.form and re.fullmatch(r"\w+\([^()]*\)", self.form.template)
        return self.sql if self.form is None or is_call else f"({self.sql})"

    @cached_property
    def columns(self) -> frozenset[str]:
        return frozenset([self.text] if self.is_column else ()).union(*(each.columns for each in self.arguments))

    @property
    def shape(self) -> str:
        """One of aggregate, over, query, scalar and constant."""
        if self.kind in _NOT_TYPES:
            return self.kind
        return "scalar" if self.columns else "constant"

    @property
    def name(self) -> str:
        return self.form.name if self.form else f"a {'column' if self.is_column else 'literal'} of {self.kind}"


def _forms() -> Iterator[Form]:
    topic = ""
    for line in Path(__file__).with_name("signatures.txt").read_text().splitlines():
        if line.startswith("["):
            topic = line.strip("[]")
        elif line and not line.startswith("#"):
            parts = _LINE.fullmatch(line)
            kinds = _repeated_for(parts["each"])
            for written in parts["templates"].split(" ; "):
                names = _chosen(written)
                # A template that stands for many is drawn more often than another, but not that many times more.
                weight = 1 / math.sqrt(len(names) * len(kinds)) * _WEIGHTS.get(parts["result"], 1)
                for name, kind in itertools.product(names, kinds):
                    template = re.sub(r"(?<![A-Za-z'\"])T(?![A-Za-z])", kind, name)
                    result = kind if parts["result"] == "T" else parts["result"]
                    yield Form(topic, result, template, parts["tolerance"], weight, name if kinds[1:] else template)


def _repeated_for(each: str | None) -> list[str]:
    """The first union that a line names is spread into its members. Later ones stay, and so mix their types."""
    if each is None:
        return ["T"]
    first, *rest = each.split()
    return UNIONS.get(first, [first]) + rest


def _chosen(template: str) -> list[str]:
    pieces = _CHOICE.split(template)
    options = [piece.split(",") if index % 2 else [piece] for index, piece in enumerate(pieces)]
    return ["".join(choice) for choice in itertools.product(*options)]


FORMS = list(_forms())
TOPICS = sorted({form.topic for form in FORMS})


def literal(kind: str, value: str | None, sql_type: str) -> Expression:
    return Expression(kind, text=f"{quoted(value)}::{sql_type}")


class Generator:
    """With `topics`, an expression's root is of one of them, and its parts of those or of `logic`."""

    def __init__(self, rng: random.Random, topics: Sequence[str] = ()) -> None:
        self._rng = rng
        self._roots = [form for form in FORMS if not topics or form.topic in topics]
        self._parts: dict[str, list[Form]] = defaultdict(list)
        is_open = not topics or "aggregate" in topics
        for form in FORMS:
            if not form.tolerance and (is_open or form.topic in (*topics, "logic")):
                self._parts[form.result].append(form)

    def expression(self) -> Expression:
        form = self._form(self._roots)
        if form.result not in _NOT_TYPES:
            return self._filled(form, self._rng.choice((1, 2, 2, 3)), self._rng.random() < _CONSTANT_SHARE)
        found = self._filled(form, self._rng.choice((1, 1, 2)), is_constant=False)
        # A function in FROM that reads no column is joined to the rows in an order of the planner's choosing.
        return self.expression() if "@rows, " in form.template and not found.columns else found

    def _form(self, forms: list[Form]) -> Form:
        return self._rng.choices(forms, [form.weight for form in forms])[0]

    def _filled(self, form: Form, depth: int, is_constant: bool) -> Expression:
        arguments: list[Expression] = []
        for slot in _SLOT.findall(form.template):
            kind = self._rng.choice(UNIONS.get(slot, [slot]))
            if depth > 1 and self._parts[kind] and self._rng.random() < 0.55:
                arguments.append(self._filled(self._form(self._parts[kind]), depth - 1, is_constant))
            elif not is_constant and (column := self._column(kind, is_first=not arguments)):
                arguments.append(column)
            else:
                arguments.append(self._literal(kind, follows_its_type=any(each.kind == kind for each in arguments)))
        return Expression(form.result, form, tuple(arguments))

    def _column(self, kind: str, is_first: bool) -> Expression | None:
        number = self._rng.randrange(len(TYPES[kind]))
        share = TYPES[kind][number].column_share
        if self._rng.random() < share or (is_first and share > 0.5):
            return Expression(kind, text=f"{kind}_{number + 1}", is_column=True)
        return None

    def _literal(self, kind: str, follows_its_type: bool) -> Expression:
        """Literals are written as people do: numbers and text bare, and others too where a neighbour gives the type."""
        domain = self._rng.choice(TYPES[kind])
        if domain.column_share > 0.5 and self._rng.random() < _NULL_SHARE:
            return literal(kind, None, domain.sql_type)
        value = domain.draw(self._rng, _AWKWARD_SHARE)
        if domain.sql_type == "boolean":
            return Expression(kind, text=value)
        if domain.sql_type in _BARE_NUMBERS and re.fullmatch(_BARE_NUMBERS[domain.sql_type], value):
            return Expression(kind, text=f"({value})" if value.startswith("-") else value)
        bare_share = 0.85 if domain.sql_type == "text" else 0.4 * follows_its_type
        if self._rng.random() < bare_share:
            return Expression(kind, text=quoted(value))
        return literal(kind, value, domain.sql_type)
