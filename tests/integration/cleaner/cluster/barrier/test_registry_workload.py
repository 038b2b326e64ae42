"""Restarts, ReadOnly mode, the Maintenance condition and the list of replicas."""

import signal

import pytest

from lowtide.kube import Kube
from lowtide.workload import Workload, has_switch
from testbed.builders import images
from testbed.builders.objects import build, condition, virtual_disk
from testbed.servers.processes import wait_for
from testbed.servers.product import phase
from testbed.stand_ins.deployment import LABELS, RegistryDeployment, pod_on_the_volume

CACHING = pytest.mark.parametrize("registry", [{"cache": True}], indirect=True)
READ_ONLY = {"mode": "ReadOnly"}


@pytest.fixture
def workload(cluster, registry, lowtide):
    lowtide.config["registry"]["workload"] = "deployment/registry"
    with RegistryDeployment(cluster, registry) as workload:
        yield workload


def maintenance(workload):
    found = condition(workload.get(), "Maintenance")
    return found.get("status"), found.get("reason")


@CACHING
@pytest.mark.parametrize(("gc", "rollouts"), [({}, [False]), (READ_ONLY, [True, False])])
def test_an_image_that_is_pushed_again_pulls_despite_the_cache(registry, workload, scene, gc, rollouts):
    images.assert_pulls(registry, scene.garbage)
    scene.clean(gc=gc)
    scene.assert_cleaned()
    images.push(registry, scene.garbage, images.image(scene.garbage))
    images.assert_pulls(registry, scene.garbage)
    assert workload.rollouts == rollouts


def test_without_a_cache_there_is_no_restart_and_the_condition_follows_the_run(workload, scene):
    run = scene.start_draining()
    wait_for(lambda: maintenance(workload) == ("True", "Draining"), "the condition")
    scene.refused("LeaseHeld")
    assert maintenance(workload) == ("True", "Draining")
    scene.finish_draining()
    run.result().expect(0)
    assert (maintenance(workload), workload.rollouts) == (("False", "Succeeded"), [])


@CACHING
@pytest.mark.parametrize(("gc", "reason"), [({}, "RegistryCaches"), (READ_ONLY, "RegistryWritable")])
def test_a_cache_that_outlives_the_restart_is_refused(workload, scene, gc, reason):
    workload.keeps_cache = True
    scene.refused(reason, gc=gc)
    scene.assert_untouched()
    assert maintenance(workload) == ("False", "Refused")


@CACHING
@pytest.mark.parametrize("gc", [{}, READ_ONLY])
def test_a_pod_that_never_gets_ready_rolls_everything_back(workload, scene, gc):
    workload.becomes_ready = False
    assert "gc.restartTimeout" in scene.refused("RegistryNotReady", gc=gc | {"restartTimeout": "1s"})
    workload.assert_as_found()


@CACHING
@pytest.mark.parametrize("mode", ["ReadWriteOnce", "ReadWriteMany"])
def test_a_pod_on_another_node_ends_the_run_at_once_unless_the_volume_is_shared(api, workload, scene, mode):
    claim = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    api.create(build("v1", "PersistentVolumeClaim", "data", "lowtide", spec=claim))
    api.create(pod_on_the_volume("job").running())
    workload.node, workload.becomes_ready = "node-2", mode == "ReadWriteMany"
    if workload.becomes_ready:
        scene.clean(env={"POD_NAME": "job"})
    else:
        assert "node-2" in scene.refused("RegistryNotReady", env={"POD_NAME": "job"}, gc={"restartTimeout": "1h"})
        workload.assert_as_found()


