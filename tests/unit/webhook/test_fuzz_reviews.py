"""Reviews that no API server would send."""

import logging
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from lowtide.profiles import load_profiles
from lowtide.window import Window
from lowtide_webhook import decisions
from lowtide_webhook.app import REVIEW, create_app

WORDS = st.sampled_from(["metadata", "spec", "status", "labels", "annotations", "conditions", "name", "\ud800", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
RESOURCES = [
    {"group": "", "resource": "pods"},
    {"group": "virtualization.deckhouse.io", "resource": "virtualimages"},
]
REQUESTS = st.fixed_dictionaries(
    {
        "uid": WORDS | VALUES,
        "operation": st.sampled_from(["CREATE", "UPDATE"]) | VALUES,
        "resource": st.sampled_from(RESOURCES) | VALUES,
    },
    optional=dict.fromkeys(["object", "oldObject", "subResource", "userInfo", "dryRun"], VALUES),
)


def test_any_review_is_answered_or_is_a_400(caplog):
    # pytest-xdist cannot report a captured line that holds a lone surrogate.
    caplog.set_level(logging.CRITICAL, "lowtide_webhook.app")
    window = Window(holder="job", phase="Sweeping", expires=60)
    lease = SimpleNamespace(window=window, now=lambda: 0.0, is_current=lambda: True)
    app = create_app(decisions.Scope(load_profiles(["deckhouse"]), "lowtide"), lease, [].append, CollectorRegistry())

    @settings(max_examples=150, derandomize=True, database=None, deadline=None)
    @given(st.sampled_from(["/mutate", "/validate"]), REQUESTS)
    def check(path, request):
        answer = app.test_client().post(path, json=REVIEW | {"request": request})
        assert answer.status_code == 400 or answer.json["response"]["uid"] == request["uid"]

    check()
