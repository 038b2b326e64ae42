"""A real distribution registry on loopback, on a folder or on a bucket."""

import base64
import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import urllib3

from testbed.builders import images
from testbed.servers.certificates import self_signed
from testbed.servers.processes import Process, free_port, run
from testbed.servers.tools import tool

# The registry takes only bcrypt hashes, which the standard library can't make, so there is one password.
PASSWORD = "low-water-mark"
_PASSWORD_HASH = "$2b$04$LowtideTestbedSaltSale/CfTG/xJ8iPWGyQMerW/xVaPt4A87di"
# With S3, the registry redirects to the bucket.
_ONLY_REDIRECTS = urllib3.Retry(total=None, connect=False, read=False, other=0, redirect=1)

# Each test of a storage rule runs on all of these.
BACK_ENDS = ("filesystem", "s3")


class Registry:
    """`with Registry(root) as registry`. `auth=True` or a user's name asks for Basic auth with `PASSWORD`.

    `cache` is True for one in memory, or a `Redis`. Several registries on one root are replicas.
    Their own files go beside the root, never in it. `tls` is True, or a CA, a certificate and its key.
    """

    def __init__(
        self, root, cache=False, readonly=False, tls=False, auth=None, delete=True, bucket=None, ip="127.0.0.1"
    ):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self.storage = {"s3": bucket.config} if bucket else {"filesystem": {"rootdirectory": str(self.root)}}
        self.bucket, self.cache, self.readonly, self.delete = bucket, cache, readonly, delete
        port = free_port()
        self.host = f"{ip}:{port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.folder = self.root.with_name(f"{self.root.name}-server-{port}")
        self.folder.mkdir(exist_ok=True)
        self.config_file = self.folder / "registry.yaml"
        if tls is True:
            certificate, key = self_signed(self.folder)
            tls = certificate, certificate, key
        self.ca_file, self._certificate, self._key_file = tls or (None, None, None)
        self.username = "tester" if auth is True else auth
        self.password_file = self.folder / "password" if auth else None
        self._headers = {}
        logins = {}
        if auth:
            self.password_file.write_text(PASSWORD)
            (self.folder / "htpasswd").write_text(f"{self.username}:{_PASSWORD_HASH}\n")
            login = base64.b64encode(f"{self.username}:{PASSWORD}".encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
            logins[self.host] = {"auth": login}
        (self.folder / "config.json").write_text(json.dumps({"auths": logins}))
        self._http = urllib3.PoolManager(ca_certs=self.ca_file, maxsize=16, timeout=30, retries=_ONLY_REDIRECTS)
        self.process, self.env = None, {}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def stored_blobs(self):
        return self.bucket.stored_blobs() if self.bucket else images.stored_blobs(self.root)

    @contextmanager
    def writing(self):
        """A folder in the registry's layout. What the block puts there is in the store afterwards, as just written."""
        with tempfile.TemporaryDirectory(dir=self.folder) as draft:
            yield Path(draft)
            if self.bucket:
                self.bucket.upload(draft)
            else:
                shutil.copytree(draft, self.root, dirs_exist_ok=True, copy_function=shutil.copyfile)

    def start(self):
        self.config_file.write_text(json.dumps(self._config(), indent=2))
        command = [tool("docker-registry"), "serve", self.config_file]
        self.process = Process(command, self.folder / "registry.log", env={"OTEL_TRACES_EXPORTER": "none"} | self.env)
        self.process.wait_until(self._ready, "the registry is ready")
        return self

    def stop(self):
        if self.process:
            self.process.kill()
        self._http.clear()

    def restart(self, **settings):
        """At the same address, and with any of `cache`, `readonly`, `delete` and `env` changed."""
        self.stop()
        vars(self).update(settings)
        return self.start()

    def _config(self):
        storage = {
            **self.storage,
            "delete": {"enabled": self.delete},
            "maintenance": {"uploadpurging": {"enabled": False}, "readonly": {"enabled": self.readonly}},
        }
        config = {
            "version": "0.1",
            "log": {"level": "error"},
            "storage": storage,
            "http": {"addr": self.host, "secret": "testbed"},
            "compatibility": {"schema1": {"enabled": True}},
            "validation": {"disabled": True},
        }
        if self.cache:
            storage["cache"] = {"blobdescriptor": "inmemory" if self.cache is True else "redis"}
            config |= {} if self.cache is True else {"redis": self.cache.section}
        if self.ca_file:
            config["http"]["tls"] = {"certificate": str(self._certificate), "key": str(self._key_file)}
        if self.username:
            config["auth"] = {"htpasswd": {"realm": "testbed", "path": str(self.folder / "htpasswd")}}
        return config

    def _ready(self):
        try:
            return self.request("GET", "/v2/").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def request(self, method, path, body=None, headers=None):
        """The raw response to a path, or to a URL that this registry gave."""
        url = self.url + path.removeprefix(self.url)
        return self._http.request(method, url, body=body, headers=self._headers | (headers or {}))

    def catalog(self):
        repositories, path = [], "/v2/_catalog?n=1000"
        while path:
            response = self.request("GET", path)
            assert response.status == 200, response.data
            repositories += response.json()["repositories"] or []
            path = response.headers.get("Link", "").partition(">")[0].removeprefix("<")
        return repositories

    def tags(self, repository):
        response = self.request("GET", f"/v2/{repository}/tags/list")
        assert response.status in (200, 404), response.data
        return sorted(response.json().get("tags") or [])

    def crane(self, *args, check=True):
        env = {"DOCKER_CONFIG": self.folder, "SSL_CERT_FILE": self.ca_file or os.devnull}
        return run(tool("crane"), *args, env=env, check=check)
