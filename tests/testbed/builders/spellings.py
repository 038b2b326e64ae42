"""The ways in which real objects name an image, each with the stored tags that it must keep.

Each case has repositories of its own, so that one store and one cluster can hold them all.
"""

import base64
import gzip
import io
import json
import tarfile

HOST = "registry.invalid:5000"
# Each repository has these, the newest last. No case names the newest.
TAGS = ("3", "blue", "1.0.0", "1.0.0-slim", "1.4.2", "1.5.0-rc.1", "2.0.0_build.7", "v2.1.0", "3.0.0", "newest")


def b64(data):
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def _archive(text):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as tar:
        entry = tarfile.TarInfo("chart/values.yaml")
        entry.size = len(text)
        tar.addfile(entry, io.BytesIO(text.encode()))
    return file.getvalue()


def _helm_release(repository):
    release = {
        "config": {"image": {"repository": f"{HOST}/{repository}"}},
        "chart": {"metadata": {"appVersion": "1.0.0"}},
    }
    return b64(b64(gzip.compress(json.dumps(release).encode())))


def _wrapped(text):
    lines = base64.encodebytes(gzip.compress(text.encode())).decode().splitlines()
    return (
        "write_files:\n- encoding: gz+b64\n  content: |\n" + "".join(f"    {line}\n" for line in lines) + "  path: /a\n"
    )


