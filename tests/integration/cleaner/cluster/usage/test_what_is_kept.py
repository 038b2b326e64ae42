"""Which images the cluster's objects keep, and what `gc check` says of the rest."""

import re

from lowtide.kube import PAGE_SIZE
from testbed.builders import images
from testbed.builders.objects import (
    WORKLOAD_KINDS,
    cluster_virtual_image,
    image_of,
    pod,
    uid,
    virtual_disk,
    virtual_image,
    workload,
)
from testbed.servers.product import LEASE


def make_ready(api, stored, reference=None):
    api.put_status(stored, virtual_image("").ready(reference and f"dvcr.invalid/{reference}")["status"])


def check(lowtide, **options):
    return lowtide("gc", "check", "-o", "json", **options).expect(0).json


def assert_only_these_go(scene, registry, lowtide, going, staying):
    scene.store(*(ref for ref in (*going, *staying) if not images.tag_link(registry.root, *images.split(ref)).exists()))
    planned = [f"{candidate['repository']}:{candidate['tag']}" for candidate in check(lowtide)["candidates"]]
    assert sorted(planned) == sorted([scene.garbage, *going])
    scene.clean()
    scene.assert_cleaned()
    images.assert_gone(registry, *going)
    images.assert_pulls(registry, *staying)


def test_the_images_of_deleted_objects_go(api, registry, controller, scene):
    kinds = (cluster_virtual_image, virtual_image)
    kept, gone = ([controller.provision(kind(f"{name}-{n}")) for n, kind in enumerate(kinds)] for name in "ab")
    for obj in gone:
        api.delete(obj)
    again = controller.provision(virtual_image("b-1"))

    result = scene.clean()

    assert (result["result"], result["damage"]) == ("Succeeded", [])
    images.assert_gone(registry, *map(image_of, gone))
    images.assert_pulls(registry, *map(image_of, [*kept, again]))
    assert registry.catalog() == ["cvi/a-0", "vi/default/a-1", "vi/default/b-1", "vi/default/kept"]


def test_a_uid_keeps_its_tag_in_a_repository_of_any_name(api, registry, lowtide, scene):
    long, snapshot = api.create(virtual_image("x" * 250)), api.create(cluster_virtual_image("snapshot"))
    make_ready(api, snapshot, f"vi/snapshot:{uid(snapshot)}")
    hashed = f"vi/default/{'x' * 100}-5f3a9c1e"
    make_ready(api, long, f"{hashed}:{uid(long)}")
    staying = [f"{hashed}:{uid(long)}", f"vi/snapshot:{uid(snapshot)}"]
    assert_only_these_go(scene, registry, lowtide, [f"{hashed}:earlier", "vi/snapshot:earlier"], staying)


def test_a_restored_object_keeps_its_repository_unless_it_is_ready_and_names_a_tag(api, registry, lowtide, scene):
    for obj in (
        virtual_image("new"),
        cluster_virtual_image("failed").failed(),
        virtual_disk("disk"),
        virtual_disk("y" * 250),
    ):
        api.create(obj)
    make_ready(api, api.create(virtual_image("silent")))
    make_ready(api, api.create(virtual_image("bare")), "vi/default/bare")
    make_ready(api, api.create(virtual_image("named")), "vi/default/named:old-uid")
    make_ready(api, api.create(cluster_virtual_image("legacy")), "cvi/legacy:latest")
    whole = ["vi/default/new", "cvi/failed", "vd/default/disk", "vi/default/silent", "vi/default/bare"]
    # Where the image of a ClusterVirtualImage is, if it was made from a snapshot.
    whole.append("vi/failed")
    whole.append(f"vd/default/{'y' * 100}-5f3a9c1e")
    staying = [f"{repository}:old-uid" for repository in whole] + ["vi/default/named:old-uid", "cvi/legacy:latest"]
    going = ["vi/default/named:older-uid", "cvi/legacy:other", "vi/elsewhere/new:old-uid", "vd/default/new:old-uid"]
    assert_only_these_go(scene, registry, lowtide, going, staying)


def test_a_staging_copy_goes_once_its_object_is_ready(api, registry, controller, lowtide, scene):
    def staged(state):
        claims = [virtual_image(f"{state}-{s.lower()}", storage=s) for s in ("PersistentVolumeClaim", "Kubernetes")]
        return [virtual_disk(f"{state}-disk"), *claims]

    ready = [controller.provision(obj) for obj in staged("ready")]
    waiting = [api.create(obj.with_(spec={"dataSource": {"type": "Upload"}})) for obj in staged("waiting")]
    for obj in waiting:
        api.wait(obj, lambda stored: stored.get("status", {}).get("phase") == "WaitForUserUpload", "the uploader")
    assert_only_these_go(scene, registry, lowtide, [*map(image_of, ready)], [*map(image_of, waiting)])


