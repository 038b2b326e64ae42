"""Runs Lowtide's own two programs as processes, under the shipped RBAC."""

import base64
import json
import re
import ssl
from dataclasses import dataclass
from pathlib import Path

import urllib3
import yaml

from testbed.builders.objects import merged, pod
from testbed.servers.cluster import NAMESPACE
from testbed.servers.forks import Fork
from testbed.servers.processes import Process, free_port
from testbed.servers.tools import LOWTIDE, LOWTIDE_WEBHOOK

LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/lowtide-maintenance"


def config_for(registry=None):
    """A config in which no time protects anything: nothing is too young, lingers or is held. Settling is short."""
    gc = {"minAge": "0s", "settle": "200ms", "undoWindow": "0s", "keepAfterUse": "0s"}
    config = {"namespace": NAMESPACE, "profiles": ["deckhouse"], "gc": gc}
    if registry:
        access = {"caFile": registry.ca_file, "username": registry.username, "passwordFile": registry.password_file}
        config["registry"] = {
            "url": registry.url,
            "storage": registry.storage,
            **{key: str(value) for key, value in access.items() if value},
        }
    return config


def phase(cluster):
    """The phase on the Lease, or None if nobody holds it."""
    lease = cluster.api.find(LEASE)
    held = lease and lease["spec"].get("holderIdentity")
    return lease["metadata"].get("annotations", {}).get("lowtide.dev/phase") if held else None


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout.strip(), f"No result on stdout: {self}"
        return json.loads(self.stdout)

    def expect(self, code=0):
        assert self.code == code, f"Exit code {self.code}, not {code}:\n{self.stdout}{self.stderr}"
        assert "Traceback" not in self.stderr, self.stderr
        return self


class Command(Process):
    """A `lowtide` command under way. Its `output` is its stderr so far."""

    def __init__(self, args, folder, program=(LOWTIDE,), **options):
        self._stdout = folder / "stdout"
        super().__init__([*program, *args], folder / "stderr", stdout=self._stdout, **options)

    def result(self, timeout=120):
        return Result(self.wait(timeout), self._stdout.read_text(), self.output)


class ForkedCommand(Command):
    def _start(self, env, stdout, input, cwd):
        return Fork(self.command, env, stdout.parent, input)


class Lowtide:
    """The CLI: `lowtide("gc", "check", "-o", "json").expect(0).json`, or `lowtide.start(…)` for the background.

    The config reaches it by LOWTIDE_CONFIG. Change `.config` for all later commands, or pass sections for
    one, as in `gc={"minAge": "1h"}`. `config=None` runs without one. With no cluster, it can reach none.
    """

    # The `lowtide` fixture turns this on. A command with its own `env` or `program` starts afresh all the same.
    forks = False

    def __init__(self, folder, registry=None, cluster=None):
        self.config = config_for(registry)
        self._folder, self._cluster = Path(folder), cluster
        self._commands, self.program = [], (LOWTIDE,)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in self._commands:
            command.kill()

    def __call__(self, *args, timeout=120, **options):
        return self.start(*args, **options).result(timeout)

    def start(self, *args, config=..., kubeconfig=None, env=None, input="", **sections):
        folder = self._folder / str(len(self._commands))
        folder.mkdir(parents=True)
        variables = {"COLUMNS": 200}
        if config is not None:
            variables["LOWTIDE_CONFIG"] = folder / "config.yaml"
            document = merged(self.config if config is ... else config, sections)
            variables["LOWTIDE_CONFIG"].write_text(yaml.safe_dump(document))
        if kubeconfig or self._cluster:
            variables["KUBECONFIG"] = kubeconfig or self._cluster.kubeconfig_for("lowtide-cleaner")
        kind = ForkedCommand if self.forks and self.program == (LOWTIDE,) and not env else Command
        self._commands.append(kind(args, folder, self.program, env=variables | (env or {}), input=input))
        return self._commands[-1]

    def use_defaults(self):
        """For undo and for lingering use."""
        del self.config["gc"]["undoWindow"], self.config["gc"]["keepAfterUse"]

    def wait_for_phase(self, command, wanted):
        command.wait_until(lambda: phase(self._cluster) == wanted, f"the phase {wanted}")


class Webhook:
    """One replica. Give a second the first one's `url`: it then reconciles, but the API server doesn't call it."""

    def __init__(self, cluster, folder, *, url=None, kubeconfig=None, program=(LOWTIDE_WEBHOOK,), **sections):
        self._cluster, self._folder, self._kubeconfig, self._program = cluster, Path(folder), kubeconfig, program
        self._listen = f"127.0.0.1:{free_port()}"
        self.url = f"https://{self._listen}"
        self._registered_url = url or self.url
        self.config = merged(config_for(), sections)
        self.name = "-".join(filter(None, ["lowtide", self.config.get("instance")]))
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        config_file = self._folder / "config.yaml"
        config_file.write_text(yaml.safe_dump(self.config))
        self.process = Process(
            [*self._program, "--config", config_file, "--listen", self._listen, "--url", self._registered_url],
            self._folder / "webhook.log",
            env={
                "KUBECONFIG": self._kubeconfig
                or self._cluster.kubeconfig_for("lowtide-webhook", self.config["namespace"])
            },
        )
        answered = self._answered()
        self.process.wait_until(self._ready, "the webhook is ready")
        if self._registered_url == self.url:
            self.process.wait_until(lambda: self._called_since(answered), "the API server calls the webhook")
        return self

    def stop(self):
        """SIGTERM. Returns the exit code."""
        return self.process.stop()

    def kill(self):
        if self.process:
            self.process.kill()

    def restart(self):
        self.kill()
        return self.start()

    @property
    def output(self):
        return self.process.output

    def tls_context(self):
        """Trusts what the API server trusts."""
        entries = self._cluster.api.get("MutatingWebhookConfiguration", self.name).get("webhooks")
        if not entries:
            raise ConnectionError("The webhook has not registered itself")
        return ssl.create_default_context(cadata=base64.b64decode(entries[0]["clientConfig"]["caBundle"]).decode())

    def request(self, method, path, **options):
        with urllib3.PoolManager(ssl_context=self.tls_context(), timeout=10, retries=False) as http:
            return http.request(method, self.url + path, **options)

    def _ready(self):
        try:
            return self.request("GET", "/readyz").status == 200
        except (ConnectionError, urllib3.exceptions.HTTPError):
            return False

    def _called_since(self, before):
        # It fails open, so outside a window only the API server's metrics tell an answer from none.
        self._cluster.api.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod("probe").writer())
        return all(now > then for now, then in zip(self._answered(), before, strict=True))

    def _answered(self):
        metrics = self._cluster.api.request("GET", "/metrics").data.decode()
        series = r'\napiserver_admission_webhook_request_total\{code="200",.*type="%s"\} (\S+)'
        return [sum(map(float, re.findall(series % kind, metrics))) for kind in ("admit", "validating")]
