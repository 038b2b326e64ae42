"""A proxy in front of the S3 server, for the answers that garage never gives."""

import contextlib
import http.client
import re
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple
from urllib.parse import unquote

from testbed.servers.receiver import LoopbackServer


class Request(NamedTuple):
    # The method, a space, and the unquoted path and query.
    line: str
    headers: object
    body: bytes


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: tuple = ()


def error(status, code, text=""):
    return Answer(status, f"<Error><Code>{code}</Code><Message>{text}</Message></Error>".encode())


class S3Proxy(LoopbackServer):
    def __init__(self, garage):
        self._host, self._rules, self.requests = garage.url.removeprefix("http://"), [], []
        super().__init__(_Handler)

    def on(self, pattern, rule):
        """`rule(request, forward)` gives the answer, or None to leave the request to others."""
        self._rules.append((pattern, rule))

    def lift_all(self):
        self._rules = []

    def _answer(self, client):
        body = client.rfile.read(int(client.headers.get("Content-Length", 0)))
        request = Request(f"{client.command} {unquote(client.path)}", client.headers, body)
        self.requests.append(request)

        def forward():
            # The Host header is signed, so it stays.
            headers = {name: value for name, value in client.headers.items() if name.lower() != "expect"}
            with contextlib.closing(http.client.HTTPConnection(self._host, timeout=60)) as upstream:
                upstream.request(client.command, client.path, body or None, headers)
                response = upstream.getresponse()
                return Answer(response.status, response.read(), tuple(response.headers.items()))

        for pattern, rule in self._rules:
            if re.search(pattern, request.line) and (answer := rule(request, forward)):
                return answer
        return forward()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = 60
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        answer = self.server.owner._answer(self)
        headers = {name.lower(): value for name, value in answer.headers if name.lower() != "transfer-encoding"}
        if self.command != "HEAD":
            headers["content-length"] = len(answer.body)
        self.send_response_only(answer.status)
        for name, value in ({"content-length": 0} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else answer.body)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
