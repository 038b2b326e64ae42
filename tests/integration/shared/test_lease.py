"""The Lease by itself, under the cleaner's rights."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lowtide import names
from lowtide.errors import Refused
from lowtide.kube import ApiError, Kube
from lowtide.lease import Lease, LeaseLost
from lowtide.window import Window
from testbed.servers.processes import wait_for
from testbed.servers.product import LEASE, phase


@pytest.fixture
def lease(proxy):
    made, kubeconfig = [], proxy.kubeconfig

    def make(holder, duration=3):
        made.append(Lease(Kube.connect(file=kubeconfig), holder, duration))
        return made[-1]

    yield make
    proxy.lift_all()
    for each in made:
        each.release()


def loss_of(lease):
    try:
        lease.check()
    except LeaseLost as error:
        return str(error)
    return None


def window(api):
    return Window.of(api.get(LEASE))


def wait_for_renewal(api):
    before = window(api).expires
    wait_for(lambda: window(api).expires > before, "a renewal")


def test_of_many_at_once_one_gets_it(api, lease):
    def attempt(contender):
        try:
            contender.acquire()
        except Refused as refusal:
            return str(refusal)
        return None

    with ThreadPoolExecutor(6) as pool:
        refusals = list(pool.map(attempt, [lease(f"run-{number}", 6) for number in range(6)]))
    winner = f"run-{refusals.index(None)}"
    assert window(api).holder == winner
    assert sum(f"held by {winner}" in refusal for refusal in filter(None, refusals)) == 5


def test_a_dead_holder_is_waited_out_and_its_phase_goes(cluster, api, lease):
    lease("dead", 2).take(None, {names.PHASE_ANNOTATION: "Draining", names.WAITING_ANNOTATION: "Pod default/build"})
    dead = window(api)
    lease("retry").acquire()
    taken = window(api)
    assert (taken.holder, taken.phase, taken.waiting_for) == ("retry", "Planning", "")
    assert taken.since >= dead.expires


def test_others_edits_and_lost_answers_cost_nothing(cluster, api, proxy, lease):
    (mine := lease("mine", 6)).acquire()
    api.patch(LEASE, {"metadata": {"annotations": {"example.com/note": "theirs"}}})
    fault = proxy.truncate("/leases/", method="PUT", skip=1, times=1)
    wait_for(lambda: fault.hits, "an answer to be lost")
    mine.annotate({names.PHASE_ANNOTATION: "Draining"})
    wait_for_renewal(api)
    assert (phase(cluster), loss_of(mine)) == ("Draining", None)
    mine.release()
    assert (phase(cluster), api.get(LEASE)["metadata"]["annotations"]) == (None, {"example.com/note": "theirs"})


@pytest.mark.parametrize("fault", ["fail", "hang"])
def test_a_holder_that_is_cut_off_has_given_up_when_another_takes_over(cluster, api, proxy, lease, fault):
    (mine := lease("mine")).acquire()
    cut = getattr(proxy, fault)("/leases/")
    wait_for(lambda: cut.hits, "a renewal to fail")
    other = Lease(Kube.connect(file=cluster.kubeconfig_for("lowtide-cleaner")), "other", 3)
    other.acquire()
    assert loss_of(mine)
    other.release()
    with pytest.raises(LeaseLost):
        mine.annotate({names.PHASE_ANNOTATION: "Sweeping"})


def test_a_deleted_lease_is_lost_and_not_made_again(api, lease):
    (mine := lease("mine")).acquire()
    api.delete(LEASE)
    assert "deleted" in wait_for(lambda: loss_of(mine), "the loss")
    mine.release()
    assert api.find(LEASE) is None


def test_release_does_not_wait_for_an_api_server_that_hangs(api, proxy, lease):
    (mine := lease("mine")).acquire()
    proxy.hang("/leases/")
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(mine.release).result(20)
        finally:
            proxy.lift_all()
    assert loss_of(mine)


def test_a_lease_that_was_taken_without_an_answer_is_released(cluster, proxy, lease):
    proxy.truncate("/leases", method="POST")
    with pytest.raises(ApiError):
        (mine := lease("mine", 60)).acquire()
    assert phase(cluster) == "Planning"
    mine.release()
    assert phase(cluster) is None
