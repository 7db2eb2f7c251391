"""DuckDB expressions with places for arguments.

In a template, `$1` is an argument and `@x` a lambda's variable. Templates are made of our own text alone. Users'
values enter only as arguments, in the last `filled`.
"""

import re

_PLACE = re.compile(r"\$(\d+)|@([a-z]\w*)")
_COLUMN_OR_CONSTANT = re.compile(r"""("[^"]+"\.)?"[^"#]+"|'[^']*'|-?\d+|NULL|TRUE|FALSE""")


def filled(template: str, *arguments: str, repeats: bool = False) -> str:
    """Each argument is computed once unless it `repeats`, and outside any lambda, which could hold no subquery.

    >>> print(filled("$1 * $1", "f()"))
    list_transform([{a0: f()}], lambda "#let": struct_extract("#let", 'a0') * struct_extract("#let", 'a0'))[1]
    """
    places = [match[1] for match in _PLACE.finditer(template) if match[1]]
    is_plain = "lambda" not in template and (repeats or len(set(places)) == len(places))
    bound = [] if is_plain else [i for i, each in enumerate(arguments) if not _COLUMN_OR_CONSTANT.fullmatch(each)]

    def replacement(match: re.Match[str]) -> str:
        if match[2]:
            return f'"#{match[2]}"'
        index = int(match[1]) - 1
        return f"struct_extract(\"#let\", 'a{index}')" if index in bound else f"({arguments[index]})"

    body = _PLACE.sub(replacement, template)
    values = ", ".join(f"a{index}: {arguments[index]}" for index in bound)
    return f'list_transform([{{{values}}}], lambda "#let": {body})[1]' if bound else f"({body})"


def piped(*steps: str) -> str:
    """Return the template that gives each step's result to the next, as its $1."""
    result = steps[0]
    for step in steps[1:]:
        result = filled(step, result)
    return result
