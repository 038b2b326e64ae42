"""The page of `gc check --html`, and its treemap."""

from html.parser import HTMLParser
from itertools import combinations

import pytest

from lowtide.errors import LowtideError
from lowtide_cleaner.model.inventory import Damage
from lowtide_cleaner.planning.plan import make_plan
from lowtide_cleaner.planning.usage import Owner, Use
from lowtide_cleaner.report.page import write_page
from lowtide_cleaner.report.treemap import Rectangle, Tile, draw
from testbed.builders import images
from testbed.builders.inventories import Store
from testbed.builders.previews import look, store_of

APP, MULTI = images.image("app"), images.multi_arch("multi")


@pytest.mark.parametrize("largest", [1e3, 1e12, 1e18])
def test_a_few_bytes_beside_a_huge_image_get_their_tiles(largest):
    tiles = [Tile(("big",), largest, "a", ""), *(Tile((state,), 1 / 3, state, "") for state in "bcd")]
    boxes = draw(tiles, Rectangle(0, 0, 1166, 460))
    assert sorted(box.state for box in boxes) == list("abcd")
    assert all(box.place.width >= 0 and box.place.height >= 0 for box in boxes)


@pytest.mark.parametrize("repositories", [1, 300, 30_000])
def test_the_treemap_is_bounded_and_loses_nothing(repositories):
    tiles = [Tile((f"r{n % repositories}", f":{n}"), 1e9 / (n + 1), "ab"[n % 2], "") for n in range(30_000)]
    leaves = [box for box in draw(tiles, Rectangle(0, 0, 600, 300)) if box.state]
    assert 10 < len(leaves) < 400
    assert sum(box.size for box in leaves) == pytest.approx(sum(tile.size for tile in tiles))
    corners = [(x, y, x + width - 1e-6, y + height - 1e-6) for (x, y, width, height), *_ in leaves]
    assert all(a[0] >= 0 and a[1] >= 0 and a[2] <= 600 and a[3] <= 300 for a in corners)
    assert all(a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1] for a, b in combinations(corners, 2))


def parsed(file):
    """The page's elements and attributes, and its text."""
    parser, markup, text = HTMLParser(), set(), []
    parser.handle_starttag = lambda tag, attributes: markup.update([tag, *dict(attributes)])
    parser.handle_data = text.append
    parser.feed(file.read_text())
    return markup, "".join(text)


def test_names_stay_text(tmp_path):
    hostile = "</title></svg>\"'><script src=//x.invalid></script><img onerror=x>&amp;"
    owner = Owner(hostile, hostile, hostile + "\udcff\x1b")
    store = store_of({"app:v1": APP, "app:v2": MULTI})
    store.links |= {(hostile, kind, name): link for (_, kind, name), link in store.links.items()}
    found, storage = look(store, owner_of=lambda repository, tag: owner)
    found.usage.tags["app", "v1"] = [Use(owner, hostile)]
    found.plan = make_plan(found.inventory, found.usage, found.rules, store._stat)
    found.plan.damage.append(Damage(hostile, hostile))
    found.warnings.append(hostile)
    storage.location = hostile

    write_page(tmp_path / "page.html", found, storage)

    markup, text = parsed(tmp_path / "page.html")
    assert markup.isdisjoint({"script", "img", "src", "href", "onerror", "link"})
    assert f"{hostile}:v2" in text
    assert f"{hostile}\\udcff\\x1b ({hostile})" in text
    assert "default-src 'none'" in (tmp_path / "page.html").read_text()


def test_long_tables_are_cut_and_say_so(tmp_path):
    write_page(tmp_path / "page.html", *look(store_of({f"app:{n}": APP for n in range(2000)})))
    assert "the first 300 of 2,000" in parsed(tmp_path / "page.html")[1]
    assert (tmp_path / "page.html").stat().st_size < 60_000


def test_an_empty_store_has_a_page_and_a_bad_place_is_named(tmp_path, capsys):
    write_page("-", *look(Store()))
    assert "The store is empty" in capsys.readouterr().out
    with pytest.raises(LowtideError, match=r"Cannot write the page to .*missing"):
        write_page(tmp_path / "missing/page.html", *look(Store()))
