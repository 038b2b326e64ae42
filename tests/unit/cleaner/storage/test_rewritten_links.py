"""Before 3.1 the registry truncates a link and then writes it."""

import time

from lowtide_cleaner.model.layout import MANIFEST, Item
from lowtide_cleaner.storage import survey
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images

IMAGE = images.image("app")


def test_only_a_link_that_stays_empty_is_damage(tmp_path, monkeypatch):
    for name in ("first", "second", "damaged"):
        images.write(tmp_path, f"{name}:v1", IMAGE)
    first, second, damaged = (images.tag_link(tmp_path, name, "v1") for name in ("first", "second", "damaged"))
    first.write_text("")
    damaged.write_text("")
    monkeypatch.setattr(survey.time, "sleep", lambda _: (first.write_text(IMAGE.digest), second.write_text("")))

    inventory = survey.scan(FilesystemStorage(tmp_path))

    assert [tmp_path / found.path for found in inventory.damage] == [damaged]
    assert inventory.repositories["second"].anomalies.keep_all


def test_a_link_that_is_restored_over_one_being_written_is_young(tmp_path):
    images.write(tmp_path, "app", IMAGE)
    images.age(tmp_path, 7200)
    link, items = images.revision_link(tmp_path, "app", IMAGE), {0: Item(MANIFEST, "app", IMAGE.digest, 0)}
    quarantine = FilesystemStorage(tmp_path).quarantine("lowtide/runs/one/quarantine")
    quarantine.move_in(items, lambda: None, lambda _: None)

    link.parent.mkdir()
    with link.open("w") as file:
        quarantine.move_out(items, lambda: None)
        file.write(IMAGE.digest)

    assert link.read_text() == IMAGE.digest
    assert link.stat().st_mtime > time.time() - 3600
