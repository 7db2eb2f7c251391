"""Totals, and findings grouped by the function or operator at fault."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tests.differential.judge import DIFFERS, OUTCOMES, REFUSED
from tests.differential.one_time import OneTime

OTHER_TYPE, OTHER_SQLSTATE, NOT_STORED, BROKEN = "other type", "other SQLSTATE", "not stored", "broken round"
_EXAMPLES = 2


@dataclass
class Report:
    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each way of asking."""
    counts: Counter[str] = field(default_factory=Counter)
    findings: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def add(self, heading: str, culprit: str, example: str) -> None:
        self.findings[heading, culprit] += 1
        self._keep((heading, culprit), [example])

    def merge(self, other: "Report") -> None:
        for way, outcomes in other.outcomes.items():
            self.outcomes[way] += outcomes
        self.counts += other.counts
        self.findings += other.findings
        for key, examples in other.examples.items():
            self._keep(key, examples)

    def _keep(self, key: tuple[str, str], examples: list[str]) -> None:
        self.examples[key] = sorted({*self.examples.get(key, ()), *examples}, key=lambda e: (len(e), e))[:_EXAMPLES]

    def total(self, heading: str) -> int:
        return sum(count for (each, _), count in self.findings.items() if each == heading)

    @property
    def refused_share(self) -> float:
        """The share of all expressions that were refused in any way of asking."""
        return self.total(REFUSED) / max(self.outcomes[OneTime.name].total(), 1)

    @property
    def passes(self) -> bool:
        return not self.total(DIFFERS) and not self.total(BROKEN) and self.refused_share < 0.01

    def text(self, most_groups: int = 40) -> str:
        return "\n".join([*self._findings(most_groups), "", *self._totals()])

    def _findings(self, most_groups: int) -> Iterator[str]:
        for heading in (BROKEN, DIFFERS, REFUSED, NOT_STORED, OTHER_TYPE, OTHER_SQLSTATE):
            groups = sorted((-count, culprit) for (each, culprit), count in self.findings.items() if each == heading)
            if groups:
                yield f"\n== {heading}: {self.total(heading)} in {len(groups)} groups"
            shown = most_groups if heading in (DIFFERS, REFUSED) else most_groups // 4 + 1
            for count, culprit in groups[:shown]:
                yield f"{-count:5}  {culprit}"
                for example in self.examples[heading, culprit][: _EXAMPLES if heading == DIFFERS else 1]:
                    yield from (f"         {line}" for line in example.split("\n"))
            if groups[shown:]:
                yield f"       and {len(groups) - shown} more groups"

    def _totals(self) -> Iterator[str]:
        yield " " * 12 + "".join(f"{outcome:>11}" for outcome in OUTCOMES)
        for way, outcomes in self.outcomes.items():
            yield f"{way:12}" + "".join(f"{outcomes[outcome]:11}" for outcome in OUTCOMES)
        yield f"refused: {self.refused_share:.2%}"
        yield from (f"{heading}: {self.total(heading)}" for heading in (OTHER_TYPE, OTHER_SQLSTATE, NOT_STORED))
        yield from (f"{name}: {count}" for name, count in sorted(self.counts.items()))
