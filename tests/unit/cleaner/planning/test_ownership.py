"""A repository that a Dataset shares with a user."""

import random

import pytest

from lowtide.profiles import load_profiles
from lowtide_cleaner.model.layout import MANIFEST, TAG
from lowtide_cleaner.model.receipts import receipt_for
from lowtide_cleaner.planning.ownership import Ownership, add_released
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.registry.repository import Document
from testbed.builders import images
from testbed.builders.inventories import Store, names

REPOSITORY, LET_GO = "datasets/ml/web", ("1", "2", "3")


def release(store, chance, seed, tag):
    """Pushes an image with what may be attached to it, now or earlier. Returns all those manifests."""
    image = chance.choice([images.image, images.multi_arch])(seed)
    pushed = [store.push(f"{REPOSITORY}:{tag}" if tag else REPOSITORY, image), *image.children]
    for subject in chance.sample(pushed, chance.randrange(len(pushed) + 1)):
        attached = [images.referrer(subject, number) for number in range(chance.randrange(3))]
        for count in range(1, len(attached) + 1):
            pushed.append(store.push(f"{REPOSITORY}:{images.referrer_tag(subject)}", images.index(*attached[:count])))
        signature = images.image(f"signature of {subject.digest}")
        pushed += [*attached, store.push(f"{REPOSITORY}:{images.referrer_tag(subject, '.sig')}", signature)]
    return pushed


def claim(store, manifest, tag):
    receipt = Document.of(receipt_for(manifest.digest, manifest.data, tag))
    return store.push(REPOSITORY, images.Manifest(receipt.data, receipt.media_type)).digest


def plan_for(store):
    [profile], usage = load_profiles(["datasets"]), Usage()
    add_released(usage, profile.kinds[0], "lowtide", [f"{REPOSITORY}:{tag}" for tag in LET_GO])
    return store.plan(judge=Ownership([profile], usage).judge)


@pytest.mark.parametrize("seed", range(50))
def test_all_that_a_dataset_copied_goes_with_its_attachments_and_nothing_else(seed):
    chance, store, copied = random.Random(seed), Store(), set()
    for number in range(6):
        is_copy = chance.random() < 0.5
        tag = chance.choice([*LET_GO, None] if is_copy else [*LET_GO, None, f"mine-{number}"])
        pushed = release(store, chance, f"{seed}/{number}", tag)
        if is_copy:
            # Attachments may be the user's, and then have no receipt.
            for manifest in pushed[0], *pushed[0].children, *chance.sample(pushed, len(pushed) // 2):
                copied.add(claim(store, manifest, tag if tag and manifest is pushed[0] else ""))
            copied.update(manifest.digest for manifest in pushed)

    plan = plan_for(store)

    assert names(plan.items, MANIFEST) == copied
    assert not plan.leftovers.total() and sum(image.bytes for image in plan.candidates) == plan.bytes


@pytest.mark.parametrize("given", [["1"], ["1", "2"]])
def test_a_tag_that_was_let_go_goes_only_from_the_image_that_the_dataset_gave_it_to(given):
    store, image = Store(), images.image("copy")
    for tag in "1", "2":
        store.push(f"{REPOSITORY}:{tag}", image)
    receipts = {claim(store, image, tag) for tag in given}

    plan = plan_for(store)

    assert names(plan.items, TAG) == set(given)
    assert names(plan.items, MANIFEST) == ({image.digest, *receipts} if "2" in given else set())
    assert not plan.leftovers.total()


def test_a_receipt_keeps_its_bytes_as_stored_ones_are_asked_for_by_digest():
    digest = images.digest_of(data := b'{"layers":[]}')
    assert Document.of(receipt_for(digest, data)).data.decode() == (
        '{"schemaVersion":2,"mediaType":"application/vnd.oci.image.index.v1+json",'
        '"artifactType":"application/vnd.lowtide.receipt.v1","manifests":[],'
        f'"subject":{{"mediaType":"application/vnd.oci.image.manifest.v1+json","digest":"{digest}","size":13}}}}'
    )
    assert Document.of(receipt_for(digest, data, "v1")).data.endswith(b'13},"annotations":{"lowtide.dev/tag":"v1"}}')
