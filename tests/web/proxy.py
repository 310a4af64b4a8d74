"""A reverse proxy that ends TLS, and has the server under a path prefix."""

import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

PREFIX = "/teams/yoto"


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        if not self.path.startswith(f"{PREFIX}/"):
            self.send_error(404)
            return
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = [(name, value) for name, value in self.headers.items() if name.lower() != "connection"]
        # A browser drops its connections whenever it leaves a screen.
        with (
            suppress(OSError),
            self.server.client.stream(
                self.command, self.path.removeprefix(PREFIX), headers=headers, content=content
            ) as reply,
        ):
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.items():
                if name not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            for piece in reply.iter_raw():
                self.wfile.write(piece)

    do_GET = do_POST = do_PUT = do_DELETE = forward


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def proxy(upstream, authority):
    """Gives the address of the page, with a certificate from a `trustme.CA`."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with (
        _Server(("127.0.0.1", 0), _Handler) as server,
        httpx.Client(base_url=upstream, trust_env=False, timeout=None) as server.client,
    ):
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}{PREFIX}"
        finally:
            server.shutdown()
