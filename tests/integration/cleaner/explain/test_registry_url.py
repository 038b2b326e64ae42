"""Previews through the registry's API, from a workstation with no config."""

import json

import pytest

from testbed.builders import images, objects
from testbed.servers.receiver import Receiver
from testbed.servers.registry import BACK_ENDS, PASSWORD

POLICY = objects.build(
    "lowtide.dev/v1alpha1",
    "ImageLifecyclePolicy",
    "builds",
    "lowtide",
    spec={"repositories": ["shop/*"], "keepLast": 1},
)


@pytest.fixture
def shop(registry, api, tmp_path):
    """Four signed builds for two platforms, of which a Pod runs the first. Returns a file with a policy."""
    base = [images.layer("base", 5000)]
    for number in range(1, 5):
        build = images.multi_arch(f"build {number}", base=base, created=f"2026-01-0{number}T00:00:00Z")
        images.push(registry, f"shop/web:{number}", build)
        images.push(registry, f"shop/web:{images.referrer_tag(build, '.sig')}", images.image(f"signature {number}"))
    images.push(registry, "charts/till:1.0.0", images.chart("till", "1.0.0"))
    api.create(objects.pod("web", "hub.example.com/shop/web:1"))
    (file := tmp_path / "policy.yaml").write_text(json.dumps(POLICY))
    return file


@pytest.fixture
def view(cluster, registry, lowtide):
    def run(*args, url=registry.url, **env):
        env = {"DOCKER_CONFIG": registry.folder} | env
        return lowtide(*args, "--registry-url", url, config=None, kubeconfig=cluster.kubeconfig, env=env)

    return run


@pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
def test_it_agrees_with_the_storage_on_all_that_tags_lead_to(shop, registry, lowtide, view, tmp_path):
    for command, keys in (("du",), ("groups", "totals")), (("gc", "check"), ("candidates", "policies", "keptBy")):
        through_api, stored = (run(*command, "--policy", shop, "-o", "json").expect(0).json for run in (view, lowtide))
        assert [through_api[key] for key in keys] == [stored[key] for key in keys]
    assert [image["tag"] for image in stored["candidates"]][:2] == ["2", "3"]
    assert "no untagged manifests" in through_api["warnings"][0] and "push times" in through_api["warnings"][0]
    assert "used by Pod default/web" in view("why", "shop/web:1", "--policy", shop).expect(0).stdout
    view("gc", "check", "--policy", shop, "--html", page := tmp_path / "page.html").expect(0)
    assert "shop/web:2" in page.read_text() and "untagged manifests" in page.read_text()


def test_it_goes_by_the_installs_policies_or_before_any_by_the_crds(shop, api, registry, view):
    images.push(registry, "cvi/gone:1", images.image("gone"))
    api.create(POLICY)

    def going():
        listed = view("ls", "-o", "json").expect(0).json
        return {image["repository"] for image in listed["images"] if image["goes"]}, " ".join(listed["warnings"])

    repositories, warnings = going()
    assert repositories == {"cvi/gone", "shop/web"} and "the install in lowtide" in warnings
    api.delete("CronJob", "lowtide-cleaner", "lowtide")
    assert going()[0] == {"cvi/gone"}
    assert "shop/web:2" in view("gc", "check", "--policy", shop).expect(0).stdout


@pytest.mark.parametrize("registry", [{"tls": True, "auth": True}], indirect=True)
def test_the_users_own_login_and_ca_serve_and_a_lack_of_either_is_named(registry, lowtide, view, tmp_path):
    images.push(registry, "app:1", images.image("a"))
    assert "SSL_CERT_FILE" in view("du").expect(3).stderr
    assert "docker login" in view("du", SSL_CERT_FILE=registry.ca_file, DOCKER_CONFIG=tmp_path).expect(3).stderr
    assert "app" in view("du", SSL_CERT_FILE=registry.ca_file).expect(0).stdout

    elsewhere = ("du", "--registry-url", registry.url)
    assert (
        "without credentials"
        in lowtide(*elsewhere, registry={"url": "https://a.invalid"}, env={"HOME": tmp_path}).stderr
    )

    pull_secret = {"dockerConfigFile": str(registry.folder / "config.json"), "username": None, "passwordFile": None}
    assert PASSWORD not in lowtide("doctor", "--only", "registry", registry=pull_secret).expect(0).stdout


def test_without_a_cluster_it_lists_every_page_and_says_what_it_left_out(registry, lowtide, tmp_path):
    registry.restart(env={"REGISTRY_CATALOG_MAXENTRIES": 2})
    empty = lowtide("du", "--registry-url", registry.url, config=None, env={"KUBECONFIG": "", "HOME": tmp_path})
    assert "catalog shows no image" in empty.expect(0).stderr
    for number in range(5):
        images.write(registry.root, f"team/app{number}:1", images.image(number))
    images.write_blob(registry.root, images.layer("alone"), "only-layers")
    images.tag_link(registry.root, "team/app4", "1").write_text("")

    def run(*args):
        return lowtide(*args, "--registry-url", registry.url, config=None, env={"KUBECONFIG": "", "HOME": tmp_path})

    listed = run("ls", "-o", "json").expect(0).json
    assert [(image["repository"], image["pushed"]) for image in listed["images"]] == [
        (f"team/app{n}", None) for n in range(4)
    ]
    assert not listed["checkedCluster"] and "would not serve them: team/app4:1." in " ".join(listed["warnings"])
    assert "Kubernetes credentials" in run("gc", "check").expect(2).stderr


def test_a_token_goes_to_the_registry_alone_and_another_server_is_named(cluster, registry, view):
    images.push(registry, "app:1", images.image("a", created="2026-01-01T00:00:00Z"))

    def forward(request):
        answer = registry.request("GET", request.path, headers={"Accept": request.headers["Accept"] or "*/*"})
        return answer.status, {}, answer.data

    def guard(request):
        scope = "registry%3Acatalog%3A%2A" if "_catalog" in request.path else "repository%3Aapp%3Apull"
        if request.path.startswith("/token"):
            return 200, {}, json.dumps({"token": request.path.partition("scope=")[2]}).encode()
        if request.headers["Authorization"] != f"Bearer {scope}":
            return 401, {"WWW-Authenticate": f'Bearer realm="{front.url}/token",service="hub"'}, b""
        return (307, {"Location": bucket.url + request.path}, b"") if "/blobs/" in request.path else forward(request)

    with Receiver(guard) as front, Receiver(forward) as bucket:
        [image] = view("ls", "-o", "json", url=front.url).expect(0).json["images"]
        assert image["pushed"] == "2026-01-01T00:00:00Z"
        assert [request.headers["Authorization"] for request in bucket.requests] == [None]
        front.answer = lambda request: (200, {}, b"<html>Welcome</html>")
        assert "no list of repositories" in view("ls", url=front.url).expect(3).stderr
