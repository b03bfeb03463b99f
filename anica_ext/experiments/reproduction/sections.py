"""The parts of the page of results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

NEEDS_SPEECH = "Skipped: this needs a folder of speech clips (--speech)."


@dataclass(frozen=True)
class Section:
    """`table` starts with its header. `data` is what the section adds to the JSON file."""

    title: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()
    figures: dict[str, Figure] = field(default_factory=dict)
    data: Any = None

    def table_lines(self) -> list[str]:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        rows = [self.table[0], ["-" * width for width in widths], *self.table[1:]] if self.table else []
        return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]

    def markdown(self) -> str:
        pictures = (f"![{name}]({name}.png)" for name in self.figures)
        parts = [f"## {self.title}", self.text, "\n".join(self.table_lines()), *pictures]
        return "\n\n".join(part for part in parts if part)


def fraction(value: float, digits: int = 4) -> str:
    """As the paper prints rho: .9987."""
    return f"{value:.{digits}f}".removeprefix("0")
