"""A real Redis on loopback, as a registry's cache of blob descriptors."""

from pathlib import Path

import redis

from testbed.servers.processes import Process, free_port
from testbed.servers.tools import tool

PASSWORD, DB = "cache-pass-that-must-not-leak", 3


class Redis:
    """`lines` are more of its config file, and `flags` more of its command line."""

    def __init__(self, folder, *lines, password=PASSWORD, flags=()):
        self._folder, self.port, self._flags = Path(folder), free_port(), flags
        self.address = f"127.0.0.1:{self.port}"
        self._folder.mkdir(parents=True)
        own = [f"port {self.port}", "bind 127.0.0.1", f"dir {folder}", *[f"requirepass {password}"] * bool(password)]
        (self._folder / "redis.conf").write_text("\n".join([*own, *lines, ""]))
        (self._folder / "password").write_text(f"{password}\n")
        self.client = redis.Redis("127.0.0.1", self.port, db=DB if password else 0, password=password, retry=None)
        # The registry's section, for version 2 and for 3, and Lowtide's.
        self.section = {"addr": self.address, "addrs": [self.address], "db": DB, "password": password}
        self.config = {"addrs": [self.address], "db": DB, "passwordFile": str(self._folder / "password")}

    def __enter__(self):
        command = [tool("redis-server"), self._folder / "redis.conf", *self._flags]
        self.process = Process(command, self._folder / "redis.log")
        self.process.wait_until(self._ready, "Redis is up")
        return self

    def __exit__(self, *_):
        self.process.kill()

    def _ready(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False