# By stored repository: an object's spec, and the tags that it keeps.
CASES = {
    "ops/step": ({"steps": [{"image": f"{HOST}/ops/step:1.0.0"}]}, "1.0.0"),
    "ops/kv": ({"image": {"repository": f"{HOST}/ops/kv", "tag": "1.0.0"}, "replicas": 3}, "1.0.0"),
    "ops/parts": ({"registry": HOST, "project": "ops", "name": "parts", "version": "1.4.2"}, "1.4.2"),
    "ops/number": ({"repository": "ops/number", "tag": 3}, "3"),
    "ops/word": ({"source": f"{HOST}/ops/word", "colour": "blue", "count": "3"}, "blue"),
    "ops/variant": ({"image": "ops/variant", "version": "1.0.0", "flavour": "slim"}, "1.0.0 1.0.0-slim"),
    "ops/pinned": ({"images": [{"name": "base", "newName": f"{HOST}/ops/pinned", "newTag": "blue"}]}, "blue"),
    "ops/template": ({"image": f"{HOST}/ops/template:$(TAG)", "env": [{"name": "TAG", "value": "3"}]}, "3"),
    "ops/param": ({"image": "ops/param:$(params.v)", "params": [{"name": "v", "default": "1.0.0"}]}, "1.0.0"),
    "ops/fallback": ({"script": f"docker run {HOST}/ops/fallback:${{COLOUR:-blue}}"}, "blue"),
    "ops/node": ({"image": "ops/node:$(params.major)", "params": [{"name": "major", "default": "3"}]}, "3"),
    "ops/arg": ({"dockerfile": f"ARG MAJOR=3\nFROM {HOST}/ops/arg:${{MAJOR}}"}, "3"),
    "ops/patch": ({"image": "ops/patch", "patch": "- op: replace\n  path: /image/tag\n  value: 3"}, "3"),
    "ops/patches": ({"image": "ops/patches", "patches": [{"path": "/image/tag", "value": 3}]}, "3"),
    "ops/updated": ({"list": f"app={HOST}/ops/updated:~1.4,db=a/b"}, "1.4.2"),
    "ops/wildcard": ({"list": f"{HOST}/ops/wildcard:1.x"}, "1.4.2"),
    "istio/proxy": ({"hub": f"{HOST}/istio", "tag": "1.4.2"}, "1.4.2"),
    "kapp/bundle": ({"image": f"{HOST}/kapp/bundle", "semver": {"constraints": "<2.0.0"}}, "1.4.2"),
    "flux/policy": ({"image": f"{HOST}/flux/policy", "policy": {"semver": {"range": "1.x"}}}, "1.4.2"),
    "ops/flags": ({"args": ["--repo", "ops/flags", "--tag", "3", "--workers", "1"]}, "3"),
    "ops/script": ({"script": f"REPO={HOST}/ops/script\nTAG=3\ncrane pull $REPO:$TAG"}, "3"),
    "ops/keyed": ({"values": {"keyed": {"enabled": True, "tag": "blue"}}}, "blue"),
    "ops/mapped": ({"deployed": {"mapped": "blue"}}, "blue"),
    "flux/fixed": ({"url": f"oci://{HOST}/flux/fixed", "ref": {"tag": "1.0.0"}}, "1.0.0"),
    "flux/ranged": ({"url": f"oci://{HOST}/flux/ranged", "ref": {"semver": ">= 1.0.0, < 2"}}, "1.4.2"),
    "charts/shop": ({"chart": {"spec": {"chart": "shop", "version": "1.0.0"}}}, "1.0.0"),
    "charts/caret": ({"chart": "caret", "version": "^1.0"}, "1.4.2"),
    "charts/early": ({"chart": "early", "version": ">=1.0.0-0 <2.0.0-0"}, "1.5.0-rc.1"),
    "charts/built": ({"chart": "built", "version": "2.0.0+build.7"}, "2.0.0_build.7"),
    "charts/vee": ({"chart": "vee", "version": "2.1.0"}, "v2.1.0"),
    "charts/any": ({"chart": "any"}, "3 3.0.0"),
    "charts/argo": ({"source": {"repoURL": f"{HOST}/charts", "chart": "argo", "targetRevision": "1.*"}}, "1.4.2"),
    "charts/label": ({"labels": {"helm.sh/chart": "label-1.4.2"}}, "1.4.2"),
    "text/yaml": ({"values": f"image:\n  repository: {HOST}/text/yaml\n  tag: '3'\nreplicas: 1\n"}, "3"),
    "text/range": ({"values": "dependencies:\n- name: range\n  version: '>=1.0.0 <1.5.0' # ours\n"}, "1.4.2"),
    "text/list": ({"values": "chart: list\nversions: [1.0.0, 1.4.2]"}, "1.0.0 1.4.2"),
    "text/folded": ({"values": "chart: folded\nversion: >-\n  3\n"}, "3"),
    "text/flow": ({"values": "a: {chart: flow, version: ~1.0, b: 3}"}, "1.0.0"),
    "text/anchor": ({"values": "x: &v 1.0.0\nchart: anchor\nversion: *v\n{{ if .broken"}, "1.0.0"),
    "text/pairs": ({"values": "image: text/pairs\nenv:\n- name: IMAGE_TAG\n  value: 3\n"}, "3"),
    "text/toml": ({"config": '[image]\nrepository = "text/toml"\ntag = "3"\n'}, "3"),
    "text/json": ({"config": json.dumps({"a": json.dumps({"repository": "text/json", "tag": "blue"})})}, "blue"),
    "packed/short": ({"data": {"image": b64("packed/short"), "tag": b64("3")}}, "3"),
    "packed/helm": ({"data": {"release": _helm_release("packed/helm")}}, "1.0.0"),
    "packed/init": ({"userData": _wrapped(f"{list(range(99))}\nrun {HOST}/packed/init:blue")}, "blue"),
    "packed/tar": ({"chartContent": b64(_archive("image: packed/tar:1.4.2\n"))}, "1.4.2"),
    "hub/acme/backup": ({"image": "docker.io/acme/backup:1.0.0"}, "1.0.0"),
    "hub/library/busybox": ({"image": "busybox:3"}, "3"),
    "cache/docker.io/alpine": ({"image": "docker.io/library/alpine:3"}, "3"),
    "idle/count": ({"image": f"{HOST}/idle/count:unknown", "replicas": 3, "port": "3", "revision": "3"}, ""),
    "idle/other": ({"image": f"{HOST}/elsewhere/other:1.0.0"}, ""),
    "idle/plain": ({"name": "plain", "colour": "blue"}, ""),
}
