"""Real S3 servers, garage and MinIO, on loopback, with dummy credentials."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import urllib3
from botocore.config import Config

from testbed.servers.processes import NO_AWS, Process, free_port, run
from testbed.servers.tools import tool

ACCESS_KEY, SECRET_KEY, REGION = "GK" + "0" * 24, "ab" * 32, "us-east-1"


class S3Server:
    def __init__(self, folder):
        # Tests also make clients in their own process.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(NO_AWS, no_proxy=f"127.0.0.1,{os.environ.get('no_proxy', '')}")
        self._folder, self.port = Path(folder), free_port()
        self._folder.mkdir(parents=True, exist_ok=True)
        self.url = f"http://127.0.0.1:{self.port}"
        options = Config(
            connect_timeout=5,
            read_timeout=60,
            max_pool_connections=16,
            request_checksum_calculation="when_required",
            s3={"addressing_style": "path"},
            proxies={},
        )
        self.client = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION).client(
            "s3", endpoint_url=self.url, config=options
        )

    def __exit__(self, *_):
        self.process.kill()

    def bucket(self, root="registry"):
        name = f"test-{os.urandom(6).hex()}"
        self.client.create_bucket(Bucket=name)
        return Bucket(self, name, root)


class Minio(S3Server):
    """It has versions, and lists multipart uploads in a way of its own."""

    def __enter__(self):
        login = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
        # As CI, it also takes a folder on the system's own disk.
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "1", "HOME": self._folder}
        command = [tool("minio"), "server", self._folder / "data", f"--address=127.0.0.1:{self.port}"]
        self.process = Process(command, self._folder / "minio.log", env=login | quiet)
        self.process.wait_until(self._ready, "MinIO is up")
        return self

    def restart(self):
        self.process.kill()
        self.__enter__()

    def _ready(self):
        try:
            return urllib3.request("GET", f"{self.url}/minio/health/cluster", timeout=5, retries=False).status == 200
        except urllib3.exceptions.HTTPError:
            return False


class Garage(S3Server):
    def __init__(self, folder):
        super().__init__(folder)
        port = self.port
        self._admin_address = f"127.0.0.1:{free_port()}"
        rpc = f"127.0.0.1:{free_port()}"
        self._config = self._folder / "garage.toml"
        self._config.write_text(
            f'metadata_dir = "{self._folder}/meta"\ndata_dir = "{self._folder}/data"\ndb_engine = "lmdb"\n'
            f'replication_factor = 1\nrpc_bind_addr = "{rpc}"\nrpc_public_addr = "{rpc}"\nrpc_secret = "{"0" * 64}"\n'
            f'[s3_api]\ns3_region = "{REGION}"\napi_bind_addr = "127.0.0.1:{port}"\n'
            f'[admin]\napi_bind_addr = "{self._admin_address}"\n'
        )

    def __enter__(self):
        is_new = not (self._folder / "meta").exists()
        command = [tool("garage"), "--config", self._config, "server"]
        self.process = Process(command, self._folder / "garage.log", env={"RUST_LOG": "garage=warn"})
        try:
            self.process.wait_until(lambda: not self._admin("status", check=False).returncode, "garage is up")
            if is_new:
                self._set_up()
        except BaseException:
            self.process.kill()
            raise
        return self

    def set_quota(self, bucket, size):
        self._admin("bucket", "set-quotas", self._id_of(bucket), "--max-size", str(size))

    def _id_of(self, bucket):
        return next(
            line.split()[0] for line in self._admin("bucket", "list").stdout.splitlines() if bucket.name in line
        )

    def requests(self):
        """How many S3 requests it has answered."""
        metrics = urllib3.request("GET", f"http://{self._admin_address}/metrics", timeout=30).data.decode()
        return round(sum(map(float, re.findall(r"^api_s3_request_counter\S* (\S+)", metrics, re.MULTILINE))))

    def _set_up(self):
        node = self._admin("node", "id", "--quiet").stdout.partition("@")[0]
        self._admin("layout", "assign", "--zone", "test", "--capacity", "10G", node)
        self._admin("layout", "apply", "--version", "1")
        self._admin("key", "import", "--yes", ACCESS_KEY, SECRET_KEY)
        self._admin("key", "allow", "--create-bucket", ACCESS_KEY)

    def _admin(self, *args, check=True):
        return run(tool("garage"), "--config", self._config, *args, check=check)


class Bucket:
    """Keys are relative to the registry's root directory."""

    def __init__(self, server, name, root):
        self.client, self.name, self.prefix = server.client, name, f"{root}/" if root else ""
        # The `storage.s3` section, for the registry and for Lowtide alike.
        self.config = {
            "bucket": name,
            "rootdirectory": f"/{root}",
            "region": REGION,
            "regionendpoint": server.url,
            "forcepathstyle": True,
            "secure": False,
            "accesskey": ACCESS_KEY,
            "secretkey": SECRET_KEY,
        }

    def put(self, key, data):
        self.client.put_object(
            Bucket=self.name, Key=self.prefix + key, Body=data, ContentType="application/octet-stream"
        )

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=self.prefix + key)["Body"].read()

    def delete(self, keys):
        if objects := [{"Key": self.prefix + key} for key in keys]:
            self.client.delete_objects(Bucket=self.name, Delete={"Objects": objects})

    def download(self, folder):
        for key in self.entries():
            (path := Path(folder, key)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.get(key))

    def upload(self, folder):
        """All files in a folder, such as one that `images.write` has filled."""
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda path: self.put(str(path.relative_to(folder)), path.read_bytes()), files))

    def entries(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=self.prefix + prefix)
        return {entry["Key"].removeprefix(self.prefix): entry for page in pages for entry in page.get("Contents", [])}

    def snapshot(self, prefix=""):
        """Each key's ETag."""
        return {key: entry["ETag"] for key, entry in self.entries(prefix).items()}

    def leftovers(self):
        """Our own keys, less the records of what was removed, which are meant to stay."""
        return [key for key in self.entries("lowtide/") if not key.startswith("lowtide/removed/")]

    def stored_blobs(self):
        entries = self.entries("docker/registry/v2/blobs/").items()
        return {f"sha256:{key.split('/')[-2]}": entry["Size"] for key, entry in entries if key.endswith("/data")}

    def multipart_uploads(self):
        return self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
