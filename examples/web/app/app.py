"""Says which slot and revision answered."""

import os
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

GREETING = "{GREETING} from slot {ROLLWRIGHT_SLOT}, revision {ROLLWRIGHT_REVISION}".format_map(os.environ)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        body = f"{'ok' if self.path == '/health' else GREETING}\n".encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        if getattr(self, "path", None) != "/health":
            super().log_request(code, size)


class Server(ThreadingHTTPServer):
    # The default of 5 makes a burst of connections wait a second.
    request_queue_size = 128


def main() -> None:
    port = int(os.environ["PORT"])
    with Server(("127.0.0.1", port), Handler) as server:
        print(f"listening on port {port}")
        server.serve_forever()


if __name__ == "__main__":
    main()
