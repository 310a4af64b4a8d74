"""A proxy in front of a test's S3 server, which counts requests and imitates faulty stores."""

import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class S3Proxy:
    """`with S3Proxy(s3, monkeypatch) as proxy:` makes the stores that are opened next go through it."""

    def __init__(self, s3, monkeypatch):
        self.requests = []
        #: Called with each request before it is passed on. It may give an error code to answer with.
        self.intercept = lambda request: None
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def forward(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                proxy.requests.append(f"{self.command} {self.path}")
                if code := proxy.intercept(self):
                    text = f"<Error><Code>{code}</Code><Message>Not you.</Message></Error>"
                    return self.answer(403, [], f'<?xml version="1.0"?>\n{text}'.encode())
                with closing(HTTPConnection(s3.endpoint.removeprefix("http://"))) as upstream:
                    upstream.request(self.command, self.path, body, dict(self.headers))
                    reply = upstream.getresponse()
                    return self.answer(reply.status, reply.getheaders(), reply.read())

            do_GET = do_PUT = do_POST = do_DELETE = forward

            def answer(self, status, headers, body):
                self.send_response_only(status)
                for name, value in headers:
                    if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body)

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a client that timed out has hung up
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{self._server.server_port}")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
