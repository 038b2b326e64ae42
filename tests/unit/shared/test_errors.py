from lowtide.errors import Reason
from testbed import PROJECT


def test_the_runbook_has_every_refusal():
    runbook = (PROJECT / "docs/runbook.md").read_text()
    assert [reason for reason in Reason if f"`{reason}`" not in runbook] == []
