"""Ways to make one template of another."""

import re

from tailrace.duck.templates import filled


def swapped(template: str) -> str:
    return re.sub(r"\$([12])", lambda place: f"${3 - int(place[1])}", template)


def each(items: str, template: str) -> str:
    return f"list_transform({items}, lambda @each: {filled(template, '@each')})"


def strict(template: str, count: int = 2) -> str:
    return f"CASE WHEN {' AND '.join(f'${n + 1} IS NOT NULL' for n in range(count))} THEN {template} END"
