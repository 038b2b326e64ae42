"""The page of `gc check --html`: one file with no script, which loads nothing."""

import base64
import hashlib
import time
from collections import Counter
from importlib import resources
from pathlib import Path

import click
import jinja2
from markupsafe import Markup

from lowtide.errors import LowtideError
from lowtide.logs import printable
from lowtide.units import format_bytes, format_count, format_time
from lowtide_cleaner.explain.causes import Cause
from lowtide_cleaner.explain.listing import ListedImage, Listing
from lowtide_cleaner.explain.space import GROUPINGS, measure
from lowtide_cleaner.gc.preview import Preview
from lowtide_cleaner.report.treemap import HEADER, Box, Rectangle, Tile, draw
from lowtide_cleaner.storage import Catalog

# These and the template's count of rows bound the page, whatever the store holds.
_TEXT_LENGTH = 400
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


def write_page(file: Path | str, found: Preview, storage: Catalog) -> None:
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
    package = resources.files(__package__)
    style = package.joinpath("page.css").read_text()
    spaces = [measure(listing, by, listing.found.inventory.repositories) for by in GROUPINGS]
    tiles = tiles_of(listing, spaces[0].stored)
    sizes = {state: sum(tile.size for tile in tiles if tile.state == state) for state in _STATES}
    templates = jinja2.Environment(autoescape=True, finalize=_text, undefined=jinja2.StrictUndefined)
    templates.keep_trailing_newline = True
    templates.filters |= {"bytes": format_bytes, "counted": format_count, "number": "{:,}".format}
    return templates.from_string(package.joinpath("page.html").read_text()).render(
        found=listing.found,
        images=listing.images,
        location=location,
        now=format_time(time.time()),
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        spaces=spaces,
        states=_STATES,
        legend={state: size for state, size in sizes.items() if size > 0},
        canvas=_CANVAS,
        boxes=[(box, _labels(box)) for box in draw(tiles, _CANVAS)],
    )


def _labels(box: Box) -> list[str]:
    """The lines of text that fit into it."""
    size, label, room = format_bytes(box.size), printable(box.label), int((box.place.width - 8) / _LETTER_WIDTH)
    if box.state:
        lines = [label, size] if len(size) <= room else [label]
    else:
        lines = [both if len(both := f"{label} · {size}") <= room else label]
    fitting = [line for number, line in enumerate(lines) if box.place.height >= HEADER + 15 * number]
    return [_cut(line, room) for line in fitting] if room >= min(len(label), 5) else []


def _text(value: object) -> str:
    """All that comes from the store or the cluster passes through here, and is then escaped."""
    return value if isinstance(value, Markup) else _cut(printable(str(value)), _TEXT_LENGTH)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
