"""The page of `gc check --html`: one file with no script, which loads nothing."""

import base64
import hashlib
import html
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path

import click

from lowtide.errors import LowtideError
from lowtide.logs import printable
from lowtide.units import format_bytes, format_count, format_time
from lowtide_cleaner.explain.causes import Cause
from lowtide_cleaner.explain.listing import ListedImage, Listing
from lowtide_cleaner.explain.space import GROUPINGS, Space, measure
from lowtide_cleaner.gc.preview import Preview
from lowtide_cleaner.report.treemap import HEADER, Box, Rectangle, Tile, draw
from lowtide_cleaner.storage import Storage

# These and the canvas bound the page, whatever the store holds.
_OPEN_ROWS, _ROWS, _TEXT_LENGTH = 12, 300, 400
_CANVAS = Rectangle(0, 0, 1166, 460)
# Of the treemap's font, on the wide side.
_LETTER_WIDTH = 7.4

_OTHER = "other"
_STATES: dict[str, str] = {
    Cause.GARBAGE: "Would go",
    Cause.USE: "In use",
    Cause.RULE: "Kept by a rule",
    Cause.AGE: "Too young",
    Cause.UNMANAGED: "Not managed",
    Cause.DAMAGE: "Kept for damage",
    _OTHER: "Other",
}
_NUMBERS = {"Images", "Size", "Unique", "Shared", "Frees"}


def write_page(file: Path | str, found: Preview, storage: Storage) -> None:
    """`-` is standard output."""
    page = _page(Listing(found, storage), storage.location).encode()
    try:
        with click.open_file(str(file), "wb") as stream:
            stream.write(page)
            stream.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        fix = "Name a file that you can write, or give `--html -` for standard output."
        raise LowtideError(f"Cannot write the page to {file}: {error.strerror}. {fix}") from None


def tiles_of(listing: Listing, stored: int) -> list[Tile]:
    """Every stored byte once. What stays is split evenly among the images that keep it."""
    sizes, plan = listing.sizes, listing.found.plan
    keepers = Counter(digest for image in listing.images if not image.goes for digest in listing.blobs_of(image, set()))

    def tile(image: ListedImage) -> Tile:
        first, *rest = image.repository.split("/")
        path = (first, *(f"/{segment}" for segment in rest), image.name[len(image.repository) :])
        size = image.frees if image.goes else sum(sizes[d] / keepers[d] for d in listing.blobs_of(image, set()))
        # A rule may keep the tag of a manifest that is used by digest.
        state = Cause.USE if image.uses else image.cause
        return Tile(path, size, state if state in _STATES else _OTHER, image.reason)

    rest = stored - plan.bytes - sum(sizes[digest] for digest in keepers)
    return [
        *map(tile, listing.images),
        Tile(("(unused)",), plan.leftover_bytes.total(), Cause.GARBAGE, "unused blobs and abandoned uploads"),
        Tile(("(no image)",), rest, _OTHER, "blobs and uploads that are young, or that damage keeps"),
    ]


def _page(listing: Listing, location: str) -> str:
    found, style = listing.found, resources.files(__package__).joinpath("page.css").read_text()
    spaces = [measure(listing, by, found.inventory.repositories) for by in GROUPINGS]
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{style_hash}'; base-uri 'none'; form-action 'none'"
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Lowtide: {_text(location)}</title>\n<style>{style}</style>\n<main>",
        f"<h1>A run would free {format_bytes(found.plan.bytes)} of {format_bytes(spaces[0].stored)}</h1>",
        _note(f"Lowtide's preview of {location} at {format_time(time.time())}. Nothing was changed."),
        _figures(listing, spaces[0]),
        *(f'<section class="warning"><p>{_text(warning)}</p></section>' for warning in found.warnings[:_OPEN_ROWS]),
        _treemap(tiles_of(listing, spaces[0].stored)),
        _section("Damage", _table(("Path", "Problem"), found.plan.damage, "verify")) if found.plan.damage else "",
        _to_delete(listing),
        _staying(listing),
        *map(_groups, spaces),
        "</main>\n</html>\n",
    ]
    return "\n".join(parts)


def _figures(listing: Listing, space: Space) -> str:
    to_delete, capacity = sum(image.goes for image in listing.images), listing.found.capacity
    figures = {
        "Repositories": f"{len(space.groups):,}",
        "Images that stay": f"{len(listing.images) - to_delete:,}",
        "Images that go": f"{to_delete:,}",
        "Stored after a run": format_bytes(space.stored - space.reclaimable),
    }
    if capacity and capacity.total:
        figures["Free on the volume now"] = format_bytes(capacity.available)
    return f"<dl>{''.join(f'<div><dt>{name}</dt><dd>{value}</dd></div>' for name, value in figures.items())}</dl>"


