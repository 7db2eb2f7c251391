"""DuckDB takes no lambda in a table's DEFAULT or CHECK, and `templates.filled` makes one for any repeated argument."""

import re

_QUOTED = r"""'[^']*'|"[^"]*\""""
_LAMBDA = re.compile(rf'{_QUOTED}|(\blambda ")', re.IGNORECASE)
_OPENING = re.compile(rf"{_QUOTED}|(list_transform\(\[\{{)a\d+: ")
_PUNCTUATION = re.compile(rf"{_QUOTED}|[][(){{}},]")
_READ = re.compile(rf"""struct_extract\("#let", '(a\d+)'\)|{_QUOTED}""")
_BODY = '], lambda "#let": '
_LONGEST = 1 << 18


def has_lambda(sql: str) -> bool:
    return any(match[1] for match in _LAMBDA.finditer(sql))


def written_out(sql: str) -> str:
    """Repeat those arguments instead, as far as the length allows. Lambdas over lists stay.

    >>> print(written_out('''list_transform([{a0: f(1, 2)}], lambda "#let": -struct_extract("#let", 'a0'))[1]'''))
    (-(f(1, 2)))
    """
    # The last has no other inside it, and writing it out moves none of those before.
    for opening in reversed([match for match in _OPENING.finditer(sql) if match[1]]):
        fields, end = _items(sql, opening.end(1))
        if not sql.startswith(_BODY, end) or len(sql) > _LONGEST:
            break
        body, end = _items(sql, end + len(_BODY))
        values = dict(field.strip().split(": ", 1) for field in fields)
        sql = f"{sql[: opening.start()]}({_with_values(','.join(body), values)}){sql[end + len('[1]') :]}"
    return sql


def _with_values(body: str, values: dict[str, str]) -> str:
    return _READ.sub(lambda match: f"({values[match[1]]})" if match[1] else match[0], body)


def _items(sql: str, start: int) -> tuple[list[str], int]:
    """Return what lies between commas, up to the bracket that closes here, and the place after that."""
    items, depth = [], 0
    for match in _PUNCTUATION.finditer(sql, start):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if depth < 0 or (depth == 0 and match[0] == ","):
            items.append(sql[start : match.start()])
            start = match.end()
        if depth < 0:
            break
    return items, start
