import gzip
import os

import pytest

from lowtide.errors import Refused
from lowtide_cleaner.quarantine.journal import Commit
from lowtide_cleaner.storage import records
from lowtide_cleaner.storage.filesystem import FilesystemStorage


class Names(records.Record):
    names: list[str]


def test_a_record_is_written_as_format_1_has_it(tmp_path):
    records.write_record(FilesystemStorage(tmp_path), "lowtide/commit.json", Commit(1.5, 2.5))
    assert (tmp_path / "lowtide/commit.json").read_text() == '{"version":1,"time":1.5,"keepUntil":2.5}'


def test_a_name_that_is_not_utf_8_survives(tmp_path):
    storage, record = FilesystemStorage(tmp_path), Names([os.fsdecode(b"caf\xe9")])
    records.write_record(storage, "lowtide/names.json.gz", record)
    assert records.read_record(storage, "lowtide/names.json.gz", Names) == record


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "RecordDamaged"),
        ("[]", "RecordDamaged"),
        ('{"time": 1, "keepUntil": 2}', "RecordDamaged"),
        ('{"version": 1, "time": 1}', "RecordDamaged"),
        ('{"version": 1, "time": "1", "keepUntil": 2}', "RecordDamaged"),
        ('{"version": 1, "time": NaN, "keepUntil": 2}', "RecordDamaged"),
        ('{"version": 1, "time": 1, "keepUntil": 1e30}', "RecordDamaged"),
        ('{"version": 2}', "NewerFormat"),
    ],
)
def test_a_record_that_does_not_fit_its_model_is_refused(tmp_path, text, reason):
    (storage := FilesystemStorage(tmp_path)).write("lowtide/commit.json.gz", gzip.compress(text.encode()))
    with pytest.raises(Refused) as refusal:
        records.read_record(storage, "lowtide/commit.json.gz", Commit)
    assert refusal.value.reason == reason