def _treemap(tiles: list[Tile]) -> str:
    sizes = {state: sum(tile.size for tile in tiles if tile.state == state) for state in _STATES}
    legend = "".join(
        f'<li class="{state}">{_STATES[state]} <span class="faint">{format_bytes(size)}</span></li>'
        for state, size in sizes.items()
        if size > 0
    )
    if not legend:
        return _section("Where the space is", _note("The store is empty."))
    boxes = "\n".join("".join(_box(box)) for box in draw(tiles, _CANVAS))
    return _section(
        "Where the space is",
        f"<ul>{legend}</ul>",
        f'<svg viewBox="0 0 {_CANVAS.width} {_CANVAS.height}" role="img" aria-label="Treemap">{boxes}</svg>',
        _note("Point at a tile for its reason. A layer that stays is split evenly among the images that keep it."),
    )


def _box(box: Box) -> Iterator[str]:
    (x, y, width, height), size = box.place, format_bytes(box.size)
    tip = filter(None, (box.name, f"{size}, {_STATES[box.state].lower()}" if box.state else size, box.note))
    yield f'<g class="{box.state or "frame"}"><title>{"&#10;".join(map(_text, tip))}</title>'
    yield f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="3"/>'
    room, label = int((width - 8) / _LETTER_WIDTH), printable(box.label)
    if box.state:
        lines = [label, *[size] * (len(size) <= room)]
    else:
        lines = [both if len(both := f"{label} · {size}") <= room else label]
    for number, line in enumerate(lines):
        if room >= min(len(label), 5) and height >= HEADER + 15 * number:
            yield f'<text x="{x + 5:.1f}" y="{y + 14 + 15 * number:.1f}">{_text(line, room)}</text>'
    yield "</g>"


def _to_delete(listing: Listing) -> str:
    plan = listing.found.plan
    rows = [
        (image.name, str(image.owner or "-"), image.reason, format_bytes(image.bytes))
        for image in sorted(plan.candidates, key=lambda image: -image.bytes)
    ]
    leftovers = f"Unused blobs, abandoned uploads and stale links free {format_bytes(plan.leftover_bytes.total())}."
    return _section(
        "What would go, and why",
        _table(("Image", "Owner", "Why", "Frees"), rows, "gc check"),
        _note(leftovers) if plan.leftovers.total() else "",
    )


def _staying(listing: Listing) -> str:
    rows = [
        (image.name, image.reason, format_bytes(image.bytes), format_bytes(image.unique_bytes))
        for image in sorted(listing.images, key=lambda image: -image.bytes)
        if not image.goes
    ]
    return _section("What stays, and why", _table(("Image", "Why", "Size", "Unique"), rows, "ls"))


def _groups(space: Space) -> str:
    heading = (space.by.capitalize(), "Images", "Size", "Unique", "Shared", "Frees")
    rows = [
        (
            group.name + f" ({', '.join(group.sources)})" * bool(group.sources),
            f"{group.images:,}",
            *map(format_bytes, (group.bytes, group.unique, group.shared, group.frees)),
        )
        for group in space.groups
    ]
    source = "An image counts in its owner's namespace, else in those of its users."
    table = _table(heading, rows, f"du --by {space.by}")
    return _section(f"By {space.by}", table, _note(source) if space.by == "namespace" else "")


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]], command: str) -> str:
    """`command` prints the rows that don't fit."""

    def line(tag: str, cells: Sequence[str]) -> str:
        opening = [f'<{tag} class="number">' if name in _NUMBERS else f"<{tag}>" for name in heading]
        return (
            f"<tr>{''.join(f'{start}{_text(cell)}</{tag}>' for start, cell in zip(opening, cells, strict=True))}</tr>"
        )

    def table(part: Sequence[Sequence[str]]) -> str:
        return "\n".join(["<table>", line("th", heading), *(line("td", row) for row in part), "</table>"])

    parts = [table(rows[:_OPEN_ROWS]) if rows else _note("None.")]
    if more := rows[_OPEN_ROWS:_ROWS]:
        parts.append(f"<details><summary>{format_count(len(more), 'more row')}</summary>{table(more)}</details>")
    if len(rows) > _ROWS:
        parts.append(_note(f"These are the first {_ROWS} of {len(rows):,}. `lowtide {command}` prints all."))
    return "\n".join(parts)


def _section(title: str, *parts: str) -> str:
    return "\n".join([f"<section><h2>{title}</h2>", *parts, "</section>"])


def _note(text: str) -> str:
    return f'<p class="faint">{_text(text)}</p>'


def _text(text: str, length: int = _TEXT_LENGTH) -> str:
    """All that comes from the store or the cluster passes through here."""
    text = printable(text)
    return html.escape(text if len(text) <= length else f"{text[: length - 1]}…")
