"""A nested treemap as plain rectangles. Their number depends on the canvas, and not on the store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import squarify

HEADER = 19
_PADDING = 3
# What would be smaller is merged with its like.
_SMALLEST_AREA = 1000
_SMALLEST_FRAME = 70, 52


class Tile(NamedTuple):
    # Joined, its name: ("team", "/app", ":v1").
    path: tuple[str, ...]
    size: float
    state: str
    note: str


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Box(NamedTuple):
    place: Rectangle
    label: str
    name: str
    size: float
    # Empty for a frame around other boxes.
    state: str
    note: str


def draw(tiles: Sequence[Tile], canvas: Rectangle) -> list[Box]:
    """Each frame comes before what is in it."""
    return list(_fill([tile for tile in tiles if tile.size > 0], 0, canvas))


def _fill(tiles: list[Tile], depth: int, place: Rectangle) -> Iterator[Box]:
    branches: dict[tuple[str, ...], list[Tile]] = defaultdict(list)
    for tile in tiles:
        branches[tile.path[depth : depth + 1]].append(tile)
    least = _SMALLEST_AREA * _size(tiles) / (place.width * place.height)
    large = [branch for branch in branches.values() if _size(branch) >= least]
    small = [tile for branch in branches.values() if _size(branch) < least for tile in branch]
    parts = [*((part, True) for part in large), *((part, False) for part in _by_state(small))]
    parts.sort(key=lambda part: -_size(part[0]))
    for (part, is_branch), spot in zip(parts, _divide(place, [_size(part) for part, _ in parts]), strict=True):
        roomy = spot.width >= _SMALLEST_FRAME[0] and spot.height >= _SMALLEST_FRAME[1]
        if is_branch and roomy and len(part) > 1:
            common = _common(part)
            yield Box(spot, _label(common, depth), "".join(common), _size(part), "", f"{len(part):,} images")
            width, height = spot.width - 2 * _PADDING, spot.height - HEADER - _PADDING
            yield from _fill(part, len(common), Rectangle(spot.x + _PADDING, spot.y + HEADER, width, height))
        else:
            alike = _by_state(part)
            for group, share in zip(alike, _divide(spot, list(map(_size, alike))), strict=True):
                yield _merged(group, depth, share)


def _merged(tiles: list[Tile], depth: int, place: Rectangle) -> Box:
    common, first = _common(tiles), tiles[0]
    if len(tiles) == 1:
        return Box(place, _label(common, depth), "".join(common), first.size, first.state, first.note)
    count = f"{len(tiles):,} images"
    return Box(place, _label(common, depth) or count, "".join(common), _size(tiles), first.state, count)


def _divide(place: Rectangle, sizes: Sequence[float]) -> list[Rectangle]:
    """The largest must be first. Below a billionth of it, rounding could leave a size no room at all."""
    areas = squarify.normalize_sizes([max(size, sizes[0] / 1e9) for size in sizes], place.width, place.height)
    return [Rectangle(each["x"], each["y"], each["dx"], each["dy"]) for each in squarify.squarify(areas, *place)]


def _by_state(tiles: list[Tile]) -> list[list[Tile]]:
    groups = defaultdict(list)
    for tile in tiles:
        groups[tile.state].append(tile)
    return sorted(groups.values(), key=_size, reverse=True)


def _common(tiles: list[Tile]) -> tuple[str, ...]:
    first, last = min(tile.path for tile in tiles), max(tile.path for tile in tiles)
    return first[: next((n for n, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))]


def _label(path: tuple[str, ...], depth: int) -> str:
    return "".join(path[depth:]).lstrip("/:@")


def _size(tiles: list[Tile]) -> float:
    return sum(tile.size for tile in tiles)
