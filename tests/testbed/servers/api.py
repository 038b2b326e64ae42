"""A thin Kubernetes client on raw JSON. It shares no code with the product's, so the two can't share a fault.

A *target* is an object, a builder, a path, or a kind with a name and a namespace (by default `default`):
`api.get(pod)`, `api.get("Pod", "a")`, `api.get("Lease", "lowtide-maintenance", "lowtide")`.
"""

import json

import urllib3

from testbed.servers.processes import wait_for

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status, self.message = status, message


class Api:
    def __init__(self, url, ca_file, token):
        self._url, self._token = url, token
        self._http = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=16, timeout=30, retries=False)
        self._kinds = {}

    def request(self, method, path, body=None, headers=None, **options):
        """The raw response, whatever its status."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"} | (headers or {})
        data = None if body is None else json.dumps(body).encode()
        return self._http.request(method, self._url + path, body=data, headers=headers, **options)

    def call(self, method, path, body=None, headers=None):
        response = self.request(method, path, body, headers)
        if response.status >= 400:
            is_status = response.headers.get("Content-Type") == "application/json"
            raise ApiError(response.status, response.json()["message"] if is_status else response.data.decode())
        return response.json()

    def path(self, target, name=None, namespace=None):
        if isinstance(target, dict):
            metadata = target["metadata"]
            return self.path(target["kind"], metadata["name"], metadata.get("namespace"))
        if target.startswith("/"):
            return target
        return f"{self.collection(target, namespace or 'default')}/{name}"

    def collection(self, kind, namespace=None):
        prefix, plural, namespaced = self._kinds.get(kind) or wait_for(
            lambda: self.discover().get(kind), f"the API server to know the kind {kind}", 10
        )
        return f"{prefix}/namespaces/{namespace}/{plural}" if namespaced and namespace else f"{prefix}/{plural}"

    def discover(self):
        """Each kind's path prefix, plural and scope. Of two groups or versions, the preferred one wins."""
        kinds = {}
        for root in ("/api", "/apis"):
            for group in self.call("GET", root, headers={"Accept": _DISCOVERY})["items"]:
                for version in group["versions"]:
                    prefix = "/".join(filter(None, [root, group["metadata"].get("name"), version["version"]]))
                    for resource in version.get("resources", []):
                        entry = (prefix, resource["resource"], resource["scope"] == "Namespaced")
                        kinds.setdefault(resource["responseKind"]["kind"], entry)
        self._kinds = kinds
        return kinds

    def get(self, *target):
        return self.call("GET", self.path(*target))

    def find(self, *target):
        """The object, or None."""
        try:
            return self.get(*target)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind, namespace=None):
        answer = self.call("GET", self.collection(kind, namespace))
        return [{"apiVersion": answer["apiVersion"], "kind": kind} | item for item in answer["items"]]

    def create(self, obj, dry_run=False):
        """The stored object. Its namespace is made if need be, and its `status`, which a CREATE drops, is put."""
        namespace = obj["metadata"].get("namespace", "default")
        path = self.collection(obj["kind"], namespace) + ("?dryRun=All" if dry_run else "")
        if namespace != "default" and not self.find("Namespace", namespace):
            self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        created = self.call("POST", path, obj)
        if obj.get("status") and not dry_run:
            return self.patch(created, {"status": obj["status"]}, subresource="status")
        return created

    def replace(self, obj):
        return self.call("PUT", self.path(obj), obj)

    def put_status(self, obj, status=None):
        """A full PUT of /status, as controllers do. A stale `obj` gets a 409."""
        return self.call("PUT", f"{self.path(obj)}/status", obj if status is None else {**obj, "status": status})

    def patch(self, target, patch, subresource=None):
        """A list is a JSON Patch, and a dict is a merge patch."""
        path = self.path(target) + (f"/{subresource}" if subresource else "")
        content_type = f"application/{'json' if isinstance(patch, list) else 'merge'}-patch+json"
        return self.call("PATCH", path, patch, {"Content-Type": content_type})

    def delete(self, *target):
        """Deletes at once, as there is no kubelet or garbage collector to wait for. Says whether it was there."""
        try:
            self.call("DELETE", self.path(*target), {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    def wait(self, target, condition, what, timeout=30):
        """The stored object, once it exists and meets the condition."""
        seen = [None]

        def met():
            seen[0] = self.find(target)
            return seen[0] if seen[0] and condition(seen[0]) else None

        try:
            return wait_for(met, what, timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}. Last seen: {seen[0]}") from None

    def watch(self, kind, seconds=60):
        """Events in all namespaces for that long, starting with an ADDED for all that exists."""
        path = f"{self.collection(kind)}?watch=1&resourceVersion=0&timeoutSeconds={seconds}"
        with self.request("GET", path, preload_content=False, timeout=seconds + 10) as response:
            if response.status != 200:
                raise ApiError(response.status, response.data.decode())
            pending = b""
            for chunk in response.stream():
                *lines, pending = (pending + chunk).split(b"\n")
                yield from map(json.loads, lines)
