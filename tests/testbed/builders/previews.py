"""Previews of stores that are plain data."""

from types import SimpleNamespace

from lowtide_cleaner.gc.preview import Preview
from lowtide_cleaner.planning.plan import make_plan
from lowtide_cleaner.planning.rules import Rules
from testbed.builders.inventories import CUTOFF, Store, delete_unused, usage_of


def look(store, *used, judge=delete_unused, only_with_data=False, **rules):
    inventory = store.inventory()
    usage, rules = usage_of(inventory, *used), Rules(judge, CUTOFF, **rules)
    storage = SimpleNamespace(location="/store", stat_blobs=lambda digests, _: store._stat(digests))
    plan = make_plan(inventory, usage, rules, store._stat, only_with_data)
    return Preview(inventory, usage, rules, plan, []), storage


def store_of(pushed):
    store = Store()
    for reference, manifest in pushed.items():
        store.push(reference, manifest)
    return store
