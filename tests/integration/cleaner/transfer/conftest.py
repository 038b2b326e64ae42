import itertools
import json

import pytest


@pytest.fixture
def transfer(lowtide, registry, tmp_path):
    """Runs a task as its Job would. `secrets` has each folder's keys. Returns the result, with the Job's `log`."""
    numbers = itertools.count()

    def run(task, *keep, secrets=None, **sections):
        (folder := tmp_path / f"job-{next(numbers)}").mkdir()
        for name, keys in (secrets or {}).items():
            (folder / name).mkdir()
            for key, value in keys.items():
                (folder / name / key).write_text(value)
        args = ("--secrets", folder, "--result", folder / "result", json.dumps(task), *keep)
        done = lowtide("transfer", *args, **sections)
        result = json.loads((folder / "result").read_text())
        done.expect(1 if "error" in result else 0)
        assert "unexpected" not in result.get("error", ""), done.stderr
        return result | {"log": done.stderr}

    return run


@pytest.fixture
def copy(transfer):
    """`after` is an earlier result."""

    def run(source, after=None, follow=True, to="datasets/a", secret=None, room=None, **options):
        task = {"type": "copy", "source": source, "repository": f"{to}/{source['name']}", "follow": follow}
        task["room"] = room
        return transfer(task | {"served": after and after["served"]}, secrets={"source": secret or {}}, **options)

    return run