def test_every_core_workload_keeps_what_it_names(api, registry, lowtide, scene):
    staying = [f"cvi/{kind.lower()}:1" for kind in WORKLOAD_KINDS]
    for kind, reference in zip(WORKLOAD_KINDS, staying, strict=True):
        api.create(workload(kind, "user", f"another-name.invalid:5000/{reference}", namespace="team"))
    assert_only_these_go(scene, registry, lowtide, ["cvi/pod:2", "cvi/cronjob:2"], staying)


def test_a_reference_counts_in_any_field(api, registry, lowtide, scene):
    staying = [f"cvi/{place}:1" for place in ("init", "env", "args", "note")] + ["cvi/bare:latest"]
    running = images.write(registry.root, "cvi/running", images.multi_arch("running"))
    container = {
        "name": "init",
        "image": "dvcr.invalid/cvi/init:1",
        "args": ["--from=docker://dvcr.invalid/cvi/args:1"],
    }
    container["env"] = [{"name": "NEXT", "value": "dvcr.invalid/cvi/env:1"}]
    state = {"name": "main", "image": "x", "imageID": f"dvcr.invalid/{running}", "ready": True, "restartCount": 0}
    user = pod("user", "cvi/bare").annotated({"plan": '{"disk": "dvcr.invalid/cvi/note:1"}'})
    api.create(user.with_(spec={"initContainers": [container]}, status={"containerStatuses": [state]}))
    assert_only_these_go(scene, registry, lowtide, ["cvi/bare:1"], staying)
    images.assert_pulls(registry, running)


def test_a_reference_counts_beyond_the_first_page(api, registry, lowtide, scene):
    for number in range(PAGE_SIZE):
        api.create(workload("PodTemplate", f"filler-{number}"))
    api.create(workload("PodTemplate", "last", "dvcr.invalid/cvi/last:1"))
    assert_only_these_go(scene, registry, lowtide, [], ["cvi/last:1"])


def test_repositories_that_no_profile_manages_keep_their_images(registry, lowtide, scene):
    untagged = images.write(registry.root, "team/app", images.image("untagged"))
    assert_only_these_go(scene, registry, lowtide, [], ["team/app:1", "cvi-tools/app:1"])
    images.assert_pulls(registry, untagged)


def test_young_images_stay(registry, scene):
    images.age(registry.root, 7200)
    scene.store("cvi/young:1")
    scene.clean(gc={"minAge": "1h"})
    scene.assert_cleaned()
    images.assert_pulls(registry, "cvi/young:1")


def test_check_explains_the_plan_and_changes_nothing(api, registry, lowtide, proxy, scene):
    before = images.snapshot(registry.root, times=True)
    size = sum(images.image(scene.garbage).closure.values())

    table = lowtide("gc", "check", kubeconfig=proxy.kubeconfig).expect(0).stdout
    plan = check(lowtide, kubeconfig=proxy.kubeconfig)

    [candidate] = plan["candidates"]
    assert (candidate["repository"], candidate["tag"]) == images.split(scene.garbage)
    assert (candidate["digest"], candidate["bytes"]) == (images.image(scene.garbage).digest, size)
    assert (plan["reclaimableBytes"], plan["damage"]) == (size, [])
    assert re.search(r"KIND\s+NAMESPACE\s+NAME", table, re.IGNORECASE), table
    assert re.search(rf"VirtualImage\s+default\s+gone\s.*{re.escape(candidate['reason'])}", table), table
    assert "Use%" in table or "USE%" in table, table
    assert images.snapshot(registry.root, times=True) == before
    assert {method for method, _ in proxy.requests} == {"GET"}
    assert (api.find(LEASE), api.list("CleanupRun")) == (None, [])


def test_check_predicts_the_freed_bytes_and_a_second_run_finds_nothing(api, registry, lowtide, scene):
    with_kept, among_garbage = images.layer("kept", 5000), images.layer("garbage", 7000)
    images.push(registry, "team/app:1", images.image("app", base=[with_kept]))
    images.push(registry, "cvi/a:1", images.image("a", base=[with_kept, among_garbage]))
    images.push(registry, "cvi/b:1", images.multi_arch("b", base=[among_garbage]))
    images.write_blob(registry.root, images.layer("orphan"), "team/app")
    before = sum(images.stored_blobs(registry.root).values())

    predicted, result = check(lowtide)["reclaimableBytes"], scene.clean()

    assert predicted == result["freedBytes"] == before - sum(images.stored_blobs(registry.root).values())
    assert among_garbage.digest not in images.stored_blobs(registry.root)
    images.assert_pulls(registry, "team/app:1")
    assert check(lowtide)["reclaimableBytes"] == scene.clean()["freedBytes"] == 0


def test_damage_is_named_and_the_rest_is_cleaned(api, registry, scene):
    scene.store("cvi/broken:1")
    images.tag_link(registry.root, "cvi/broken", "1").write_bytes(b"")
    result = scene.clean(code=4)
    assert ["cvi/broken/_manifests/tags/1" in damage["path"] for damage in result["damage"]] == [True]
    assert api.list("CleanupRun")[0]["status"]["damageCount"] == 1
    scene.assert_cleaned()
    images.assert_pulls(registry, f"cvi/broken@{images.image('cvi/broken:1').digest}")
