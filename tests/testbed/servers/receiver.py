"""An HTTP server on loopback that notes what it is sent, such as a chat's incoming webhook."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class LoopbackServer:
    """Serves in a thread while it is entered. Its handler finds it as `self.server.owner`."""

    def __init__(self, handler, tls=None, host="127.0.0.1"):
        self._server = ThreadingHTTPServer((host, 0), handler)
        self._server.socket.listen(128)
        self._server.owner = self
        self.url = f"http{'s' if tls else ''}://{host}:{self._server.server_port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Receiver(LoopbackServer):
    """`answer(request)` gives the status, the headers and the body. `tls` is a certificate with its key."""

    def __init__(self, answer=lambda request: (200, {}, b"ok"), tls=None):
        super().__init__(_Handler, tls)
        self.requests, self.answer = [], answer


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.owner.requests.append(self)
        status, headers, body = self.server.owner.answer(self)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass
