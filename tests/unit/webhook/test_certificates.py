from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from lowtide_webhook.certificates import OVERLAP, issuer, read_all, renewed

NOW = datetime(2027, 1, 1, tzinfo=UTC)
HOST = "lowtide-webhook.lowtide.svc"
SERVICE = x509.DNSName(HOST)


def chain_length(pems, name=SERVICE, now=NOW):
    store = Store(x509.load_pem_x509_certificates(pems["ca.crt"]))
    verifier = PolicyBuilder().store(store).time(now).build_server_verifier(name)
    return len(verifier.verify(x509.load_pem_x509_certificate(pems["tls.crt"]), []))


def changed(before, after):
    return {key for key in after if before.get(key) != after[key]}


def test_a_good_certificate_stays():
    pems = renewed({}, HOST, NOW)
    assert chain_length(pems) == 2
    assert renewed(pems, HOST, NOW + timedelta(days=200)) == pems


@pytest.mark.parametrize(("days", "keys"), [(250, 2), (400, 2), (3000, 4), (4000, 4)])
def test_ageing_renews_the_leaf_under_the_same_ca_until_that_ages_too(days, keys):
    pems, later = renewed({}, HOST, NOW), NOW + timedelta(days=days)
    after = renewed(pems, HOST, later)
    assert len(changed(pems, after)) == keys
    assert chain_length(after, now=later) == 2


def test_an_ageing_ca_is_replaced_in_steps_that_each_accept_the_leaf_before():
    now = NOW + timedelta(days=2440)
    old = renewed(renewed({}, HOST, NOW), HOST, now - timedelta(days=30))
    announced = renewed(old, HOST, now)
    assert changed(old, announced) == {"ca.crt", "ca.key"}
    new_ca, old_ca = read_all(announced["ca.crt"])
    assert renewed(announced, HOST, now + timedelta(days=1), [old_ca]) == announced

    switched = renewed(announced, HOST, now, [old_ca, new_ca])
    assert changed(announced, switched) == {"tls.crt", "tls.key"}
    assert issuer(read_all(switched["tls.crt"])[0], switched["ca.crt"], now) == new_ca
    assert renewed(switched, HOST, now + OVERLAP / 2) == switched

    done = renewed(switched, HOST, now + OVERLAP)
    assert (changed(switched, done), read_all(done["ca.crt"])) == ({"ca.crt"}, [new_ca])
    assert [chain_length(pems, now=now) for pems in (announced, switched, done)] == [2, 2, 2]


def test_replicas_with_different_names_settle_on_one_certificate():
    both = renewed(renewed({}, HOST, NOW), "127.0.0.1", NOW)
    assert renewed(both, HOST, NOW) == both
    assert chain_length(both) == chain_length(both, x509.IPAddress(ip_address("127.0.0.1"))) == 2


@pytest.mark.parametrize("key", ["ca.crt", "ca.key", "tls.crt", "tls.key"])
@pytest.mark.parametrize("foreign", [False, True])
def test_a_damaged_secret_is_repaired(key, foreign):
    damaged = renewed({}, HOST, NOW) | {key: renewed({}, HOST, NOW)[key] if foreign else b"junk"}
    repaired = renewed(damaged, HOST, NOW)
    assert key in changed(damaged, repaired)
    assert chain_length(repaired) == 2
