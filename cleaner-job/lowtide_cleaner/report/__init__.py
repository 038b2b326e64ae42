"""Results as text, JSON and HTML."""

from collections.abc import Sequence

from lowtide.logs import printable


def table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Laid out as kubectl does: one line for each row, and nothing cut off."""
    cells = [[printable(str(cell)) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
