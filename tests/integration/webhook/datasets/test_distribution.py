"""Handing a Dataset to nodes, which are only objects here, and to a stand-in for Dragonfly."""

from testbed.builders import images, objects
from testbed.builders.datasets import dataset, file_source, image_source, node, problem
from testbed.servers.processes import wait_for

BASE = [images.layer("base")]
ONE, TWO, OTHER = (images.image(seed, base=BASE) for seed in ("one", "two", "other"))
GPU = {"selector": {"matchLabels": {"gpu": "true"}}, "maxParallel": 2}
BOTH = {"seed-0", "seed-1"}


def test_selected_nodes_pull_a_few_at_a_time_and_new_ones_too(
    api, upstream, files, config, jobs, start_controller, wait
):
    config["datasets"] |= {"pullHost": "registry.example.com", "pullSecret": "pull"}
    images.push(upstream, "web:1", ONE)
    for name in "abc":
        api.create(node(name, gpu="true"))
    api.create(node("cpu"))
    api.create(node("down", ready=False, gpu="true"))
    controller, jobs.held = start_controller(), {"pull"}
    sources = image_source("web", upstream, "web:1"), file_source("model", files.serve("/model", b"model"))
    obj = wait(api.create(dataset("ml", *sources, nodes=GPU)), "Provisioning", lambda o: o["status"].get("nodesReady"))

    def pulling():
        return [pod for pod in api.list("Pod") if pod["spec"].get("nodeName")]

    first, _ = wait_for(lambda: len(found := pulling()) >= 2 and found, "two Pods")
    assert first["spec"]["imagePullSecrets"] == [{"name": "pull"}] and "volumes" not in first["spec"]
    jobs.held, jobs.failing_nodes = set(), {"a"}
    stored = wait(obj, "Degraded", lambda found: found["status"]["nodesReady"] == "2/3")
    assert "Node a: ErrImagePull: no such host. Check datasets.pullHost" in problem(stored) and not objects.is_ready(
        stored
    )
    jobs.failing_nodes = set()
    wait(obj)

    # Neither a restart nor a node that comes back under its name makes the others pull again.
    controller.restart()
    api.delete("Node", "b")
    api.create(node("b", gpu="true"))
    api.patch(api.get("Node", "cpu"), {"metadata": {"labels": {"gpu": "true"}}})
    wait_for(lambda: len(jobs.pulls) == 5 and not api.list("Pod"), "the new nodes to pull")
    wait(obj, condition=lambda found: found["status"]["nodesReady"] == "4/4")
    image = ["registry.example.com/datasets/ml/web:1"]
    assert sorted(jobs.pulls) == [(name, image) for name in ("a", "b", "b", "c", "cpu")]


def test_dragonfly_follows_a_dataset_and_keeps_what_another_needs(api, upstream, dragonfly, start_controller, wait):
    images.push(upstream, "web:1", ONE)
    images.push(upstream, "other:1", OTHER)
    start_controller()
    web, other = (
        api.create(dataset(name, image_source(name, upstream, f"{name}:1"), dragonfly={})) for name in ("web", "other")
    )
    wait(web), wait(other)
    assert dragonfly.holds(ONE) == dragonfly.holds(OTHER) == BOTH

    images.push(upstream, "web:1", TWO)
    dragonfly.peers["seed-0"].remove(OTHER.layers[1].digest[7:])
    for obj in web, other:
        api.patch(obj, {"metadata": {"annotations": {"lowtide.dev/refresh": "1"}}})
    wait_for(
        lambda: dragonfly.holds(TWO) == dragonfly.holds(OTHER) == BOTH and not dragonfly.holds(ONE), "the move", 90
    )

    api.delete(web)
    wait_for(lambda: not api.find(web), "the purge", 90)
    assert dragonfly.peers["seed-0"] == {blob.digest[7:] for blob in OTHER.blobs}


def test_a_dead_dragonfly_holds_a_deletion_up_only_so_long(api, upstream, dragonfly, config, start_controller, wait):
    config["datasets"]["dragonfly"]["purgeTimeout"] = "5s"
    images.push(upstream, "web:1", ONE)
    start_controller()
    obj = wait(api.create(dataset("web", image_source("web", upstream, "web:1"), dragonfly={})))
    dragonfly.is_down = True

    api.delete(obj)

    wait_for(lambda: not api.find(obj), "the finalizer to go", 90)
    wait_for(lambda: "PurgeAbandoned" in [event["reason"] for event in api.list("Event")], "the warning")
    assert dragonfly.holds(ONE) == BOTH and not api.list("Job")
