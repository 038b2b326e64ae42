import pytest

from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.quarantine.expiry import Hold, due
from lowtide_cleaner.quarantine.journal import Commit
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from lowtide_cleaner.storage.history import History
from lowtide_cleaner.storage.records import HISTORY
from testbed.builders import images
from testbed.builders.inventories import Store

DAY = 86400
# It is day 10. Each holds 100 bytes.
HOLDS = [
    Hold(name, Commit(start * DAY, end * DAY), 100)
    for name, start, end in [("long", 1, 30), ("ended", 6, 9), ("recent", 9, 12), ("own", 10.1, 13.1)]
]


@pytest.mark.parametrize(
    ("window", "excess", "freed"),
    [
        ("auto", -1, "ended"),
        ("auto", 100, "ended"),
        ("auto", 101, "long ended"),
        ("auto", 301, "long ended recent own"),
        (None, 999, "ended"),
        (20 * DAY, 999, "ended"),
        (2 * DAY, 0, "long ended"),
        (1, 0, "long ended recent"),
        (0, 0, "long ended recent own"),
    ],
)
def test_what_is_due(window, excess, freed):
    assert due(HOLDS, window, 10 * DAY, excess) == freed.split()


@pytest.mark.parametrize(("gap", "last_use"), [(DAY / 2, 0), (DAY, 0), (7 * DAY, 6 * DAY)])
def test_only_a_day_of_the_gap_after_the_last_sighting_counts_as_unused(tmp_path, gap, last_use):
    storage, start = FilesystemStorage(tmp_path), 1000 * DAY

    def run(now, used):
        history = History(storage)
        history.take_in(Inventory(blobs={"digest"}), {}, now, 0)
        history.note_used({"app": used}, now)
        assert history.save()
        return history.used["app"]["digest"] - start

    run(start, ["digest"])
    assert [run(start + gap * number, []) for number in (1, 2)] == [last_use] * 2


@pytest.mark.parametrize("content", [b"", b"junk"])
def test_with_a_damaged_history_every_image_counts_as_just_used(tmp_path, content):
    storage, store = FilesystemStorage(tmp_path), Store()
    image = store.push("app:v1", images.image("app"))
    storage.write(HISTORY, content)
    history = History(storage)
    history.take_in(store.inventory(), {}, 5.0, 0)
    assert history.used == {"app": {image.digest: 5.0}}
