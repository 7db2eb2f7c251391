"""Text that must reach no view, log or error message."""

HIDDEN = "..."


class Secret:
    """It prints as dots. Only the code that hands it to its owner, or stores it, calls `reveal`.

    >>> f"{Secret('hush')} {[Secret('hush')]}"
    '... [...]'
    """

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return HIDDEN

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and other._text == self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def reveal(self) -> str:
        return self._text
