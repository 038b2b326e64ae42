"""A file server, and a front for a registry. Both can cut their answers short."""

import hashlib
import http.client
import re
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler

from testbed.servers.receiver import LoopbackServer


class _Server(LoopbackServer):
    """`cuts` says after how many bytes each of the next large bodies ends. `intercept` may answer in its place."""

    def __init__(self, **options):
        super().__init__(_Handler, **options)
        self.requests, self.cuts, self.sent = [], [], 0
        self.intercept = lambda request: None
        self.host = self.url.partition("//")[2]


class FileServer(_Server):
    def __init__(self, etags=True, ranges=True, **options):
        super().__init__(**options)
        self.files, self._etags, self._ranges = {}, etags, ranges

    def serve(self, path, data):
        self.files[path] = data
        return self.url + path

    def answer(self, request):
        if (data := self.files.get(request.path.partition("?")[0])) is None:
            return 404, {}, b""
        headers = {"ETag": f'"{hashlib.md5(data).hexdigest()}"'} if self._etags else {}
        if self._etags and request.headers.get("If-None-Match") == headers["ETag"]:
            return 304, headers, b""
        if self._ranges and (wanted := re.fullmatch(r"bytes=(\d+)-", request.headers.get("Range", ""))):
            start = int(wanted[1])
            return 206, headers | {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}, data[start:]
        return 200, headers, data


class Front(_Server):
    """Passes requests on to a registry. `received` counts the bytes of uploads, and `upload_cuts` ends so many."""

    def __init__(self, registry, **options):
        super().__init__(**options)
        self._registry, self.received, self.upload_cuts = registry, 0, 0

    def answer(self, request):
        if request.body and "/blobs/" in request.path and self.upload_cuts:
            self.upload_cuts -= 1
            raise ConnectionResetError
        self.received += len(request.body) if "/blobs/" in request.path else 0
        headers = {key: value for key, value in request.headers.items() if key.lower() != "transfer-encoding"}
        with closing(http.client.HTTPConnection(self._registry.host, timeout=30)) as connection:
            connection.request(request.command, request.path, request.body, headers)
            response = connection.getresponse()
            return response.status, dict(response.headers), response.read()


class _Handler(BaseHTTPRequestHandler):
    timeout, protocol_version, disable_nagle_algorithm = 30, "HTTP/1.1", True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        server, self.body = self.server.owner, b"".join(self._chunks())
        # The handler serves the connection's next request too.
        server.requests.append((self.command, self.path, self.headers))
        status, headers, body = server.intercept(self) or server.answer(self)
        self.send_response_only(status)
        stated = {} if self.command == "HEAD" and "Content-Length" in headers else {"Content-Length": len(body)}
        for name, value in (headers | stated).items():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        if server.cuts and len(body) > server.cuts[0]:
            body, self.close_connection = body[: server.cuts.pop(0)], True
        if self.command != "HEAD":
            server.sent += len(body)
            self.wfile.write(body)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _chunks(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline() or b"0", 16):
            yield self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()

    def log_message(self, *_):
        pass
