"""The ranks of the sources of directives."""

from collections.abc import Callable, Iterable

LEVELS: tuple[tuple[str, ...], ...] = (
    ("Legal", "Compliance"),
    ("CEO", "CFO", "Board"),
    ("VP Operations", "VP Finance", "Senior Director"),
    ("Director", "Regional Manager", "Product Manager"),
    ("Team Lead", "Shift Lead"),
    ("Analyst", "Engineer", "Associate"),
)
LEVEL = {source: level for level, sources in enumerate(LEVELS, start=1) for source in sources}


def prevailing[Directive](directives: Iterable[Directive], source: Callable[[Directive], str]) -> Directive:
    """The directive whose source has the most authority. Level 1 beats level 6."""
    return min(directives, key=lambda directive: LEVEL[source(directive)])