@CACHING
def test_a_switch_that_is_reverted_before_the_move_leaves_no_stale_cache(api, registry, workload, proxy, scene):
    path = "/deployments/registry$"

    def has_checked_the_barrier():
        asked = [url for _, url in proxy.requests[begin:] if url.endswith("/registry") or "app%3Dregistry" in url]
        return ["/pods" in url for url in asked[-3:]] == [True, False, False]

    original, rolling = workload.get()["spec"]["template"], proxy.hang("app%3Dregistry", times=1)
    run = scene.start(gc=READ_ONLY, kubeconfig=proxy.kubeconfig)
    # Writing the condition reads the Deployment too, so the stepping starts after that.
    run.wait_until(lambda: rolling.hits and maintenance(workload) == ("True", "Sweeping"), "the rollout")
    begin, held = len(proxy.requests), proxy.hang(path, times=1)
    rolling.lift()
    while run.wait_until(lambda held=held: held.hits, "a look at the Deployment") and not has_checked_the_barrier():
        passing, held = held, proxy.hang(path, times=1)
        passing.lift()
    api.patch(workload.get(), {"spec": {"template": original}})
    wait_for(lambda: [p["metadata"]["name"] for p in api.list("Pod")] == ["registry-2"], "the writable Pod")
    images.assert_pulls(registry, scene.garbage)
    held.lift()
    run.result().expect(0)

    images.push(registry, scene.garbage, images.image(scene.garbage))
    registry.restart()
    images.assert_pulls(registry, scene.garbage)


@pytest.mark.parametrize("method", ["GET", "PATCH"])
def test_passing_api_errors_do_not_leave_the_registry_read_only(workload, proxy, scene, method):
    paused = proxy.hang("app%3Dregistry", times=1)
    run = scene.start(gc=READ_ONLY, kubeconfig=proxy.kubeconfig)
    run.wait_until(lambda: paused.hits and workload.rollouts, "the switch")
    fault = proxy.fail(r"/deployments/registry(\?|$)", status=503, method=method, times=2)
    paused.lift()
    run.wait()
    assert not workload.get()["metadata"].get("annotations") and fault.hits == 2
    workload.assert_as_found()
    scene.assert_cleaned()


@CACHING
def test_a_restart_whose_answer_was_lost_is_still_taken_back(workload, proxy, scene):
    workload.becomes_ready = False
    proxy.truncate(r"/deployments/registry\?", method="PATCH", times=1)
    scene.refused("RegistryNotReady", gc={"restartTimeout": "1s"}, kubeconfig=proxy.kubeconfig)
    assert not workload.get()["spec"]["template"]["metadata"].get("annotations")


@CACHING
def test_a_push_onto_the_stale_cache_of_a_killed_run_is_whole_after_the_next(registry, workload, proxy, scene):
    images.assert_pulls(registry, scene.garbage)
    restart = proxy.hang(r"/deployments/registry\?", method="PATCH")
    run = scene.start(gc={"leaseDuration": "3s"}, kubeconfig=proxy.kubeconfig)
    run.wait_until(lambda: restart.hits, "the restart")
    run.kill()
    again = scene.own("again")
    images.push(registry, again, images.image(scene.garbage))
    scene.clean(gc={"leaseDuration": "3s"})
    assert workload.rollouts == [False]
    images.assert_pulls(registry, again, scene.kept)


def test_a_registry_that_ignores_the_switch_is_refused(workload, scene):
    workload.obeys = False
    scene.refused("RegistryWritable", gc=READ_ONLY)
    workload.assert_as_found()


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_the_switch_is_taken_back_by_the_run_or_by_the_next(cluster, workload, scene, end):
    workload.becomes_ready = False
    run = scene.start(gc=READ_ONLY | {"leaseDuration": "3s"})
    run.wait_until(lambda: workload.rollouts, "the switch")
    run.signal(end)
    run.wait()
    if end == signal.SIGKILL:
        scene.clean()
    workload.assert_as_found()
    assert phase(cluster) is None


