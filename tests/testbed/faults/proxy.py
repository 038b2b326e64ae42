"""A proxy in front of the API server that passes everything on, watches too, except the faults that a test asks for.

proxy.fail(r"/pods\\?.*continue=", status=500)
lowtide("gc", "auto-cleanup", kubeconfig=proxy.kubeconfig)
"""

import contextlib
import http.client
import json
import re
import socket
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from testbed.servers.certificates import self_signed

_HOP_BY_HOP = {"connection", "content-length", "transfer-encoding", "host", "accept-encoding"}
_PATIENCE = 600


@dataclass(eq=False)
class Fault:
    pattern: str
    method: str | None
    skip: int
    times: int | None
    status: int | None = None
    truncate: bool = False
    hang: bool = False
    hits: int = 0
    lifted: threading.Event = field(default_factory=threading.Event)

    def lift(self):
        """Ends the fault. Requests that it holds go on to the API server."""
        self.lifted.set()

    def takes(self, method, path):
        if self.lifted.is_set() or self.hits == self.times:
            return False
        if self.method not in (None, method) or not re.search(self.pattern, path):
            return False
        if self.skip:
            self.skip -= 1
            return False
        self.hits += 1
        return True


class Proxy:
    """Each fault takes a regular expression for the path and query, and optionally `method`, `skip` and `times`."""

    def __init__(self, cluster, folder):
        self.requests = []
        self._cluster, self._folder = cluster, folder
        self._faults = []
        self._upstreams = set()
        self._lock = threading.Lock()
        self._closed = False
        self._ca_file, key_file = self_signed(folder)
        self._trust = ssl.create_default_context(cafile=cluster.ca_file)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self._ca_file, key_file)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self._server.socket.listen(128)
        self._server.proxy = self
        self.url = f"https://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed = True
        self._server.shutdown()
        self._server.server_close()
        self.lift_all()
        self.cut_connections()

    @property
    def kubeconfig(self):
        return self.kubeconfig_for("lowtide-cleaner")

    def kubeconfig_for(self, service_account):
        config = json.loads(self._cluster.kubeconfig_for(service_account).read_text())
        config["clusters"][0]["cluster"] = {"server": self.url, "certificate-authority": str(self._ca_file)}
        path = self._folder / f"{service_account}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def fail(self, pattern, status=500, **when):
        return self._add(pattern, status=status, **when)

    def truncate(self, pattern, **when):
        """Sends half of the body, then closes the connection."""
        return self._add(pattern, truncate=True, **when)

    def hang(self, pattern, **when):
        """Holds requests until the fault is lifted."""
        return self._add(pattern, hang=True, **when)

    def lift_all(self):
        for fault in self._faults:
            fault.lift()

    def cut_connections(self):
        """Breaks the requests that are under way, such as watches."""
        for upstream in list(self._upstreams):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(upstream, socket.SHUT_RDWR)

    def _add(self, pattern, method=None, skip=0, times=None, **effect):
        fault = Fault(pattern, method, skip, times, **effect)
        self._faults.append(fault)
        return fault

    def _serve(self, client):
        body = client.rfile.read(int(client.headers.get("Content-Length", 0)))
        with self._lock:
            self.requests.append((client.command, client.path))
            fault = next((fault for fault in self._faults if fault.takes(client.command, client.path)), None)
        if fault and fault.status:
            status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": fault.status}
            status["message"] = "a fault from the testbed's proxy"
            client.answer(fault.status, {"Content-Type": "application/json"}, json.dumps(status).encode())
            return
        if fault and fault.hang:
            fault.lifted.wait(_PATIENCE)
        if self._closed:
            raise ConnectionAbortedError
        self._forward(client, body, truncate=bool(fault and fault.truncate))

    def _forward(self, client, body, truncate):
        host = self._cluster.url.removeprefix("https://")
        with contextlib.closing(http.client.HTTPSConnection(host, timeout=_PATIENCE, context=self._trust)) as upstream:
            upstream.request(client.command, client.path, body or None, _end_to_end(client.headers))
            self._upstreams.add(connection := upstream.sock)
            try:
                response = upstream.getresponse()
                if re.search(r"[?&]watch=(1|true)", client.path, re.IGNORECASE):
                    client.stream(response.status, _end_to_end(response.headers), response, truncate)
                else:
                    client.answer(response.status, _end_to_end(response.headers), response.read(), truncate)
            finally:
                self._upstreams.discard(connection)


def _end_to_end(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _HOP_BY_HOP}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = _PATIENCE
    disable_nagle_algorithm = True

    def handle(self):
        # Either side may go away, and the other then sees a closed connection.
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()

    def do_GET(self):
        self.server.proxy._serve(self)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def answer(self, status, headers, body, truncate=False):
        self._begin(status, headers | {"Content-Length": len(body)})
        self._write(body, truncate)

    def stream(self, status, headers, response, truncate):
        self._begin(status, headers | {"Transfer-Encoding": "chunked"})
        while chunk := response.read1():
            self._write(b"%x\r\n%b\r\n" % (len(chunk), chunk), truncate)
        self._write(b"0\r\n\r\n", truncate)

    def _begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _write(self, data, truncate):
        self.wfile.write(data[: len(data) // 2] if truncate else data)
        if truncate:
            raise ConnectionAbortedError

    def log_message(self, *_):
        pass
