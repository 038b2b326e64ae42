"""Streaming a file into a real registry."""

import gzip
import random
import shutil

import pytest

from testbed.builders import images
from testbed.builders.datasets import file_source, image_source
from testbed.servers.certificates import self_signed
from testbed.servers.files import FileServer
from testbed.servers.registry import BACK_ENDS

MIB = 1 << 20
MODEL = random.Random(1).randbytes(3 * MIB)
COPY = "datasets/a/weights:latest"


@pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
def test_oras_pulls_it_and_it_is_fetched_once(registry, clients, files, copy):
    source = file_source("weights", files.serve("/v1/my%20model.bin", MODEL) + "?signature=signed-link", MODEL)

    result = copy(source)

    assert clients.pull_files(COPY) == {"my model.bin": MODEL} and result["served"]["bytes"] == len(MODEL)
    assert "signed-link" not in str(result) + registry.crane("manifest", clients.at(COPY)).stdout
    assert copy(source, result)["served"] == result["served"]
    assert copy(source, to="datasets/b")["served"]["digest"] == result["served"]["digest"]
    assert len(files.requests) == 1


def test_a_mismatch_publishes_nothing(registry, files, copy):
    failed = copy(file_source("weights", files.serve("/model.bin", MODEL), b"another"))
    assert images.digest_of(MODEL)[7:] in failed["error"] and failed["costly"]
    assert not list(registry.root.glob("**/data")) and not list(registry.root.glob("**/link"))


@pytest.mark.parametrize("files", [{}, {"etags": False}], indirect=True, ids=["etag", "no-validator"])
def test_a_refresh_follows_a_change_and_else_writes_nothing(registry, clients, files, copy, request):
    result = copy(source := file_source("weights", files.serve("/model.bin", MODEL)))
    stored = images.snapshot(registry.root, times=True)
    assert copy(source, result)["served"] == result["served"]
    assert images.snapshot(registry.root, times=True) == stored
    assert files.sent == len(MODEL) * (1 if "etag" in request.node.name else 2)

    files.serve("/model.bin", b"")
    assert copy(source, result, follow=False)["served"] == result["served"]
    assert copy(source, result)["served"]["digest"] != result["served"]["digest"]
    assert clients.pull_files(COPY) == {"model.bin": b""}


def test_a_lost_file_is_put_back_only_as_it_was(registry, clients, files, copy):
    result = copy(source := file_source("weights", files.serve("/model.bin", MODEL)))
    shutil.rmtree(images.blob_path(registry.root, images.digest_of(MODEL)).parent)
    files.serve("/model.bin", b"changed")
    failed = copy(source, result, follow=False)
    assert failed["damaged"] and "It has changed" in failed["error"]
    files.serve("/model.bin", MODEL)
    assert copy(source, result, follow=False)["repaired"] == 1
    assert clients.pull_files(COPY) == {"model.bin": MODEL}


@pytest.mark.parametrize("files", [{}, {"ranges": False}, {"etags": False}], indirect=True, ids=str)
def test_a_cut_download_is_never_pieced_together_from_two_versions(registry, clients, files, copy):
    source, changed = file_source("weights", files.serve("/model.bin", MODEL)), MODEL[::-1]
    files.cuts = [MIB + 5, 2 * MIB]
    assert "error" not in copy(source) and clients.pull_files(COPY) == {"model.bin": MODEL}

    files.cuts, before = [MIB], len(files.requests)
    files.intercept = lambda request: files.files.update(
        {"/model.bin": changed} if len(files.requests) > before + 1 else {}
    )
    assert "error" not in copy(source) and clients.pull_files(COPY) == {"model.bin": changed}


def test_the_bytes_stay_as_they_are_served_and_the_name_stays_in_its_folder(registry, clients, files, copy):
    packed = gzip.compress(MODEL)
    files.intercept = lambda request: (200, {"Content-Encoding": "gzip"}, packed)
    assert "error" not in copy(file_source("weights", f"{files.url}/a/%2e%2e", packed))
    assert clients.pull_files(COPY) == {"weights": packed}


def test_a_token_follows_a_redirect_only_on_its_own_host_and_is_never_quoted(registry, files, copy, tmp_path):
    certificate = self_signed(tmp_path)
    secret = {"token": "secret-token\n", "ca.crt": certificate[0].read_text()}
    with FileServer(tls=certificate) as hub:
        moves = {"/model.bin": "/v2/model.bin", "/v2/model.bin": files.serve("/cdn", MODEL), "/loop": "/loop"}

        def redirect(request):
            if request.path in moves:
                return 302, {"Location": moves[request.path]}, b""
            return 403, {}, str(request.headers).encode()

        hub.intercept = redirect
        problems = {"/model.bin": "redirects to plain HTTP", "/loop": "no end", "/private": "answered 403"}
        for path, problem in problems.items():
            failed = copy(file_source("weights", hub.url + path, secret="hub"), secret=secret)
            assert problem in failed["error"] and "secret-token" not in str(failed)
        assert "error" not in copy(file_source("weights", f"{hub.url}/model.bin", MODEL, "hub"), secret=secret)
    assert {headers["Authorization"] for _, _, headers in hub.requests} == {"Bearer secret-token"}
    assert {headers.get("Authorization") for _, _, headers in files.requests} == {None}


def test_a_file_that_does_not_fit_is_not_written_and_an_earlier_copy_is_served(registry, files, copy):
    source = file_source("weights", files.serve("/model.bin", MODEL))
    assert "It needs 3.0 MiB" in copy(source, room=MIB)["error"] and not list(registry.root.glob("**/data"))
    result = copy(source, room=4 * MIB)
    files.intercept = lambda request: None if request.path == "/gone" else (302, {"Location": "/gone"}, b"")
    failed = copy(source)
    assert "redirects to" in failed["error"] and failed["served"]["digest"] == result["served"]["digest"]
    assert "served" not in copy(file_source("weights", source["url"], b"another"))
    assert "served" not in copy(image_source("weights", files, "weights:latest"))
