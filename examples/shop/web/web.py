"""POST an item's name to place an order; GET lists the orders."""

import json
import os
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.request import urlopen

STORE_URL = "http://" + os.environ["ROLLWRIGHT_ADDRESS_STORE"]


def query(sql: str, *values: object) -> list[dict[str, Any]]:
    request = json.dumps({"sql": sql, "values": values}).encode()
    with urlopen(STORE_URL, request, timeout=30) as answer:
        return list(json.load(answer))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self.path == "/health":
            self.answer(HTTPStatus.OK, "ok")
        else:
            self.answer_from_store(HTTPStatus.OK, "SELECT id, item, state FROM orders ORDER BY id")

    def do_POST(self) -> None:
        item = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        self.answer_from_store(HTTPStatus.CREATED, "INSERT INTO orders (item) VALUES (?) RETURNING *", item)

    def answer_from_store(self, status: HTTPStatus, sql: str, *values: object) -> None:
        try:
            rows = query(sql, *values)
        except OSError as error:
            self.answer(HTTPStatus.BAD_GATEWAY, f"the store did not answer: {error}")
        else:
            self.answer(status, rows)

    def answer(self, status: HTTPStatus, value: object) -> None:
        body = f"{json.dumps(value)}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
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
