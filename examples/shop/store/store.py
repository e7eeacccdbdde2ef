"""SQLite over HTTP: POST {"sql": ..., "values": [...]} and get the rows back.

It runs whatever SQL a local user sends, so it is fit for an example only.
"""

import json
import os
import sqlite3
from contextlib import closing
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# The slot's folder outlives its instances, and passes from each to the next.
DATABASE = Path(os.environ["ROLLWRIGHT_SLOT_DIR"]) / "shop.db"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(HTTPStatus.OK, "ok")

    def do_POST(self) -> None:
        try:
            query = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            with closing(sqlite3.connect(DATABASE, timeout=30)) as database, database:
                database.row_factory = sqlite3.Row
                rows = [dict(row) for row in database.execute(query["sql"], query.get("values", []))]
        except (KeyError, TypeError, ValueError, sqlite3.Error) as error:
            print(f"refused a query: {error}")
            self.answer(HTTPStatus.BAD_REQUEST, str(error))
        else:
            self.answer(HTTPStatus.OK, rows)

    def answer(self, status: HTTPStatus, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """The worker's polling would fill the log."""


class Server(ThreadingHTTPServer):
    # The requests that the proxy held during an update all arrive at once.
    request_queue_size = 128


def main() -> None:
    with Server(("127.0.0.1", int(os.environ["PORT"])), Handler) as server:
        print(f"serving {DATABASE}")
        server.serve_forever()


if __name__ == "__main__":
    main()
