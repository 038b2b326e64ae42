"""What an image says of itself, in its config and its manifest."""

from typing import NamedTuple

# Pairs, as a key may have one value as a label and another as an annotation.
Pairs = frozenset[tuple[str, str]]


class Labels(NamedTuple):
    # One for each platform. The index's annotations count for all.
    platforms: tuple[Pairs, ...] = (frozenset(),)
    # Why they are not known.
    problem: str = ""
    # Such as an image or a chart. An index has that of its platforms.
    artifact_type: str = ""
    # In seconds since the epoch, or 0 if it does not say.
    created: float = 0.0

    def values(self, key: str) -> set[str]:
        return {value for pairs in self.platforms for name, value in pairs if name == key}
