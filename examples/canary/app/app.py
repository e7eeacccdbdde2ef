"""Answers with its version. It fails a share of the requests, and /health never notices."""

import os
import random
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

VERSION = os.environ["VERSION"]
ERROR_RATE = float(os.environ["ERROR_RATE"])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        fails = self.path != "/health" and random.random() < ERROR_RATE
        body = f"version {VERSION}{' failed' if fails else ''}\n".encode()
        self.send_response_only(HTTPStatus.INTERNAL_SERVER_ERROR if fails else HTTPStatus.OK)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    # The default of 5 makes a burst of connections wait a second.
    request_queue_size = 128


if __name__ == "__main__":
    Server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