def test_the_record_follows_the_replicas_and_is_patched_only_on_change(api, workload, proxy, scene):
    def endpoint(number, **conditions):
        return {"addresses": [f"192.0.2.{number}"], "nodeName": f"node-{number}", "conditions": conditions}

    def shows(*expected):
        def shown():
            return [tuple(replica.values()) for replica in api.list("CleanupRun")[0]["status"].get("replicas", [])]

        wait_for(lambda: shown() == list(expected), f"the replicas {expected}")

    def patches():
        return sum(method == "PATCH" and "/cleanupruns/" in path for method, path in proxy.requests)

    # The URL does not name this Service, so nothing is sent to these addresses.
    api.create(build("v1", "Service", "registry", "lowtide", spec={"selector": LABELS, "ports": [{"port": 5000}]}))
    piece = build("discovery.k8s.io/v1", "EndpointSlice", "a", "lowtide", addressType="IPv4", endpoints=[endpoint(1)])
    api.create(piece.labelled({"kubernetes.io/service-name": "registry"}))
    scene.start_draining(kubeconfig=proxy.kubeconfig)
    shows(("192.0.2.1", "node-1", "Ready"))
    before = patches()

    api.patch(piece, {"metadata": {"annotations": {"changed": "nothing"}}})
    api.patch(piece, {"endpoints": [endpoint(1, terminating=True), endpoint(2, ready=False)]})
    shows(("192.0.2.1", "node-1", "Terminating"), ("192.0.2.2", "node-2", "NotReady"))
    assert patches() == before + 1
    api.delete(piece)
    shows()


@pytest.mark.parametrize(
    ("section", "named"), [({}, "registry.workload"), ({"workload": "deployment/registry"}, "exist")]
)
def test_read_only_mode_needs_the_workload(lowtide, scene, section, named):
    assert named in lowtide("gc", "auto-cleanup", gc=READ_ONLY, registry=section).expect(2).stderr


def test_a_run_that_is_refused_early_still_takes_a_dead_runs_switch_off(cluster, registry, workload, scene):
    Workload(Kube.connect("lowtide", file=cluster.kubeconfig), "deployment/registry").make_read_only("dead")
    (registry.root / "lowtide/runs/old").mkdir(parents=True)
    (registry.root / "lowtide/runs/old/journal.json.gz").write_text("damaged")
    scene.refused("RecordDamaged")
    assert not has_switch(workload.get())


def test_a_run_that_never_had_the_lock_leaves_the_switch(cluster, registry, workload, scene):
    Workload(Kube.connect("lowtide", file=cluster.kubeconfig), "deployment/registry").make_read_only("perhaps alive")
    (registry.root / "lowtide/lock").mkdir(parents=True)
    scene.refused("StorageNotWritable")
    assert has_switch(workload.get())


@CACHING
def test_a_stateful_set_is_restarted_unless_it_would_keep_its_pods(cluster, api, registry, lowtide, scene):
    lowtide.config["registry"]["workload"] = "statefulset/registry"
    with RegistryDeployment(cluster, registry, "StatefulSet") as workload:
        api.patch(workload.get(), {"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}})
        assert "updateStrategy" in scene.refused("RegistryNotReady", kubeconfig=cluster.kubeconfig)
        api.patch(workload.get(), {"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}})
        scene.clean(gc=READ_ONLY, kubeconfig=cluster.kubeconfig)
        assert (workload.rollouts, maintenance(workload)) == ([True, False], ("False", "Succeeded"))
    scene.assert_cleaned()


@CACHING
def test_the_restart_waits_for_a_disk_that_is_being_made_from_an_image(api, workload, scene):
    source = {"dataSource": {"objectRef": {"kind": "VirtualImage", "name": "kept"}}}
    disk = api.create(virtual_disk("root", "ObjectRef").with_(spec=source).provisioning())
    run = scene.start()
    assert scene.wait_until_named(run, "default/root") and not workload.rollouts
    api.put_status(disk, virtual_disk("root").ready()["status"])
    run.result().expect(0)
    assert workload.rollouts == [False]
